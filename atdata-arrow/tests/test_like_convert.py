"""A row read in place is the sample that `convert` makes of it."""

import dataclasses
import datetime as dt
import enum
import io
import json
import uuid
import warnings
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata.errors import AtdataWarning
from atdata.media import Picture
from support.parquet_data import parquet

NOON = dt.datetime(2024, 2, 29, 12, 30, 1, 5)


def png(side, shade=0):
    out = io.BytesIO()
    Image.fromarray(np.arange(side * side * 3, dtype=np.uint8).reshape(side, side, 3) + shade).save(
        out, "PNG"
    )
    return {"bytes": out.getvalue(), "path": "a.png"}


def with_features(features, **columns):
    noted = json.dumps({"info": {"features": features}})
    return pa.table(columns).replace_schema_metadata({"huggingface": noted})


COLUMNS = {
    "ints": pa.array([-(2**63), 2**63 - 1, 0]),
    "unsigned": pa.array([2**64 - 1, 0, 1], pa.uint64()),
    "ints with a gap": pa.array([2**60 + 1, None, 3]),
    "narrow floats": pa.array([0.1, float("nan"), float("inf")], pa.float32()),
    "halves": pa.array(np.array([0.1, 2, 3], np.float16)),
    "flags": pa.array([True, None, False]),
    "texts": pa.array(["", "é\0", "null"], pa.large_string()),
    "bytes": pa.array([b"", b"\x93NUMPY", b"\xff"]),
    "categories": pa.array(["a", "b", "a"]).dictionary_encode(),
    "nothing": pa.nulls(3),
    "dates": pa.array([NOON.date(), None, dt.date.min]),
    "moments": pa.array([NOON] * 3, pa.timestamp("us", "Europe/Oslo")),
    "moments in UTC": pa.array([NOON, None, NOON], pa.timestamp("us", "UTC")),
    "moments at an offset": pa.array([NOON] * 3, pa.timestamp("us", "-03:30")),
    "moments in a struct": pa.array([{"at": NOON}] * 3, pa.struct({"at": pa.timestamp("ns", "Asia/Tokyo")})),
    "moments as pandas writes them": pa.array([NOON, None, NOON], pa.timestamp("ns")),
    "nanoseconds": pa.array([1, 2000, 3001], pa.timestamp("ns")),
    "decimals": pa.array([Decimal("1.10"), None, Decimal("-0.01")]),
    "times": pa.array([NOON.time()] * 3),
    "durations": pa.array([dt.timedelta(1, 2, 3)] * 3),
    "ids": pa.array([uuid.UUID(int=n).bytes for n in range(3)], pa.uuid()),
    "json": pa.array(['{"a": [1]}', None, "2"], pa.json_()),
    "lists": pa.array([[1, 2], [3], [4]], pa.list_(pa.int32())),
    "lists with gaps": pa.array([[1, None], None, []]),
    "lists of lists": pa.array([[[0.5], [1.5]], [[2.5, 3.5]], [[4.5]]]),
    "lists of one length": pa.array([[1, 2]] * 3, pa.list_(pa.int8(), 2)),
    "structs": pa.array([{"n": n, "x": 1.0, "s": "a"} for n in range(3)]),
    "structs of anything": pa.array([{"day": NOON.date(), "price": Decimal("1.5"), "tags": ["a"]}] * 3),
    "chats": pa.array([[{"role": "user", "content": "hi"}]] * 3),
    "maps": pa.array([[(1, "a")], [(2, "b")], [(3, "c")]], pa.map_(pa.int64(), pa.string())),
    "tensors": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(18, dtype=np.float32).reshape(3, 2, 3)),
}
TABLES = {name: pa.table({"a b.c": column}) for name, column in COLUMNS.items()} | {
    "pictures": with_features({"x": {"_type": "Image"}}, x=[png(2), png(3), png(4)]),
    "pictures with a gap": with_features({"X": {"_type": "Image"}}, X=[png(2), None, png(2, 1)]),
    "lists of pictures": with_features(
        {"x": {"_type": "List", "feature": {"_type": "Image"}}}, x=[[png(2)], [png(3), png(2)], [png(4)]]
    ),
    "pictures in a struct": with_features({"x": {"p": {"_type": "Image"}}}, x=[{"p": png(2), "n": 1}] * 3),
    "a moment beside a picture": with_features(
        {"x": {"p": {"_type": "Image"}}},
        x=[{"p": png(2), "at": NOON.replace(tzinfo=ZoneInfo("Asia/Tokyo"))}] * 3,
    ),
    "sound": with_features({"x": {"_type": "Audio"}}, x=[{"bytes": b"RIFF", "path": "a.wav"}] * 3),
    "classes": with_features({"x": {"_type": "ClassLabel", "names": ["a", "b"]}}, x=[1, 0, 1]),
    "arrays of Hugging Face": with_features(
        {"x": {"_type": "Array2D", "shape": [None, 2], "dtype": "int16"}},
        x=pa.array([[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]], pa.list_(pa.list_(pa.int16()))),
    ),
}
# Its values tell convert a narrower type.
OTHER_TYPE = {"json"}


