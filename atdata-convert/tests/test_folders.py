"""Folders of tables, as other programs leave them."""

import io
import tarfile
import zipfile

import pytest

import atdata
from atdata.errors import AtdataWarning, FormatError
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


@pytest.mark.parametrize("copy", ["train.csv", "csv/train.csv", "train-00000-of-00001.csv"])
def test_a_table_in_two_formats_counts_once(tmp_path, copy):
    with pytest.warns(AtdataWarning, match=f"left out {copy}, since"):
        assert numbers(tmp_path, {"train.jsonl": table(1), copy: "n\n1\n"}) == {"train": [1]}


def test_the_hubs_numbered_names_are_splits(tmp_path):
    names = ["train_sft", "train_gen", "test", "unsupervised"]
    files = {f"data/{name}-00000-of-00001.jsonl": table(n) for n, name in enumerate(names)}
    assert numbers(tmp_path, files) == {name: [n] for n, name in enumerate(names)}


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


def test_a_tar_of_tables_is_refused(tmp_path):
    put_files(tmp_path, {"a.tar": tarred("news/train.csv", b"n\n1\n")})
    with pytest.raises(atdata.errors.ArgumentError, match=r"news/train\.csv is one sample.*unpack"):
        atdata.convert(tmp_path / "a.tar", tmp_path / "out")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"de/train.jsonl": table(1), "en/train.jsonl": table(2)}, "the folders de, en .*'de/\\*\\*'"),
        ({"de/train/0.jsonl": table(1), "en/train/0.jsonl": table(2)}, "the folders de, en"),
        ({"orders.csv": "n,price\n1,2\n", "users.csv": "n,name\n1,a\n"}, "not one table.*'orders.csv'"),
        ({"data.jsonl": table(1), "data.csv": "n\n2\n"}, "whose rows differ"),
    ],
)
def test_files_that_are_not_one_table_are_refused_unless_they_are_named(tmp_path, files, cause):
    with pytest.raises(atdata.errors.ArgumentError, match=cause):
        numbers(tmp_path, files)
    assert len(numbers(tmp_path, files, data_files=list(files))["train"]) == 2


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.jsonl": table(1), "test.json": '[{"n": 2}]'}, {"train": [1], "test": [2]}),
        ({"TrainData.csv": "n\n1\n", "TestData.csv": "n\n2\n"}, {"train": [1], "test": [2]}),
        ({"train.csv": "n\n1\n", "extra-1.csv": "n\n2\n"}, {"train": [1], "extra": [2]}),
        ({"2023/train.csv": "n\n1\n", "2024/train.csv": "n\n2\n"}, {"train": [1, 2]}),
        ({"north.csv": "n\n1\n", "south.csv": "n\n2\n"}, {"train": [1, 2]}),
    ],
)
def test_an_ordinary_folder_just_works(tmp_path, files, expected):
    assert numbers(tmp_path, files) == expected
