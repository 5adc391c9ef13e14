"""Folders of tables, as other programs leave them."""

import io
import json
import tarfile
import zipfile

import pytest

import atdata
from atdata.errors import ArgumentError, AtdataWarning, FormatError
from support.converting import jsonl, put_files, rows_by_split


def table(*numbers):
    return jsonl({"n": n} for n in numbers)


def numbers(tmp_path, files, **options):
    result = atdata.convert(put_files(tmp_path / "in", files), tmp_path / "out", **options)
    return {name: [sample.n for sample in ds] for name, ds in result.items()}


def test_what_is_no_data_goes_unmentioned_and_nothing_else_does(tmp_path):
    files = {"citations.jsonl": table(1), "license-plates.jsonl": table(2), "readme_pages.jsonl": table(3)}
    files |= dict.fromkeys(["LICENSE-MIT", "CITATION.cff", "_SUCCESS", "_temporary/0/a.jsonl"], table(9))
    assert numbers(tmp_path, files) == {"train": [1, 2, 3]}


def test_partitions_are_typed_columns_and_splits(tmp_path):
    files = {
        "split=train/year=2024/zip=007/city=a%2Fb/0.jsonl": table(1),
        "split=holdout/year=__HIVE_DEFAULT_PARTITION__/zip=12/city=c/0.csv": "n\n2\n",
    }
    assert rows_by_split(atdata.convert(put_files(tmp_path / "in", files), tmp_path / "out")) == {
        "train": [{"n": 1, "split": "train", "year": 2024, "zip": "007", "city": "a/b"}],
        "holdout": [{"n": 2, "split": "holdout", "year": None, "zip": "12", "city": "c"}],
    }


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


@pytest.mark.parametrize("copy", ["train.csv", "csv/train.csv", "train-00000-of-00001.csv"])
def test_a_table_in_two_formats_counts_once(tmp_path, copy):
    with pytest.warns(AtdataWarning, match=f"left out {copy}, since"):
        assert numbers(tmp_path, {"train.jsonl": table(1), copy: "n\n1\n"}) == {"train": [1]}


def test_the_hubs_numbered_names_are_splits(tmp_path):
    names = ["train_sft", "train_gen", "test", "unsupervised"]
    files = {f"data/{name}-00000-of-00001.jsonl": table(n) for n, name in enumerate(names)}
    assert numbers(tmp_path, files) == {name: [n] for n, name in enumerate(names)}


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
    with pytest.raises(ArgumentError, match=r"configurations a, b.*data_files"):
        numbers(tmp_path, repository())
    assert numbers(tmp_path, {}, data_files={"x": "a/*", "y": ["b/*", "a/x.jsonl"]}) == {
        "x": [1],
        "y": [2, 1],
    }


def test_folders_that_each_have_splits_are_not_merged_in_silence(tmp_path):
    with pytest.warns(AtdataWarning, match="the folders de, en are merged"):
        assert numbers(tmp_path, {"de/train.jsonl": table(1), "en/train.jsonl": table(2)}) == {
            "train": [1, 2]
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


def zipped(name, content):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return out.getvalue()


def test_zips_in_a_folder_are_opened_unless_other_data_lies_beside_them(tmp_path):
    files = {"train.csv.zip": zipped("train.csv", "n\n1\n"), "test.zip": zipped("a.jsonl", table(2))}
    assert numbers(tmp_path, files) == {"train": [1], "test": [2]}
    with pytest.warns(AtdataWarning, match=r"left out test\.zip, train\.csv\.zip"):
        assert numbers(tmp_path, {"train.csv": "n\n3\n"}, overwrite=True)["train"] == [3]


def test_a_damaged_zip_is_named(tmp_path):
    with pytest.raises(FormatError, match=r"a\.zip can't be read as zip: Bad CRC"):
        numbers(tmp_path, {"a.zip": zipped("a.csv", "n\n123\n").replace(b"123", b"124")})


def tarred(name, content):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        (header := tarfile.TarInfo(name)).size = len(content)
        archive.addfile(header, io.BytesIO(content))
    return out.getvalue()


def test_a_table_named_like_a_shard_only_describes_it(tmp_path):
    files = {"0.tar": tarred("0.txt", b"a"), "0.csv": "key\n0\n", "0.jsonl": table(1), "0_stats.json": "{}"}
    with pytest.warns(AtdataWarning, match=r"left out 0\.csv"):
        result = atdata.convert(put_files(tmp_path / "in", files), tmp_path / "out")
    assert [sample["txt"] for sample in result["train"]] == ["a"]


def test_a_tar_of_tables_is_reported(tmp_path):
    put_files(tmp_path, {"a.tar": tarred("news/train.csv", b"n\n1\n")})
    with pytest.warns(AtdataWarning, match=r"news/train\.csv is one sample.*unpack"):
        atdata.convert(tmp_path / "a.tar", tmp_path / "out")
