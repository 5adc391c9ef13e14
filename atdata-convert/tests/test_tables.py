"""Parquet, Arrow, pandas and Hugging Face's datasets."""

import datetime as dt
import io
import math
from decimal import Decimal

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import atdata
from atdata.errors import AtdataWarning, FormatError
from support.converting import types, values

COLUMNS = {
    "id": pa.array([2**64 - 1, 0], pa.uint64()),
    "count": pa.array([2**53 + 1, None]),
    "score": pa.array([0.5, math.nan], pa.float32()),
    "text": pa.array(["007", "NA"]).dictionary_encode(),
    "blob": pa.array([b"\0", b""]),
    "tokens": pa.array([[1, None], []], pa.list_(pa.int16())),
    "meta": pa.array([{"a": 1, "b": "x"}, None]),
    "pairs": pa.array([[(1, "a")], []], pa.map_(pa.int32(), pa.string())),
    "day": pa.array([dt.date(2024, 1, 2), None]),
    "at": pa.array([dt.datetime(2024, 1, 2, 3), None], pa.timestamp("ns")),
}
ROWS = [
    (2**64 - 1, 2**53 + 1, 0.5, "007", b"\0", [1, None], {"a": 1, "b": "x"}, {1: "a"},
     dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 3)),
    (0, None, math.nan, "NA", b"", [], None, {}, None, None),
]  # fmt: skip


def save(table, path):
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=1)
    else:
        with (pa.ipc.new_file if path.suffix == ".feather" else pa.ipc.new_stream)(path, table.schema) as out:
            out.write_table(table, max_chunksize=1)
    return path


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.feather", None])
def test_arrow_types_keep_their_values(tmp_path, name):
    table = pa.table(COLUMNS)
    ds = atdata.convert(save(table, tmp_path / name) if name else table, tmp_path / "out")["train"]
    assert repr(values(ds)) == repr(ROWS)
    found = types(tmp_path / "out")
    assert (found["id"], found["count"], found["at"]) == (
        "int",
        {"optional": "int"},
        {"optional": "datetime"},
    )


def test_what_no_field_type_carries_becomes_text_with_a_warning(tmp_path):
    table = pa.table({"price": [Decimal("1.10"), None], "at": pa.array([1, 0], pa.timestamp("ns"))})
    with pytest.warns(AtdataWarning) as caught:
        ds = atdata.convert(table, tmp_path)["train"]
    assert values(ds) == [("1.10", "1970-01-01T00:00:00.000000001"), (None, "1970-01-01T00:00:00")]
    assert ["decimals" in str(w.message) for w in caught] == [True, False]


def test_tensors_become_arrays(tmp_path):
    block = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(block)})
    ds = atdata.convert(save(table, tmp_path / "a.parquet"), tmp_path / "out")["train"]
    np.testing.assert_array_equal(next(ds.ordered(2)).x, block, strict=True)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.feather"])
def test_a_file_that_is_cut_short_is_an_error(tmp_path, name):
    path = save(pa.table({"a": range(5)}), tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(FormatError, match=f"{name} can't be read as"):
        atdata.convert(path, tmp_path / "out")


def test_a_dataframe_keeps_its_values_and_a_named_index(tmp_path):
    frame = pd.DataFrame(
        {
            "score": [0.5, math.nan],
            "text": ["NA", None],
            "count": pd.array([2**53 + 1, None], dtype="Int64"),
            "kind": pd.Categorical(["a", "b"]),
            "mixed": [1, "one"],
            "at": pd.to_datetime(["2024-01-02", None]),
            0: [np.int8(1), (1, 2)],
        },
        index=pd.Index([7, 9], name="id"),
    )
    assert repr(values(atdata.convert(frame, tmp_path)["train"])) == repr(
        [
            (7, 0.5, "NA", 2**53 + 1, "a", 1, dt.datetime(2024, 1, 2), 1),
            (9, math.nan, None, None, "b", "one", None, (1, 2)),
        ]
    )


def test_arrays_in_a_dataframe_stack_if_they_can(tmp_path):
    frame = pd.DataFrame({"even": [np.ones(2, "f4")] * 3, "uneven": [np.arange(n) for n in range(3)]})[1:]
    batch = next(atdata.convert(frame, tmp_path)["train"].ordered(2))
    assert (batch.even.shape, [a.tolist() for a in batch.uneven]) == ((2, 2), [[0], [0, 1]])
    assert types(tmp_path) == {"even": "array[float32]", "uneven": "array[int64]"}


def test_a_value_that_cannot_be_stored_is_named(tmp_path):
    with pytest.raises(atdata.SchemaError, match=r"The DataFrame, row 2: field 'a' is the set"):
        atdata.convert(pd.DataFrame({"a": [1, {2}]}), tmp_path)


def png(shade):
    Image.new("RGB", (3, 2), (shade, 0, 0)).save(out := io.BytesIO(), "png")
    return out.getvalue()


@pytest.mark.parametrize("form", ["object", "save_to_disk", "parquet"])
def test_a_hugging_face_dataset_gives_splits_pictures_and_arrays(tmp_path, form):
    features = datasets.Features(
        {
            "Photo": datasets.Image(),
            "label": datasets.ClassLabel(names=["a", "b"]),
            "grid": datasets.Array2D((1, 2), "int16"),
        }
    )
    columns = {
        "Photo": [{"bytes": png(n), "path": None} for n in range(4)],
        "label": [0, 1, 0, 1],
        "grid": [[[n, n]] for n in range(4)],
    }
    whole = datasets.Dataset.from_dict(columns, features=features)
    source = datasets.DatasetDict(train=whole.select([2, 1, 0]), holdout=whole.select([3]))
    if form == "save_to_disk":
        source.save_to_disk(tmp_path / "saved", num_shards={"train": 2})
        (tmp_path / "saved/train/cache-1.arrow").write_bytes(b"left by map")
        source = tmp_path / "saved"
    elif form == "parquet":
        for name, split in source.items():
            split.to_parquet(tmp_path / f"{name}.parquet")
        source = {name: tmp_path / f"{name}.parquet" for name in source}
    result = atdata.convert(source, tmp_path / "out")
    assert {name: len(ds) for name, ds in result.items()} == {"train": 3, "holdout": 1}
    batch = next(result["train"].ordered(3))
    assert (batch.Photo[:, 0, 0, 0].tolist(), batch.label) == ([2, 1, 0], [0, 1, 0])
    np.testing.assert_array_equal(batch.grid, np.int16([[[2, 2]], [[1, 1]], [[0, 0]]]), strict=True)
    assert png(3) in (tmp_path / "out/holdout-000000.tar").read_bytes()


def test_only_a_dataset_in_python_may_name_pictures_by_path(tmp_path):
    (tmp_path / "a.png").write_bytes(png(9))
    source = datasets.Dataset.from_dict({"image": [str(tmp_path / "a.png"), None]})
    source = source.cast_column("image", datasets.Image())
    first, second = atdata.convert(source, tmp_path / "out")["train"]
    assert (first.image[0, 0, 0], second.image) == (9, None)
    pq.write_table(source.data.table, tmp_path / "a.parquet")
    with pytest.raises(FormatError, match="row 1 has only the path"):
        atdata.convert(tmp_path / "a.parquet", tmp_path / "other")
