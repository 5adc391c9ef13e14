"""Which files a path means, where they are tables or are spelled as other libraries do it."""

import shutil
from pathlib import Path

import pytest

import atdata
from atdata.errors import ArgumentError, MissingFileError, UnsupportedError
from support.http_server import FileServer
from support.parquet_data import ids, parquet


def found(*arguments, **options):
    return {split: ids(ds) for split, ds in atdata.load_dataset(*arguments, **options).items()}


def tar(path, *numbers):
    [shard] = atdata.write_dataset([{"id": n} for n in numbers], ".made", overwrite=True)["train"].shard_list
    shutil.copy(shard, path)


def test_a_folder_with_tars_is_its_tars():
    parquet("t/meta.parquet", id=[9])
    tar("t/a.tar", 1)
    assert found("t") == found("t/*") == {"train": [1]}
    assert found("t/*.parquet") == found("t", data_files="meta.parquet") == {"train": [9]}
    assert ids(atdata.Dataset("t/meta.parquet")) == [9]
    assert found("parquet", data_files="t/*") == found("parquet", data_files="t") == {"train": [9]}


def test_splits_are_named_as_on_the_hub_and_have_one_type():
    for number, name in enumerate(["train", "test", "unsupervised"]):
        parquet(f"t/data/{name}-00000-of-00001.parquet", id=[number], label=[None if number else 1])
    assert found("t") == {"train": [0], "test": [1], "unsupervised": [2]}
    assert len({type(atdata.load_dataset("t", split=split)[0]) for split in ("train", "test")}) == 1


@pytest.mark.parametrize(("names", "splits"), [("dev test", "validation test"), ("dev validation",) * 2])
def test_two_splits_are_never_merged_for_their_names(names, splits):
    for number, name in enumerate(names.split()):
        parquet(f"t/{name}-00000-of-00001.parquet", id=[number])
    assert found("t") == {split: [number] for number, split in enumerate(splits.split())}


def test_a_large_split_that_is_not_asked_for_is_not_opened():
    parquet("t/test-0.parquet", id=[1])
    for number in range(70):
        Path(f"t/train-{number}.parquet").touch()
    assert ids(atdata.load_dataset("t", split="test[:5]")) == [1]


def test_folders_below_the_root_give_columns():
    parquet("lr=1/split=train/year=2024/city=a%2Fb/0.parquet", id=[1])
    parquet("lr=1/split=test/year=__HIVE_DEFAULT_PARTITION__/city=007/0.parquet", id=[2])
    parquet("lr=1/_temporary/0/0.parquet", id=[3])
    assert found("lr=1/**/*.parquet") == {"train": [1], "test": [2]}
    assert {split: [vars(row) for row in ds] for split, ds in atdata.load_dataset("lr=1").items()} == {
        "train": [{"id": 1, "split": "train", "year": 2024, "city": "a/b"}],
        "test": [{"id": 2, "split": "test", "year": None, "city": "007"}],
    }


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_table_whose_log_is_not_understood_is_refused(log):
    parquet("t/old.parquet", id=[1])
    Path("t", log).parent.mkdir()
    Path("t", log).write_text("{}")
    with pytest.raises(UnsupportedError, match=r"replaced or deleted|lacks some of its commits"):
        atdata.load_dataset("t")
    assert found("t", data_files="old.parquet") == {"train": [1]}


def test_the_spelling_of_hugging_face(tmp_path):
    parquet("d/a.parquet", id=[1]), parquet("d/b.parquet", id=[2]), parquet("no-suffix", id=[3])
    tar("a.tar", 4)
    with FileServer(tmp_path) as server:
        files = {"train": ["d/*.parquet"], "extra": f"{server.url}/no-suffix"}
        assert found("parquet", data_files=files) == {"train": [1, 2], "extra": [3]}
        assert found("webdataset", data_files=[f"{server.url}/a.tar"]) == {"train": [4]}
    with pytest.raises(MissingFileError, match=r"c\.parquet"):
        found("parquet", data_files="d/c.parquet")
    with pytest.raises(ArgumentError, match="takes data_files"):
        found("parquet")


def test_a_folder_called_parquet_is_still_a_folder():
    parquet("parquet/a.parquet", id=[1]), parquet("a.parquet", id=[2])
    assert found("parquet") == found("parquet", data_files="a.parquet") == {"train": [1]}
    assert found("parquet", data_files="parquet/a.parquet") == {"train": [1]}


@pytest.mark.parametrize("word", ["csv", "json", "imagefolder"])
def test_formats_that_are_not_read_in_place_point_to_convert(word):
    with pytest.raises(UnsupportedError, match=r"atdata\.convert"):
        atdata.load_dataset(word, data_files="a.csv")


def test_two_colons_join_shards(tmp_path):
    for number, name in enumerate(["a.tar", "b-0.tar", "b-1.tar", "odd.tar::name.tar"]):
        tar(name, number)
    assert found("b-{0..1}.tar::a.tar") == {"train": [1, 2, 0]}
    assert found("odd.tar::name.tar") == {"train": [3]}
    with FileServer(tmp_path) as server:
        joined = f"{server.url}/b-1.tar?secret=1::a.tar::{server.url}/b-0.tar?secret=2"
        for ds in (atdata.Dataset(joined), atdata.load_dataset(joined, split="train")):
            assert ids(ds) == [2, 0, 1] and "secret" not in repr(ds)


def test_a_name_needs_configurations():
    parquet("t/a.parquet", id=[1])
    with pytest.raises(ArgumentError, match="no configurations"):
        atdata.load_dataset("t", name="en")
    with pytest.raises(ArgumentError, match="name='en'"):
        atdata.load_dataset("t", "en")
