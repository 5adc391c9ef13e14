"""Finding files and their splits, URLs, plugins, and what a conversion leaves behind."""

import gzip
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import cloudpickle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import atdata
from atdata.errors import ArgumentError, AtdataWarning, DatasetExistsError, FormatError
from support.cloud import s3_bucket, s3_server  # noqa: F401
from support.converting import convert_file, jsonl, types, values
from support.http_server import FileServer


def put(folder, files):
    for name, numbers in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(jsonl({"n": n} for n in numbers))
    return folder


def numbers(result):
    return {name: [sample.n for sample in ds] for name, ds in result.items()}


def test_names_give_splits_that_share_one_type(tmp_path):
    source = put(tmp_path / "in", {"train-10.jsonl": [3], "train-2.jsonl": [1, 2], "val/a.jsonl": [None]})
    (source / "test.csv").write_text("n\n0.5\n")
    result = atdata.convert(source, tmp_path / "out")
    assert repr(numbers(result)) == repr({"train": [1.0, 2.0, 3.0], "validation": [None], "test": [0.5]})
    assert result.num_shards["train"] == 1 and types(tmp_path / "out") == {"n": {"optional": "float"}}


def test_patterns_lists_mappings_and_split(tmp_path):
    put(tmp_path, {"a.jsonl": [1], "b.jsonl": [2], "test.jsonl": [3]})
    a, b, out = tmp_path / "a.jsonl", tmp_path / "b.jsonl", tmp_path / "out"
    assert numbers(atdata.convert([b, [{"n": 9}], a, b], out / "1")) == {"train": [2, 9, 1]}
    assert numbers(atdata.convert(tmp_path / "{b,a}.jsonl", out / "2")) == {"train": [2, 1]}
    assert numbers(atdata.convert(tmp_path / "*.jsonl", out / "3", split="all")) == {"all": [1, 2, 3]}
    assert numbers(atdata.convert({"x": a, "y": [a, b]}, out / "4")) == {"x": [1], "y": [1, 2]}


def test_settings_beside_the_data_are_no_samples(tmp_path):
    source = put(tmp_path / "in", {"a.jsonl": [1], "config.json": [2], "stats.json": [3]})
    with pytest.warns(AtdataWarning, match=r"left out config\.json, stats\.json"):
        assert numbers(atdata.convert(source, tmp_path / "out")) == {"train": [1]}


def test_converting_a_folder_again_does_not_take_in_the_result(tmp_path):
    atdata.convert(put(tmp_path, {"a.jsonl": [1]}), tmp_path / "out")
    put(tmp_path, {"a.jsonl": [1, 2]})
    with pytest.raises(DatasetExistsError):
        atdata.convert(tmp_path, tmp_path / "out")
    result = atdata.convert(tmp_path, tmp_path / "out", overwrite=True, max_shard_samples=1)
    with pytest.warns(AtdataWarning, match="left out out/train-000000"):
        other = atdata.convert(tmp_path, tmp_path / "other")
    assert numbers(result) == numbers(other) == {"train": [1, 2]}


def test_a_file_beside_a_dataset_never_replaces_it_unnamed(tmp_path):
    atdata.convert([{"n": 1}], tmp_path)
    with pytest.raises(ArgumentError, match=r"holds a dataset and notes\.json"):
        atdata.convert(put(tmp_path, {"notes.json": [2]}), tmp_path, overwrite=True)
    assert numbers(atdata.load_dataset(tmp_path)) == {"train": [1]}


def test_a_later_split_takes_the_type_that_is_there(tmp_path):
    put(tmp_path, {"train.jsonl": [0.5, None], "test.jsonl": [1], "val.jsonl": ["x"]})
    atdata.convert(tmp_path / "train.jsonl", tmp_path / "out")
    assert repr(numbers(atdata.convert(tmp_path / "test.jsonl", tmp_path / "out"))["test"]) == "[1.0]"
    with pytest.raises(atdata.SchemaError, match=r"val\.jsonl, line 1.*convert all splits at once"):
        atdata.convert(tmp_path / "val.jsonl", tmp_path / "out")


