"""The names of a converted folder's labels, once the dataset is put to use."""

import json

import pytest
from PIL import Image

import atdata


@pytest.fixture
def converted(tmp_path):
    def convert(source, names, dest, **options):
        for name in names:
            (tmp_path / source / name).mkdir(parents=True)
            Image.new("RGB", (2, 2)).save(tmp_path / source / name / "1.png")
        return atdata.convert(tmp_path / source, tmp_path / dest, **options)

    return convert


def names_in(ds, folder):
    atdata.write_dataset(ds, folder)
    fields = json.loads((folder / "atdata.json").read_text())["splits"]["train"]["schema"]["types"][0][
        "fields"
    ]
    return next(field.get("classes") for field in fields if field["name"] == "label")


def test_copies_and_columns_keep_them_and_the_type(converted, tmp_path):
    ds = converted("a", ["cat", "dog"], "pets")["train"]
    assert names_in(ds, tmp_path / "copy") == ["cat", "dog"]
    assert list(atdata.load_dataset(tmp_path / "copy", split="train")) == list(ds)
    assert names_in(ds.select_columns(["label"]), tmp_path / "labels") == ["cat", "dog"]


def test_a_split_that_knows_more_of_them_joins_the_others(converted, tmp_path):
    converted("a", ["cat", "dog"], "pets")
    converted("b", ["ant", "dog"], "pets", split="test")
    both = atdata.load_dataset(tmp_path / "pets", split="train+test")
    assert next(both.ordered(4)).label == [0, 1, 2, 1]
    assert names_in(both, tmp_path / "copy") == ["cat", "dog", "ant"]
    assert atdata.Dataset(both.shard_list).sample_type.__name__ == "Row"


def test_datasets_that_number_their_classes_differently_are_renumbered(converted, tmp_path):
    pets, pests = converted("a", ["cat", "dog"], "pets"), converted("b", ["ant", "rat"], "pests")
    both = atdata.concatenate([pets["train"], pests["train"]])
    assert both.column("label").tolist() == [0, 1, 2, 3]
    assert names_in(both, tmp_path / "copy") == ["cat", "dog", "ant", "rat"]
