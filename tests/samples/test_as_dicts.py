"""Batches and rows where a dict is expected."""

import copy
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from support.tars import Row, rows


@atdata.packable
class Basket:
    items: list[int]
    lengths: int


@atdata.packable
class Clip:
    wave: Annotated[NDArray, atdata.Pad(0)]
    label: int


def test_a_batch_answers_by_its_columns_and_still_yields_samples():
    batch = atdata.SampleBatch(rows(2))
    assert dict(**batch) == dict(batch.items()) == {"number": [0, 1], "text": ["text 0", "text 1"]}
    assert (batch.get("number"), batch.get("x", 7), next(iter(batch.values()))) == ([0, 1], 7, [0, 1])
    assert ["text" in batch, "x" in batch, rows(1)[0] in batch] == [True, False, True]
    assert (len(batch), list(batch), isinstance(batch, Mapping)) == (2, rows(2), False)


def test_a_batch_without_columns_is_as_it_was():
    assert dict(atdata.SampleBatch([("a", 1), ("b", 2)])) == {"a": 1, "b": 2}
    assert "a" in atdata.SampleBatch(["a", "b"])


def test_a_field_wins_over_a_method_of_its_name():
    batch = atdata.SampleBatch([Basket([1], 2)])
    assert (batch.items, batch.lengths, dict(**batch)) == ([[1]], [2], {"items": [[1]], "lengths": [2]})
    assert (Basket([1], 2).items, dict(Basket([1], 2))) == ([1], {"items": [1], "lengths": 2})


@pytest.mark.parametrize("sizes", [[3, 0, 5], [4, 4, 4]])
def test_lengths_are_those_before_padding(tmp_path, sizes):
    ds = atdata.write_dataset([Clip(np.ones((size, 2)), 0) for size in sizes], tmp_path)["train"]
    batch = next(ds.ordered(3))
    assert batch.lengths("wave").tolist() == sizes
    for name, problem in (("wav", "Did you mean 'wave'"), ("label", "have no length")):
        with pytest.raises(atdata.errors.ArgumentError, match=problem):
            batch.lengths(name)


@pytest.mark.parametrize("sample_type", [Row, None])
def test_a_row_answers_by_its_fields_and_is_no_collection(tmp_path, sample_type):
    atdata.write_dataset(rows(2), tmp_path)
    row = atdata.load_dataset(tmp_path, sample_type, split="train")[1]
    assert dict(**row) == dict(row.items()) == {"number": 1, "text": "text 1"}
    assert (row["number"], "text" in row, "x" in row, row.get("x")) == (1, True, False, None)
    assert pickle.loads(pickle.dumps(row)) == copy.copy(row) == row
    assert not isinstance(row, Iterable) and not hasattr(row, "x")
    assert np.array([row, row]).shape == (2,)
    with pytest.raises(KeyError):
        row["packed"]


def test_a_class_with_its_own_ways_keeps_them():
    @dataclass
    class Pair(atdata.PackableSample):
        first: str
        keys: int

        def __iter__(self):
            return iter([self.first, self.keys])

    @atdata.packable
    class Fragile:
        @property
        def broken(self):
            return self.gone

    assert ("a" in Pair("a", 1), "first" in Pair("a", 1)) == (True, False)
    with pytest.raises(TypeError, match="keys"):
        Pair("a")
    with pytest.raises(AttributeError, match="gone"):
        _ = Fragile().broken