def exactly(value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Image.Image):
        return (value.mode, value.size, value.tobytes())
    if isinstance(value, np.ndarray):
        return (value.dtype, value.shape, value.tobytes(), value.flags.writeable)
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    return [exactly(item) for item in value] if isinstance(value, list) else (type(value), repr(value))


def both(path, sample_type=None):
    with warnings.catch_warnings(action="ignore", category=AtdataWarning):
        converted = atdata.convert(path, "out", sample_type=sample_type)["train"]
    return atdata.load_dataset(path, sample_type, split="train"), converted


def columns_of(ds):
    [batch] = ds.ordered(len(ds))
    return exactly({name: batch[name] for name in dir(batch)})


@pytest.mark.parametrize("name", TABLES)
def test_each_kind_of_column(name):
    ours, converted = both(parquet("a.parquet", TABLES[name], options={"row_group_size": 2}))
    assert exactly(list(ours)) == exactly(list(converted))
    assert columns_of(ours) == columns_of(converted)
    assert name in OTHER_TYPE or type(ours[0]) is type(converted[0])


def test_a_moment_keeps_the_name_of_its_zone_and_the_hour_that_comes_twice():
    instants = [dt.datetime(2024, 10, 27, hour, 30, tzinfo=dt.UTC) for hour in (0, 1)]
    for ds in both(parquet("a.parquet", at=pa.array(instants, pa.timestamp("us", "Europe/Oslo")))):
        assert [row.at.isoformat() for row in ds] == [f"2024-10-27T02:30:00+0{hours}:00" for hours in (2, 1)]
        assert {row.at.tzinfo for row in ds} == {ZoneInfo("Europe/Oslo")}


def test_an_export_is_read_as_the_type_that_it_had():
    @atdata.packable
    class Exported:
        colour: enum.Enum("Colour", "RED GREEN")
        when: dt.datetime
        pair: tuple[int, int]
        by_name: dict[str, float]
        by_number: dict[int, str]
        grid: Annotated[NDArray[np.int16], atdata.Ragged]
        row: NDArray[np.float32]
        turns: list[Turn]
        maybe: NDArray | None

    red, turn = dataclasses.fields(Exported)[0].type.RED, Turn("user", np.ones(2, np.float32))
    samples = [
        Exported(
            red, NOON, (1, n), {f"k{n}": 0.5}, {n: "x"}, np.ones((n, 2), np.int16), turn.weights, [turn], gap
        )
        for n, gap in enumerate([None, np.arange(3)], 1)
    ]
    written = atdata.write_dataset(samples, "shards")["train"]
    written.to_parquet("a.parquet")
    assert list(atdata.load_dataset("a.parquet", Exported, split="train")) == list(written)
    assert list(atdata.load_dataset("a.parquet")["train"]) == list(atdata.load_dataset("shards")["train"])


def test_files_that_number_their_classes_differently_are_renumbered():
    for split, names in (("train", ["a", "b"]), ("test", ["b", "a"])):
        parquet(f"t/{split}.parquet", with_features({"x": {"_type": "ClassLabel", "names": names}}, x=[0]))
    for splits in (atdata.load_dataset("t"), atdata.convert("t", "out")):
        names = {name: ds.schema["x"].classes[ds[0].x] for name, ds in splits.items()}
        assert names == {"train": "a", "test": "b"}
        assert splits["train"].schema["x"].classes == splits["test"].schema["x"].classes


def test_numbered_files_whose_columns_differ():
    parquet("t/part-0.parquet", id=pa.array([1], pa.int8()), note=pa.nulls(1))
    parquet("t/part-1.parquet", id=[2**40], note=["x"], extra=[[1.5]])
    ours, converted = both("t")
    assert list(ours) == list(converted)
    assert sorted(ours.shuffled(seed=0), key=lambda row: row.id) == list(converted)