def test_a_failed_overwrite_leaves_the_old_data(tmp_path):
    convert_file(tmp_path, "a.jsonl", jsonl([{"n": 1}]))
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    with pytest.raises(atdata.SchemaError):
        atdata.convert([{"n": 1}, {"n": 2}, {"n": 1j}], tmp_path / "out", overwrite=True, max_shard_samples=1)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


@pytest.mark.parametrize("options", [{}, {"codec": "cbor"}, {"compression": "gzip"}])
def test_the_shards_are_those_of_write_dataset(tmp_path, options):
    rows = [{"text": "é" * n, "n": n**9, "x": n / 7, "tags": [str(n)]} for n in range(100)]
    ours = convert_file(tmp_path, "a.jsonl", jsonl(rows), max_shard_size="20KB", **options)
    theirs = atdata.write_dataset(ours, tmp_path / "written", max_shard_size="20KB", **options)["train"]
    assert [Path(p).read_bytes() for p in ours.shard_list] == [
        Path(p).read_bytes() for p in theirs.shard_list
    ]


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("b.jsonl", {}, FileNotFoundError, r"Did you mean 'a\.jsonl'"),
        ("*.csv", {}, FileNotFoundError, "No data files"),
        ("a.xlsx", {}, ArgumentError, r"No importer reads .*\.parquet"),
        ("a.jsonl", {"engine": "spark"}, ArgumentError, "'local' or 'ray'"),
        ("a.jsonl", {"sample_type": "Row"}, ArgumentError, "packable"),
        ("a.jsonl", {"split": "a/b"}, ArgumentError, "split's name"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, source, options, error, message):
    put(tmp_path, {"a.jsonl": [1], "a.xlsx": []})
    with pytest.raises(error, match=message):
        atdata.convert(tmp_path / source, tmp_path / "out", **options)


def test_a_generator_is_refused_since_it_cannot_be_read_twice(tmp_path):
    with pytest.raises(ArgumentError, match="use write_dataset"):
        atdata.convert(({"n": n} for n in range(3)), tmp_path)


@pytest.mark.parametrize("ranges", [True, False])
def test_files_come_over_http(tmp_path, ranges):
    source = put(tmp_path / "in", {"train-0.jsonl": [0], "train-1.jsonl": [1]})
    (source / "val.csv.gz").write_bytes(gzip.compress(b"n\n2\n"))
    pq.write_table(pa.table({"n": [3]}), source / "test.parquet")
    with FileServer(source, ranges=ranges, query="sig=a%2Fb") as server:
        urls = [
            f"{server.url}/{name}?sig=a%2Fb" for name in ("train-{0..1}.jsonl", "val.csv.gz", "test.parquet")
        ]
        result = atdata.convert(urls, tmp_path / "out")
    assert numbers(result) == {"train": [0, 1], "validation": [2], "test": [3]}


def test_a_dataset_is_resharded_over_http(tmp_path):
    atdata.convert({"test": [{"n": 1}, {"n": 2}]}, tmp_path / "in")
    with FileServer(tmp_path) as server:
        result = atdata.convert(f"{server.url}/in", tmp_path / "out", max_shard_samples=1)
    assert (numbers(result), result.num_shards) == ({"test": [1, 2]}, {"test": 2})


def test_an_error_shows_no_signature(tmp_path):
    (tmp_path / "a.jsonl").write_text("{}\n{\n")
    with FileServer(tmp_path) as server, pytest.raises(FormatError, match=r"a\.jsonl, line 2") as caught:
        atdata.convert(f"{server.url}/a.jsonl?sig=secret", tmp_path / "out")
    assert "secret" not in str(caught.value)


