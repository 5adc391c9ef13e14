"""Folders in which another program recorded which files are the data."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import atdata
from atdata.errors import ArgumentError, AtdataWarning, FormatError
from support.converting import jsonl, put_files, rows_by_split


def table(*numbers):
    return jsonl({"n": n} for n in numbers)


def numbers(tmp_path, files, **options):
    result = atdata.convert(put_files(tmp_path / "in", files), tmp_path / "out", **options)
    return {name: [sample.n for sample in ds] for name, ds in result.items()}


def delta(*commits):
    log = {f"_delta_log/{n:020}.json": jsonl(actions) for n, actions in enumerate(commits) if actions}
    return log | {"old.jsonl": table(1), "new one.jsonl": table(2), "failed.jsonl": table(3)}


def test_a_delta_table_is_what_its_log_says(tmp_path):
    replace = [{"add": {"path": "new%20one.jsonl"}}, {"remove": {"path": "old.jsonl"}}]
    assert numbers(tmp_path, delta([{"add": {"path": "old.jsonl"}}], replace)) == {"train": [2]}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (delta([], [{"add": {"path": "old.jsonl"}}]), "lacks some of its commits"),
        (delta([{"add": {"path": "old.jsonl", "deletionVector": {"cardinality": 1}}}]), "deletion vectors"),
        (delta([{"add": {}}]), "can't be read"),
        ({"metadata/v1.metadata.json": "{}", "data/a.jsonl": table(1)}, "Iceberg"),
        ({".hoodie/hoodie.properties": "", "a.jsonl": table(1)}, "Hudi"),
    ],
)
def test_a_table_whose_current_rows_are_unknown_is_refused(tmp_path, files, cause):
    with pytest.raises(FormatError, match=cause):
        numbers(tmp_path, files)


def repository(**default):
    configs = [
        {
            "config_name": name,
            "data_files": [{"split": "eval", "path": f"{name}/*"}],
            "default": name in default,
        }
        for name in "ab"
    ]
    return {
        "README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n",
        "a/x.jsonl": table(1),
        "b/x.jsonl": table(2),
    }


def test_a_card_gives_the_splits_of_its_default_configuration(tmp_path):
    with pytest.warns(AtdataWarning, match=r"left out a/x\.jsonl, which the configuration 'b' lacks"):
        assert numbers(tmp_path, repository(b=True)) == {"eval": [2]}


def test_a_card_may_map_splits_to_files_and_name_a_split_as_yaml_names_a_truth_value(tmp_path):
    card = "---\nconfigs:\n- config_name: no\n  data_files: {train: a.jsonl, no: b.jsonl}\n---\n"
    files = {"README.md": card, "a.jsonl": table(1), "b.jsonl": table(2)}
    assert numbers(tmp_path, files) == {"train": [1], "no": [2]}


def test_one_of_several_configurations_must_be_chosen(tmp_path):
    with pytest.raises(ArgumentError, match=r"one of a, b.*data_files"):
        numbers(tmp_path, repository())
    assert numbers(tmp_path, {}, data_files={"x": "a/*", "y": ["b/*", "a/x.jsonl"]}) == {
        "x": [1],
        "y": [2, 1],
    }


def test_saved_datasets_give_the_files_that_they_list(tmp_path):
    state = json.dumps({"_data_files": [{"filename": "a.jsonl"}], "_split": "train"})
    files = {}
    for n, name in enumerate(["train_set", "test_set"]):
        files |= {f"{name}/state.json": state, f"{name}/dataset_info.json": "{}", f"{name}/a.jsonl": table(n)}
        files[f"{name}/cache-1.jsonl"] = table(9)
    assert numbers(tmp_path, files) == {"train": [0], "test": [1]}
    listed = atdata.convert([tmp_path / "in/train_set", tmp_path / "in/test_set"], tmp_path / "listed")
    assert rows_by_split(listed) == {"train": [{"n": 0}], "test": [{"n": 1}]}


def parquet(folder, **files):
    for name, number in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"n": [number]}), folder / f"{name}.parquet")


CARD = "---\nconfigs:\n- config_name: default\n  data_files:\n  - split: dev\n    path: a.parquet\n---\n"
LOG = jsonl([{"add": {"path": "b.parquet"}}])


@pytest.mark.parametrize(
    ("tables", "texts", "expected"),
    [
        ({"a": 1}, {"README.md": "\ufeff" + CARD}, {"dev": [{"n": 1}]}),
        ({"a": 1, "b": 2}, {f"_delta_log/{0:020}.json": LOG}, {"train": [{"n": 2}]}),
        ({"a": 1}, {"README.md": "Hello", ".huggingface.yaml": CARD[4:-4]}, {"dev": [{"n": 1}]}),
        ({"train": 1, "test": 2, "sample_submission": 3}, {}, {"train": [{"n": 1}], "test": [{"n": 2}]}),
        ({"data/chunk-000/file-000": 1, "meta/tasks": 2}, {}, {"train": [{"n": 1}]}),
        ({"en/partial-train/0000": 1, "en/spare/0000": 2}, {}, {"train": [{"n": 1}], "spare": [{"n": 2}]}),
        ({"train": 1, "extra": 2}, {}, {"train": [{"n": 1}], "extra": [{"n": 2}]}),
        ({"_tmp/a": 1, "b": 2}, {}, {"train": [{"n": 2}]}),
        ({"ok=true/size=1.5/a": 1}, {}, {"train": [{"n": 1, "ok": True, "size": 1.5}]}),
    ],
)
def test_loading_and_converting_find_the_same_samples(tmp_path, tables, texts, expected):
    parquet(folder := tmp_path / "in", **tables)
    put_files(folder, texts)
    for splits in (atdata.load_dataset(folder), atdata.convert(folder, tmp_path / "out")):
        assert {name: [dict(row.items()) for row in ds] for name, ds in splits.items()} == expected


def converted(tmp_path, files, field):
    splits = atdata.convert(put_files(tmp_path / "in", files), tmp_path / "out")
    return {name: [sample[field] for sample in ds] for name, ds in splits.items()}


def test_common_voice_gives_its_three_splits_and_no_other_list(tmp_path):
    lists = {"train": [0, 1], "dev": [2], "test": [3], "validated": [0, 1, 2, 3, 4], "invalidated": [5]}
    files = {f"clips/{n}.mp3": b"sound" for n in range(6)}
    files |= {
        f"{name}.tsv": "path\tn\n" + "".join(f"{n}.mp3\t{n}\n" for n in ns) for name, ns in lists.items()
    }
    assert converted(tmp_path, files, "n") == {"train": [0, 1], "validation": [2], "test": [3]}
    with pytest.raises(atdata.errors.UnsupportedError, match="atdata convert"):
        atdata.load_dataset(tmp_path / "in")


def test_ljspeech_joins_its_transcripts_whatever_quotes_they_have(tmp_path):
    files = {
        "wavs/A-1.wav": b"a",
        "wavs/A-2.wav": b"b",
        "metadata.csv": 'A-1|"It, 1|"it, one\r\nA-2|So.|so\r\n',
    }
    assert converted(tmp_path, files, "text") == {"train": ['"It, 1', "So."]}
    assert atdata.load_dataset(tmp_path / "out", split="train")[1].audio == b"b"
    with pytest.raises(atdata.errors.UnsupportedError, match="atdata convert"):
        atdata.load_dataset(tmp_path / "in")


def test_librispeech_has_a_split_for_each_subset_and_no_classes(tmp_path):
    files = {"SPEAKERS.TXT": "x"}
    for subset, speaker in (("train-clean-100", 19), ("dev-clean", 84), ("dev-other", 116)):
        files[f"{subset}/{speaker}/7/{speaker}-7-0000.flac"] = b"sound"
        files[f"{subset}/{speaker}/7/{speaker}-7.trans.txt"] = f"{speaker}-7-0000 I AM {speaker}\n"
    expected = {"train-clean-100": ["I AM 19"], "dev-clean": ["I AM 84"], "dev-other": ["I AM 116"]}
    assert converted(tmp_path, files, "text") == expected
    assert "label" not in atdata.load_dataset(tmp_path / "out", split="dev-clean").column_names
    with pytest.raises(atdata.errors.UnsupportedError, match="atdata convert"):
        atdata.load_dataset(tmp_path / "in")


def test_configurations_are_refused_in_place_too(tmp_path):
    parquet(tmp_path / "in", **{"en/train-0": 1, "de/train-0": 2})
    parquet(tmp_path / "hub", **{"en/train/0000": 1, "de/train/0000": 2})
    for name in ("in", "hub"):
        with pytest.raises(ArgumentError, match="de, en"):
            atdata.load_dataset(tmp_path / name)
    assert atdata.load_dataset(tmp_path / "hub", name="de", split="train")[0].n == 2


def test_a_configuration_that_filters_its_rows_is_refused(tmp_path):
    parquet(tmp_path, a=1)
    put_files(
        tmp_path, {"README.md": CARD.replace("  data_files", '  filters: [["n", ">", 1]]\n  data_files')}
    )
    with pytest.raises(atdata.errors.UnsupportedError, match="'filters'"):
        atdata.load_dataset(tmp_path)