@atdata.packable
class Turn:
    role: str
    weights: NDArray[np.float32]


@atdata.packable
class Declared:
    score: float
    tokens: Annotated[NDArray[np.int32], atdata.Pad(0)]
    plain: NDArray
    narrow: NDArray[np.float32]
    pair: tuple[int, int]
    turns: list[Turn]
    file: Annotated[bytes, atdata.Member("image")]
    absent: str = "default"


def test_a_declared_type():
    table = with_features(
        {"image": {"_type": "Image"}},
        score=[1, 2],
        tokens=[[1, 2, 3], []],
        plain=pa.array([[[1], [2]]] * 2, pa.list_(pa.list_(pa.int16()))),
        narrow=[[0.1, 0.2]] * 2,
        pair=[[1, 2]] * 2,
        turns=[[{"role": "user", "weights": [0.5]}]] * 2,
        image=[png(2), png(3)],
    )
    ours, converted = both(parquet("a.parquet", table), Declared)
    assert exactly(list(ours)) == exactly(list(converted))
    assert columns_of(ours) == columns_of(converted)


def test_random_crops_are_those_of_converted_shards():
    @atdata.packable
    class Cropped:
        image: Annotated[NDArray, Picture(size=(4, 4), crop="random", flip=True)]

    parquet("a.parquet", with_features({"image": {"_type": "Image"}}, image=[png(9)] * 6))
    both("a.parquet")
    datasets = (atdata.load_dataset(path, Cropped, split="train") for path in ("a.parquet", "out"))
    [ours], [converted] = (ds.shuffled(6, seed=1) for ds in datasets)
    assert np.array_equal(ours.image, converted.image)
    assert len({crop.tobytes() for crop in ours.image}) > 1


@atdata.packable
class Small:
    values: NDArray[np.uint8]


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"values": [[1], [256]]}, r"row 1: field 'values'"),
        ({"values": [[1.0], [-1.0]]}, r"row 1: field 'values'"),
        ({"values": [[1], None]}, r"row 1: field 'values' is None"),
        ({"value": [[1]]}, r"row 0: field 'values' is missing.*Did you mean 'value'"),
    ],
)
def test_a_value_that_does_not_fit_is_reported_with_its_row(columns, words):
    ds = atdata.load_dataset(parquet("a.parquet", **columns), Small, split="train")
    with pytest.raises(atdata.SchemaError, match=rf"a\.parquet, {words}"):
        list(ds.ordered(2))


@pytest.mark.parametrize("cell", [{"bytes": None, "path": "cat.png"}, {"bytes": b"junk", "path": None}])
def test_a_picture_that_is_absent_or_broken_costs_its_row_alone(cell):
    table = with_features({"image": {"_type": "Image"}}, id=[0, 1, 2], image=[png(2), cell, png(2)])
    ds = atdata.load_dataset(parquet("a.parquet", table), split="train")
    with pytest.raises(atdata.ShardError, match="row 1: column 'image'"):
        list(ds)
    with pytest.warns(AtdataWarning):
        assert [row.id for row in ds.ordered(on_error="warn")] == [0, 2]


@pytest.mark.parametrize(("value", "shape"), [({"a": 1}, [2, 2]), ([[1]], 5), ([[1]], [[1], {}])])
def test_features_that_belie_their_column_change_no_value(tmp_path, value, shape):
    notes = {"info": {"features": {"x": {"_type": "Array2D", "shape": shape}}}}
    table = pa.table({"x": [value]}, metadata={"huggingface": json.dumps(notes)})
    pq.write_table(table, tmp_path / "a.parquet")
    [row] = atdata.load_dataset(tmp_path / "a.parquet", split="train")
    assert np.asarray(row.x).tolist() == value


def test_spark_s_far_dates_keep_their_year():
    far = [dt.datetime(9999, 12, 31), dt.datetime(1600, 1, 1)]
    table = pa.table({"t": pa.array(far, pa.timestamp("us"))})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert [[row.t for row in ds] for ds in both("a.parquet")] == [far, far]


def test_nanoseconds_that_the_statistics_hide_are_refused():
    parquet("a.parquet", t=pa.array([0, 1500, 3000], pa.timestamp("ns")))
    with pytest.raises(atdata.SchemaError, match="000001500"):
        list(atdata.load_dataset("a.parquet", split="train"))
