import gc
import io
import pickle
import struct
from typing import Any

import msgpack
import numpy as np
import pytest
from numpy.typing import NDArray

import atdata
from support.typed_data import WAYS, assert_identical, npy, one_field, write_maps

Holder = one_field(NDArray)
GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
ARRAYS = {
    "0-d": np.array(3.5),
    "empty": np.zeros((0, 3), np.int16),
    "fortran": np.asfortranarray(GRID),
    "strided": GRID[::2, ::-1],
    "read-only": np.broadcast_to(np.int8(1), (2, 2)),
    "big-endian": GRID.astype(">f4"),
    "bool": GRID > 3,
    "complex": GRID * 1j,
    "datetime": np.array(["2020-01-01", "NaT"], "datetime64[ns]"),
    "timedelta": np.array([1, 2], "timedelta64[15m]"),
    "string": np.array(["a", "ñb😀"]),
    "bytes": np.array([b"a\0b", b""]),
    "structured": np.array([(1, (0.5, 2), "x")], [("a", "<i4"), ("b", ">f8", (2,)), ("名", "U2")]),
    "aligned": np.zeros(2, np.dtype([("a", "i1"), ("b", "i8")], align=True)),
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_an_array_comes_back_equal_with_its_dtype_and_numpy_reads_it(tmp_path, array):
    dataset = atdata.write_dataset([Holder(array)] * 3, tmp_path)["train"]
    got = [sample.value for way in WAYS.values() for sample in way(dataset)]
    got.append(np.load(io.BytesIO(msgpack.unpackb(Holder(array).packed)["value"])))
    for other in got:
        assert (type(other), other.dtype, other.shape) == (np.ndarray, array.dtype, array.shape)
        np.testing.assert_array_equal(other, array)
    stacked = next(dataset.ordered(3)).value
    assert (stacked.dtype, stacked.shape) == (array.dtype, (3, *array.shape))


@pytest.mark.parametrize("name", [name for name in ARRAYS if name != "aligned"])
@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_what_numpy_wrote_is_read(tmp_path, name, version):
    out = io.BytesIO()
    np.lib.format.write_array(out, ARRAYS[name], (3, 0) if name == "structured" else version)
    dataset = atdata.Dataset[Holder](write_maps(tmp_path / "a.tar", [{"value": out.getvalue()}] * 2))
    for way in WAYS.values():
        assert_identical(way(dataset)[1].value, ARRAYS[name])


UNNAMEABLE = {
    "object": np.array([1, "a"], object),
    "object field": np.zeros(1, [("a", object)]),
    "masked": np.ma.masked_array([1, 2], [True, False]),
    "record": np.rec.array([(1, 2)]),
    "metadata": np.zeros(1, np.dtype(int, metadata={"unit": "m"})),
    "overlapping": np.zeros(1, {"names": ["a", "b"], "formats": ["i4", "i4"], "offsets": [0, 2]}),
    "list": [1.0],
    "scalar": np.float32(1),
}
if hasattr(np.dtypes, "StringDType"):
    UNNAMEABLE["variable strings"] = np.array(["a"], np.dtypes.StringDType())


@pytest.mark.parametrize("array", UNNAMEABLE.values(), ids=UNNAMEABLE)
def test_what_npy_cannot_hold_is_refused_when_written(array):
    with pytest.raises(atdata.SchemaError, match="field 'value'"):
        _ = Holder(array).packed


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (NDArray[np.float32], "f4", "f8"),
        (NDArray[np.float32], ">f4", "i4"),
        (NDArray[np.int64], "q", "i4"),
        (NDArray[np.longlong], "i8", "u8"),
        (NDArray[np.bool_], "?", "u1"),
        (NDArray[np.str_], "U3", "S3"),
        (NDArray[np.floating], "f2", "i2"),
        (NDArray[np.integer[Any]], "u1", "f4"),
        (NDArray[np.uint8 | np.float32], "u1", "f8"),
        (NDArray[float], "f8", "f4"),
        (np.ndarray[tuple[int], np.dtype[np.int8]], "i1", "u1"),
        (NDArray[np.float32] | None, "f4", "f8"),
    ],
    ids=str,
)
def test_a_declared_dtype_is_checked_also_by_the_stored_schema(tmp_path, annotation, good, bad):
    cls = one_field(annotation)
    atdata.write_dataset([cls(np.zeros(2, good))], tmp_path)
    loaded = atdata.load_dataset(tmp_path, split="train")
    assert loaded[0].value.dtype == good
    for sample_type in (cls, loaded.sample_type):
        with pytest.raises(atdata.SchemaError, match="field 'value' is an array of"):
            _ = sample_type(np.zeros(2, bad)).packed


@pytest.mark.parametrize("annotation", [NDArray, NDArray[Any], np.ndarray, np.ndarray[Any, Any]], ids=str)
def test_every_spelling_of_an_array_stacks(annotation):
    assert atdata.SampleBatch([one_field(annotation)(GRID)]).value.shape == (1, 3, 4)


def compact(array):
    name = array.dtype.str.encode()
    shape = struct.pack(f"<{array.ndim}q", *array.shape)
    return bytes([len(name)]) + name + bytes([array.ndim]) + shape + array.tobytes()


@pytest.mark.parametrize("sample_type", [Holder, None])
@pytest.mark.parametrize("name", ["0-d", "empty", "big-endian", "bool", "string", "datetime"])
def test_the_compact_form_is_read(tmp_path, sample_type, name):
    shard = write_maps(tmp_path / "a.tar", [{"value": compact(ARRAYS[name])}] * 2)
    for way in WAYS.values():
        assert_identical(way(atdata.load_dataset(shard, sample_type, split="train"))[1].value, ARRAYS[name])


def test_arrays_are_writable_and_stay_valid(tmp_path):
    samples = [Holder(np.full(50_000, n)) for n in range(12)]
    dataset = atdata.write_dataset(samples, tmp_path)["train"]
    kept = [[sample.value for sample in way(dataset)] for way in WAYS.values()]
    kept.append([row for batch in dataset.ordered(5) for row in batch.value])
    del dataset
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    gc.collect()
    for arrays in kept:
        for array in arrays:
            array += 100
        assert sorted(np.unique(array).item() for array in arrays) == list(range(100, 112))


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("It was unpickled.",)


BAD = {
    "pickled objects": npy(np.array([Bomb()]), allow_pickle=True),
    "a pickle": pickle.dumps(Bomb()),
    "cut": npy(GRID)[:-1],
    "too long": npy(GRID) + b"\0",
    "terabytes": npy(GRID).replace(b"(3, 4), }" + b" " * 12, b"(3, 4000000000000), }"),
    "compact terabytes": b"\x03<f4\x01" + struct.pack("<q", 1 << 42),
    "negative": b"\x03<f4\x02" + struct.pack("<2q", -1, -1) + bytes(4),
    "compact objects": b"\x03|O8\x00" + bytes(8),
    "nothing": b"",
}


@pytest.mark.parametrize("data", BAD.values(), ids=BAD)
def test_a_damaged_or_unsafe_array_is_refused(tmp_path, data):
    dataset = atdata.Dataset[Holder](write_maps(tmp_path / "a.tar", [{"value": data}]))
    for way in WAYS.values():
        with pytest.raises(atdata.SchemaError, match="'000000': field 'value'"):
            way(dataset)
