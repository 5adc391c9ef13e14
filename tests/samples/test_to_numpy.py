import enum
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.typing import NDArray

import atdata


class Side(enum.IntEnum):
    LEFT, RIGHT = 1, 2


@atdata.packable
class Seen:
    pixels: NDArray
    ids: Annotated[NDArray, atdata.Pad(0, multiple=4)]


@atdata.packable
class Mixed:
    image: NDArray
    label: int
    done: bool
    side: Side
    name: str
    age: int | None
    point: tuple[float, ...]
    words: list[int]
    boxes: Annotated[NDArray, atdata.Ragged]
    seen: Seen
    extra: dict[str, Any]


def mixed(n):
    seen, extra = Seen(np.full(2, n, np.uint8), np.ones(n, np.int32)), {"a": {"b": [n, 0.5]}, "c": np.ones(3)}
    image, boxes = np.full((2, 2), n, np.float16), np.zeros((2, 4))
    return Mixed(image, n, n > 0, Side(n + 1), f"n{n}\0", n or None, (n, n), [7] * n, boxes, seen, extra)


def outline(tree):
    if type(tree) is dict:
        return {name: outline(own) for name, own in tree.items()}
    return list(map(outline, tree)) if type(tree) is list else (tree.dtype.name, tree.shape)


def test_a_batch_becomes_arrays_nested_like_its_fields(tmp_path):
    batch = next(atdata.write_dataset(map(mixed, range(2)), tmp_path / "rows")["train"].ordered(2))
    arrays = batch.to_numpy()
    assert outline(arrays) == {
        "image": ("float16", (2, 2, 2)),
        "label": ("int64", (2,)),
        "done": ("bool", (2,)),
        "side": ("int64", (2,)),
        "name": ("object", (2,)),
        "age": ("object", (2,)),
        "point": ("float64", (2, 2)),
        "words": [("int64", (0,)), ("int64", (1,))],
        "boxes": [("float64", (2, 4))] * 2,
        "seen": {"pixels": ("uint8", (2, 2)), "ids": ("int32", (2, 4))},
        "extra": {"a": {"b": ("float64", (2, 2))}, "c": ("float64", (2, 3))},
    }
    assert arrays["image"] is batch.image and arrays["extra"]["a"]["b"].tolist() == [[0, 0.5], [1, 0.5]]
    assert [arrays[name].tolist() for name in ("side", "name", "age")] == [
        [1, 2],
        ["n0\0", "n1\0"],
        [None, 1],
    ]


def test_parquet_s_lists_of_one_length_and_structs_become_arrays(tmp_path):
    columns = {
        "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "grid": [[[1], [2]], [[3], [4]]],
        "observation.state": [{"x": 1, "at": [0.5]}, {"x": 2, "at": [1.5]}],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    arrays = next(atdata.load_dataset(tmp_path / "a.parquet", split="train").ordered(2)).to_numpy()
    assert outline(arrays) == {
        "fixed": ("float64", (2, 2)),
        "grid": ("int64", (2, 2, 1)),
        "observation.state": {"x": ("int64", (2,)), "at": ("float64", (2, 1))},
    }
    assert arrays["grid"].tolist() == columns["grid"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2**64 - 1, 0], ("uint64", (2,))),
        ([2**64 - 1, -1], ("object", (2,))),
        ([2**53 + 1, 0.5], ("object", (2,))),
        ([[2**53 + 1], [0.5]], [("int64", (1,)), ("float64", (1,))]),
        ([np.float32(0.5), np.float32(2)], ("float32", (2,))),
        ([np.float32(0.5), 2], ("float64", (2,))),
        ([[], [1]], [("int64", (0,)), ("int64", (1,))]),
        ([["a"], ["b"]], ("object", (2,))),
        ([{"a": 1}, {"b": 1}], ("object", (2,))),
        ([{"a": 1}, None], ("object", (2,))),
        ([b"a\0", b"b"], ("object", (2,))),
    ],
)
def test_no_value_is_changed(values, expected):
    made = atdata.SampleBatch([{"value": value} for value in values]).to_numpy()["value"]
    assert outline(made) == expected
    assert [own.tolist() if isinstance(own, np.ndarray | np.generic) else own for own in made] == values


def test_samples_without_fields_are_refused():
    with pytest.raises(atdata.errors.UnsupportedError, match="no named fields"):
        atdata.SampleBatch([1, 2]).to_numpy()