def test_folders_go_from_bucket_to_bucket(tmp_path, s3_bucket):  # noqa: F811
    Image.new("L", (2, 2), 7).save(tmp_path / "a.png")
    files = {"rows/test.jsonl": b'{"n": 1}\n', "pets/cat/a.png": (tmp_path / "a.png").read_bytes()}
    for key, body in files.items():
        s3_bucket.server.client.put_object(Bucket=s3_bucket.name, Key=key, Body=body)
    rows, pets = (
        atdata.convert(
            f"{s3_bucket.url}/{name}", f"{s3_bucket.url}/out/{name}", storage_options=s3_bucket.options
        )
        for name in ("rows", "pets")
    )
    assert numbers(rows) == {"test": [1]}
    assert [(sample.image[0, 0], sample.class_name) for sample in pets["train"]] == [(7, "cat")]


class Numbers(atdata.Importer):
    name = "numbers"
    suffixes = (".txt", ".csv")

    def rows(self, file):
        return ({"n": int(line)} for line in file)

    @atdata.hookimpl
    def atdata_importers(self):
        return [self]


def test_a_plugin_adds_a_format_or_takes_one_over(tmp_path):
    with atdata.plugins.using(Numbers()):
        lines = "".join(f"{n}\n" for n in range(100)).encode()
        assert values(convert_file(tmp_path, "a.txt.gz", gzip.compress(lines))) == [(n,) for n in range(100)]
        assert values(convert_file(tmp_path, "a.csv", "1\n2\n")) == [(1,), (2,)]
        with pytest.raises(FormatError, match=r"a\.txt, row 2: the importer 'numbers'.*'x"):
            convert_file(tmp_path, "a.txt", "1\nx\n")


def test_an_importer_that_gives_other_rows_the_second_time_is_caught(tmp_path):
    importer, once = Numbers(), iter([{"n": 1}])
    importer.rows = lambda file: once
    with atdata.plugins.using(importer), pytest.raises(FormatError, match="had 1 rows, and 0"):
        convert_file(tmp_path, "a.txt", "")


@pytest.mark.parametrize("size", [1, 2, 3, 5, 11, 50])
def test_jobs_that_are_cut_anywhere_and_run_twice_give_each_sample_once(tmp_path, monkeypatch, size):
    def run(self, work, tasks):
        for task in tasks:
            yield [pickle.loads(cloudpickle.dumps(partial(work, task)))() for _ in range(2)][1]

    monkeypatch.setattr("atdata_ray._runner.RayTasks.run", run)
    expected = [1, "x" * 30, 22, 333, None, 4]
    content = "\ufeff" + jsonl({"n": n} for n in expected).replace("}\n", "}\r\n\n", 2)
    ds = convert_file(tmp_path, "a.jsonl", content, engine="ray", max_shard_size=size)
    untyped = atdata.load_dataset(tmp_path / "out", dict, split="train")
    assert ([s.n for s in ds], [int(s["__key__"]) for s in untyped]) == (expected, list(range(6)))
    with pytest.raises(FormatError, match="line 9 "):
        convert_file(tmp_path, "a.jsonl", content + "{", engine="ray", max_shard_size=size)


def test_progress_goes_to_stderr_if_asked_for(tmp_path, capsys):
    atdata.convert([{"n": 1}], tmp_path / "quiet")
    assert capsys.readouterr() == ("", "")
    atdata.convert([{"n": 1}], tmp_path / "shown", progress=True)
    out, err = capsys.readouterr()
    assert out == "" and "Writing train" in err and "100%" in err


def test_json_lines_and_csv_need_no_heavy_library(tmp_path):
    put(tmp_path, {"a.jsonl": [1]})
    (tmp_path / "b.csv").write_text("n\n2\n")
    code = (
        "import atdata, sys; assert 'atdata_convert._formats' not in sys.modules;"
        "atdata.convert('.', 'out');"
        "print({'pyarrow', 'pandas', 'PIL', 'datasets', 'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "set()\n"
