import datetime as dt
import enum
import io
import json
import tracemalloc
from typing import Any, Literal

import duckdb
import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray
from PIL import Image

import atdata
from support.cloud import s3_bucket, s3_server  # noqa: F401


class Colour(enum.Enum):
    RED = "r"
    BLUE = "b"


@atdata.packable
class Box:
    corner: tuple[int, int]
    mask: NDArray | None = None


@atdata.packable
class Rich:
    text: str
    count: int | None
    flag: bool | None
    colour: Colour
    mode: Literal["a", "b"]
    day: dt.date
    when: dt.datetime
    scores: dict[int, float]
    boxes: list[Box]
    tokens: NDArray[np.int32]
    image: NDArray


@atdata.packable
class Holder:
    value: Any


@atdata.packable
class Arrays:
    value: NDArray


def rich(number):
    return Rich(
        f"{number:03d}",
        None if number % 2 else 2**60 + number,
        None if number % 2 else True,
        Colour.BLUE,
        "a",
        dt.date(2020, 1, 1 + number),
        dt.datetime(2020, 1, 1, number, 0, 0, 5),
        {number: 0.5},
        [Box((n, 2), np.ones((2, 1), bool) if n else None) for n in range(number)],
        np.arange(number, dtype=np.int32),
        np.full((number, 3), number, np.float16),
    )


@pytest.fixture
def write(tmp_path):
    return lambda samples: atdata.write_dataset(samples, tmp_path / "set", overwrite=True)["train"]


@pytest.fixture
def exported(tmp_path):
    def export(dataset):
        dataset.to_parquet(tmp_path / "out.parquet")
        return pq.read_table(tmp_path / "out.parquet")

    return export


def test_to_pandas_keeps_every_value(write):
    samples = [rich(number) for number in range(4)]
    frame = write(samples).to_pandas()
    assert list(frame.columns) == list(Rich.__annotations__)
    assert frame["text"].tolist() == ["000", "001", "002", "003"]
    assert (str(frame["count"].dtype), frame["count"][2]) == ("Int64", 2**60 + 2)
    assert frame["count"].isna().tolist() == frame["flag"].isna().tolist() == [False, True] * 2
    assert (frame["when"].dtype.kind, frame["when"][3]) == ("M", samples[3].when)
    assert (frame["colour"][0], frame["boxes"][3], frame["scores"][1]) == (
        Colour.BLUE,
        samples[3].boxes,
        {1: 0.5},
    )
    assert (frame["image"][2].shape, frame["image"][2].dtype) == ((2, 3), np.float16)


@pytest.mark.parametrize(
    "values", [[2**64 - 1, None], [2**64 - 1, -1], [True, 1], [2**60 + 1, 0.5], ["a", b"a"]]
)
def test_to_pandas_never_casts(write, values):
    column = write(map(Holder, values)).to_pandas()["value"]
    assert int(column.isna().sum()) == values.count(None)
    kept = [value for value in values if value is not None]
    assert [(type(v), v) for v in column.dropna().tolist()] == [(type(v), v) for v in kept]


def test_arrays_of_one_shape_stay_one_cell_each(write):
    frame = write(Arrays(np.full((2, 2), n)) for n in range(3)).to_pandas()
    assert frame.shape == (3, 1) and np.stack(frame["value"]).shape == (3, 2, 2)


def test_views_are_exported_in_their_order(write, exported):
    view = write(map(Holder, range(700))).shuffle(seed=1).filter(lambda s: s.value % 3 == 0)
    view = view.map(lambda s: {"twice": 2 * s.value})
    expected = [sample.twice for sample in view]
    assert view.to_pandas()["twice"].tolist() == exported(view)["twice"].to_pylist() == expected


def test_an_empty_dataset_keeps_its_columns(write, exported):
    empty = write([rich(1)])[:0]
    assert list(empty.to_pandas().columns) == exported(empty).column_names == list(Rich.__annotations__)
    assert len(empty.to_pandas()) == exported(empty).num_rows == 0


def test_a_name_that_is_no_identifier_is_kept(write, exported):
    dataset = write([{"first name": "a"}, {"2nd": 1}])
    assert list(dataset.to_pandas().columns) == ["first name", "2nd"]
    assert exported(dataset).to_pylist() == [{"first name": "a", "2nd": None}, {"first name": None, "2nd": 1}]


def test_a_converted_json_object_becomes_a_struct(tmp_path, exported):
    rows = [{"user": {"name": "a", "age": 3, "home": {"town": "b", "zip": 7}}, "tags": {"x": 1, "y": "z"}}]
    (tmp_path / "a.jsonl").write_text(json.dumps(rows[0]))
    assert exported(atdata.convert(tmp_path / "a.jsonl", tmp_path / "set")["train"]).to_pylist() == rows


def test_samples_without_named_fields_are_refused(write):
    with pytest.raises(atdata.SchemaError, match="no named fields"):
        write([Holder(1)]).map(lambda s: s.value).to_pandas()


def test_to_parquet_writes_native_columns(write, exported, tmp_path):
    table = exported(write(map(rich, range(3))))
    assert table.to_pylist()[2] == {
        "text": "002",
        "count": 2**60 + 2,
        "flag": True,
        "colour": "b",
        "mode": "a",
        "day": dt.date(2020, 1, 3),
        "when": dt.datetime(2020, 1, 1, 2, 0, 0, 5),
        "scores": [{"key": 2, "value": 0.5}],
        "boxes": [
            {"corner": [0, 2], "mask": None},
            {"corner": [1, 2], "mask": {"data": [True, True], "shape": [2, 1]}},
        ],
        "tokens": [0, 1],
        "image": {"data": [2.0] * 6, "shape": [2, 3]},
    }
    assert table["image"][0].as_py() == {"data": [], "shape": [0, 3]}
    assert table["tokens"].type.value_type == pa.int32()
    assert table["image"].type.field("data").type.value_type == pa.float16()
    query = "select sum(len(tokens)), count(count) from read_parquet(?)"
    assert duckdb.execute(query, [str(tmp_path / "out.parquet")]).fetchall() == [(3, 2)]


