"""What is exported loads in HF datasets, and converts back to what it was."""

import datetime as dt
import io

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.typing import NDArray
from PIL import Image

import atdata
from support.converting import put_files


@atdata.packable
class Box:
    corner: tuple[int, int]
    mask: NDArray | None = None


@atdata.packable
class Everything:
    cells: NDArray[np.float32]
    tokens: NDArray
    waves: NDArray
    scores: dict[int, float]
    messages: list[dict[str, str]]
    nothing: dict[str, int]
    boxes: list[Box]
    day: dt.date | None


def everything(n):
    return Everything(
        np.full((2, 3), n / 3, np.float32),
        np.arange(n, dtype=np.uint16),
        np.ones(2, complex),
        {n: 0.5},
        [{"role": "user"}, {"role": "tool", "name": "x"}][:n],
        {},
        [Box((k, 2), np.ones((k, 1), bool) if k else None) for k in range(n)],
        dt.date(2020, 1, n) if n else None,
    )


def png(shade):
    Image.new("RGB", (3, 2), (shade, 0, 0)).save(out := io.BytesIO(), "png")
    return out.getvalue()


def in_hf(path):
    return datasets.Dataset.from_parquet(str(path), cache_dir=str(path.parent / "cache"))


@pytest.mark.parametrize("sample_type", [None, Everything])
def test_an_export_converts_back_to_its_type(tmp_path, monkeypatch, sample_type):
    monkeypatch.setattr("atdata_arrow._row_groups.row_groups.__defaults__", (1,))
    samples = list(map(everything, range(3)))
    atdata.write_dataset(samples, tmp_path / "set")["train"].to_parquet(tmp_path / "a.parquet")
    back = atdata.convert(tmp_path / "a.parquet", tmp_path / "out", sample_type=sample_type)["train"]
    assert list(map(repr, back)) == list(map(repr, samples))
    assert in_hf(tmp_path / "a.parquet")[2]["scores"] == [{"key": 2, "value": 0.5}]


def test_arrays_come_back_to_a_declared_type_without_the_notes(tmp_path):
    grid = atdata.packable(type("Grid", (), {"__annotations__": {"cells": NDArray[np.float32]}}))
    atdata.write_dataset([grid(everything(1).cells)], tmp_path / "set")["train"].to_parquet(
        tmp_path / "a.parquet"
    )
    bare = pq.read_table(tmp_path / "a.parquet").replace_schema_metadata()
    [back] = atdata.convert(bare, tmp_path / "out", sample_type=grid)["train"]
    np.testing.assert_array_equal(back.cells, everything(1).cells, strict=True)


def test_pictures_go_round_as_their_files_with_their_classes(tmp_path):
    put_files(tmp_path / "pets", {"cat/a.png": png(1), "dog/a.png": png(2), "dog/b.png": png(3)})
    pets = atdata.convert(tmp_path / "pets", tmp_path / "set")["train"].filter(
        lambda s: s.path != "dog/a.png"
    )
    pets.to_parquet(tmp_path / "a.parquet")
    for theirs in (in_hf(tmp_path / "a.parquet"), pets.to_hf()):
        assert [row["image"].getpixel((0, 0))[0] for row in theirs] == [1, 3]
        assert theirs.features["label"] == datasets.ClassLabel(names=["cat", "dog"])
    back = atdata.convert(tmp_path / "a.parquet", tmp_path / "out")["train"]
    assert list(map(repr, back)) == list(map(repr, pets))
    assert png(3) in (tmp_path / "out/train-000000.tar").read_bytes()


def test_nested_features_are_restored_and_exported(tmp_path):
    features = {"pages": datasets.List(datasets.Image()), "call": {"arguments": datasets.Json()}}
    row = {"pages": [{"bytes": png(n), "path": None} for n in (5, 6)], "call": {"arguments": {"days": [1]}}}
    source = datasets.Dataset.from_list([row], features=datasets.Features(features))
    ours = atdata.convert(source, tmp_path / "set")["train"]
    assert ours[0].call == row["call"] and png(6) in (tmp_path / "set/train-000000.tar").read_bytes()
    ours.to_parquet(tmp_path / "a.parquet")
    for pages in (ours[0].pages, in_hf(tmp_path / "a.parquet")[0]["pages"], ours.to_hf()[0]["pages"]):
        assert [page.getpixel((0, 0))[0] for page in pages] == [5, 6]


def test_labels_that_mean_other_classes_are_renumbered(tmp_path):
    def labelled(*names):
        features = datasets.Features({"label": datasets.ClassLabel(names=list(names))})
        return datasets.Dataset.from_dict({"label": [0]}, features=features)

    atdata.convert(labelled("no", "yes"), tmp_path)
    for source, names in (
        ({"test": labelled("yes", "no")}, ["yes"]),
        ({"a": labelled("no", "yes", "x"), "b": labelled("x", "no")}, ["no", "x"]),
    ):
        made = atdata.convert(source, tmp_path)
        assert [made[split].schema["label"].classes[made[split][0].label] for split in source] == names
        assert made[next(iter(source))].schema["label"].classes[:2] == ["no", "yes"]


def test_to_hf_gives_features(tmp_path):
    ours = atdata.write_dataset(map(everything, range(3)), tmp_path)["train"]
    theirs = ours.to_hf()
    assert theirs.features["cells"] == datasets.Array2D((2, 3), "float32")
    assert theirs.features["tokens"] == datasets.List(datasets.Value("uint16"))
    assert list(theirs["messages"]) == [sample.messages for sample in ours]
    np.testing.assert_array_equal(theirs.with_format("numpy")[2]["cells"], ours[2].cells, strict=True)
    assert ours[:0].to_hf().column_names == theirs.column_names
    uneven = ours.map(lambda s: {"x": np.ones((len(s.tokens) + 1, 2), "i2"), "late": s.day}).to_hf()
    assert (uneven.features["x"].shape, uneven[1]["x"]) == ((None, 2), [[1, 1]] * 2)


def test_to_hf_adds_no_null_to_dicts_and_keeps_ints_beside_floats(tmp_path):
    calls = [{"city": "Oslo", "days": 3}, {"query": "cats"}, {"days": 2.5}]
    rows = [{"turn": {"role": "assistant", "arguments": given}} for given in calls]
    theirs = atdata.write_dataset(rows, tmp_path)["train"].to_hf()
    assert repr(list(theirs)) == repr(rows) and theirs.features["turn"]["role"] == datasets.Value("string")


def test_damage_to_an_export_is_noticed(tmp_path):
    blob = np.random.default_rng(0).bytes(5000)
    atdata.write_dataset([{"x": blob}], tmp_path / "a")["train"].to_parquet(path := tmp_path / "a.parquet")
    path.write_bytes(path.read_bytes().replace(blob[100:120], bytes(20), 1))
    with pytest.raises(atdata.ShardError):
        list(atdata.load_dataset(path, split="train"))