@pytest.mark.parametrize(
    "array", [np.ones((2, 1), complex), np.arange(3, dtype=">i4"), np.array(["ab", "c"])]
)
def test_a_dtype_that_arrow_lacks_is_npy_bytes(write, exported, array):
    back = np.load(io.BytesIO(exported(write([Arrays(array)]))["value"][0].as_py()))
    assert back.dtype == array.dtype and np.array_equal(back, array)


def test_a_plugins_type_is_exported_as_it_is_stored(write, exported):
    @atdata.packable
    class Photo:
        picture: Image.Image
        weights: NDArray[ml_dtypes.bfloat16]

    [row] = exported(write([Photo(Image.new("RGB", (4, 3)), np.ones(2, ml_dtypes.bfloat16))])).to_pylist()
    assert Image.open(io.BytesIO(row["picture"]["bytes"])).size == (4, 3)
    assert row["weights"] == {"dtype": "bfloat16", "shape": [2], "data": b"\x80\x3f" * 2}


@pytest.fixture
def small_row_groups(monkeypatch):
    monkeypatch.setattr("atdata_arrow._row_groups.row_groups.__defaults__", (1,))


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        (None, "text", [None, "text"]),
        (1, 0.5, [1.0, 0.5]),
        (1, 2**64 - 1, [1, 2**64 - 1]),
        ([], [[1]], [[], [[1]]]),
        ({}, {"b": 2}, [{"b": None}, {"b": 2}]),
        ({"a": 1}, {"b": "x"}, [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        (np.ones(1, "u1"), np.ones((), "u1"), [{"data": [1], "shape": [1]}, {"data": [1], "shape": []}]),
    ],
)
def test_a_late_sample_widens_the_column(write, exported, small_row_groups, early, late, expected):
    values = exported(write(map(Holder, [early] * 20 + [late])))["value"].to_pylist()
    assert values == [expected[0]] * 20 + [expected[1]]


@pytest.mark.parametrize(
    "values",
    [
        ["a", b"a"],
        [True, 1],
        [2**60 + 1, 0.5],
        [2**64 - 1, -1],
        [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 12)],
        [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)],
        [np.ones(1, np.int64), np.ones(1, np.float32)],
        [[1], ["a"]],
    ],
)
def test_a_column_that_would_be_altered_is_refused(write, tmp_path, small_row_groups, values):
    dataset, out = write(map(Holder, [values[0]] * 9 + [values[1]])), tmp_path / "out" / "a.parquet"
    dataset[:1].to_parquet(out)
    before = out.read_bytes()
    with pytest.raises(atdata.SchemaError, match="field 'value'"):
        dataset.to_parquet(out)
    assert out.read_bytes() == before and list(out.parent.iterdir()) == [out]


def columns(leaves):
    return st.sampled_from(leaves).flatmap(
        lambda leaf: st.lists(
            st.none() | st.lists(st.none() | st.fixed_dictionaries({"a": st.none() | leaf})), min_size=1
        )
    )


@settings(max_examples=25)
@given(columns([st.integers(-(2**63), 2**63 - 1), st.text(), st.binary(), st.datetimes(), st.booleans()]))
def test_nested_values_with_gaps_come_back_equal(tmp_path_factory, values):
    folder = tmp_path_factory.mktemp("nested")
    atdata.write_dataset(map(Holder, values), folder)["train"].to_parquet(folder / "out.parquet")
    assert pq.read_table(folder / "out.parquet")["value"].to_pylist() == values


def test_a_damaged_shard_leaves_no_file(write, tmp_path, small_row_groups):
    write(Holder(f"sample {n}") for n in range(50))
    shard = tmp_path / "set" / "train-000000.tar"
    shard.write_bytes(shard.read_bytes().replace(b"sample 49", b"sample 94"))
    with pytest.raises(atdata.ShardError):
        atdata.load_dataset(tmp_path / "set", split="train").to_parquet(tmp_path / "out.parquet")
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


@pytest.mark.slow
def test_to_parquet_holds_one_row_group_at_a_time(write, tmp_path):
    dataset = write(map(Holder, range(200))).map(lambda s: {"big": np.zeros(1_000_000, np.uint8)})
    tracemalloc.start()
    try:
        dataset.to_parquet(tmp_path / "out.parquet")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert pq.read_metadata(tmp_path / "out.parquet").num_rows == 200 and peak < 100_000_000


def test_a_folder_or_an_own_shard_is_refused(write, tmp_path):
    dataset = write([Holder(1)])
    for path in (tmp_path, dataset.shard_list[0]):
        with pytest.raises(ValueError, match="is a"):
            dataset.to_parquet(path)
    assert list(dataset) == [Holder(1)]


def test_to_parquet_writes_to_a_bucket(write, s3_bucket):  # noqa: F811
    import fsspec

    url = f"{s3_bucket.url.rstrip('/')}/out.parquet"
    write(map(Holder, range(9))).to_parquet(url, storage_options=s3_bucket.options)
    with fsspec.open(url, **s3_bucket.options) as file:
        assert pq.read_table(file)["value"].to_pylist() == list(range(9))
