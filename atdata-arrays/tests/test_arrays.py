"""Arrays and Megatron's files are datasets like any other."""

import pickle
import struct

import h5py
import numpy as np
import pytest
import zarr

import atdata
from atdata.errors import ArgumentError, CheckpointError, FormatError, MissingFileError, ShardError
from support.http_server import FileServer

X, Y = np.arange(300 * 6, dtype=np.float32).reshape(300, 2, 3), np.arange(300, dtype=np.int16) % 7


def held(kind, tmp_path):
    if kind == "memory":
        return X, Y
    if kind == "strided":
        np.save(tmp_path / "x.npy", np.repeat(X, 2, axis=0)[::-1].astype(">f4"))
        return np.load(tmp_path / "x.npy", mmap_mode="r")[::-2], Y.tolist()
    if kind == "memmap":
        np.save(tmp_path / "x.npy", X)
        return np.load(tmp_path / "x.npy", mmap_mode="r"), Y
    if kind == "zarr":
        return [
            zarr.create_array(tmp_path / f"{n}.zarr", data=a, chunks=(32, *a.shape[1:]))
            for n, a in enumerate((X, Y))
        ]
    with h5py.File(tmp_path / "x.h5", "w") as file:
        (
            file.create_dataset("x", data=X, chunks=(16, 2, 3), compression="gzip"),
            file.create_dataset("y", data=Y),
        )
    file = h5py.File(tmp_path / "x.h5")
    return file["x"], file["y"]


@pytest.mark.parametrize("kind", ["memory", "memmap", "strided", "h5py", "zarr"])
def test_rows_come_in_any_order_in_any_process_and_resume(kind, tmp_path):
    x, y = held(kind, tmp_path)
    ds = atdata.from_arrays(x=x, y=y)
    assert (len(ds), ds[8].y, ds.schema["x"].type) == (300, 1, "array[float32]")
    assert np.array_equal(ds.column("x"), X) and np.array_equal(ds.column("y"), Y)
    run = ds.shuffled(32, seed=0)
    batches = [next(run)]
    rest = pickle.loads(pickle.dumps(ds)).shuffled(32, seed=0, num_workers=1)
    rest.load_state_dict(run.state_dict())
    batches += rest
    order = [int(key) for batch in batches for key in batch["__key__"]]
    assert sorted(order) == list(range(300)) != order
    assert np.array_equal(np.concatenate([batch.x for batch in batches]), X[order])
    assert [y for batch in batches for y in batch.y] == Y[order].tolist()
    if kind != "memory":
        assert len(pickle.dumps(ds)) < X.nbytes


def test_a_sample_is_a_copy_and_a_checkpoint_knows_other_arrays():
    x = X.copy()
    ds = atdata.from_arrays(x=x)
    ds[0].x[:], next(ds.ordered(2)).x[:] = -1, -1
    assert np.array_equal(x, X)
    next(run := ds.ordered(2))
    with pytest.raises(CheckpointError):
        atdata.from_arrays(x=X + 1).ordered(2).load_state_dict(run.state_dict())


def test_other_types_keep_their_values_and_an_index_copies_them(tmp_path):
    with h5py.File(tmp_path / "texts.h5", "w") as file:
        file["text"] = ["é", "b"]
    when = np.array(["2020-01-01", "2021-01-01"], "M8[ns]")
    columns = {"text": h5py.File(tmp_path / "texts.h5")["text"], "name": np.array(["x", "yy"]), "when": when}
    ds = atdata.from_arrays(**columns, big=np.array([2**63 + 1, 0], np.uint64), flag=[True, False])
    atdata.local.LocalIndex().save("arrays", ds)
    for own in (ds, atdata.load_dataset("@local/arrays", split="train")):
        assert [(r.text, r.name, r.when, r.big, r.flag) for r in own] == [
            ("é", "x", when[0], 2**63 + 1, True),
            ("b", "yy", when[1], 0, False),
        ]
    assert next(ds.ordered(2)).text == ["é", "b"] and len(ds.where("flag")) == 1


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({}, "none"),
        ({"x": X, "y": Y[1:]}, "'x' has 300 rows, 'y' has 299"),
        ({"x": 3}, "no rows"),
        ({"x": [[1], [1, 2]]}, "no array"),
        ({"x": np.ma.masked_equal(Y, 0)}, "mask"),
    ],
)
def test_what_makes_no_rows_is_refused(arrays, words):
    with pytest.raises(ArgumentError, match=words):
        atdata.from_arrays(**arrays)


SEQUENCES = [list(range(1000 * n, 1000 * n + n % 9)) for n in range(40)]


def megatron(prefix, sequences=SEQUENCES, dtype="<u2"):
    lengths = np.array(list(map(len, sequences)), "<i4")
    offsets = (np.cumsum(lengths) - lengths).astype("<i8") * np.dtype(dtype).itemsize
    head = b"MMIDIDX\0\0" + struct.pack(
        "<QBQQ", 1, {"<u2": 8, "<i4": 4}[dtype], len(lengths), len(lengths) + 1
    )
    documents = np.arange(len(lengths) + 1, dtype="<i8")
    prefix.with_suffix(".idx").write_bytes(head + lengths.tobytes() + offsets.tobytes() + documents.tobytes())
    prefix.with_suffix(".bin").write_bytes(np.array([t for own in sequences for t in own], dtype).tobytes())
    return prefix.with_suffix(".idx")


def tokens(ds):
    return [row.input_ids.tolist() for row in ds]


@pytest.mark.parametrize("dtype", ["<u2", "<i4"])
def test_megatron_s_files_load_shuffle_pack_and_save_without_a_copy(dtype, tmp_path):
    ds = atdata.load_dataset(megatron(tmp_path / "corpus", dtype=dtype), split="train")
    assert tokens(ds) == SEQUENCES and ds[5].input_ids.dtype == dtype
    assert tokens(ds.select([7, 7, 3, 0])) == [SEQUENCES[n] for n in (7, 7, 3, 0)]
    shuffled = [ids.tolist() for batch in ds.shuffled(8, seed=0, num_workers=1) for ids in batch.input_ids]
    assert sorted(shuffled) == sorted(SEQUENCES) != shuffled
    atdata.local.LocalIndex().save("packed", ds.pack("input_ids", 12, split=True))
    packed = atdata.load_dataset("@local/packed", split="train")
    assert packed.shard_list == [str(tmp_path / "corpus.idx")]
    assert [t for row in packed for t in row.input_ids[row.segment_ids > 0]] == [
        t for own in SEQUENCES for t in own
    ]


def test_a_folder_of_them_has_splits_also_over_http(tmp_path):
    megatron(tmp_path / "train"), megatron(tmp_path / "test", SEQUENCES[:3])
    assert {name: len(ds) for name, ds in atdata.load_dataset(tmp_path).items()} == {"train": 40, "test": 3}
    with FileServer(tmp_path) as server:
        assert tokens(atdata.load_dataset(f"{server.url}/train.idx", split="train").shuffle(0)) == tokens(
            atdata.load_dataset(tmp_path, split="train").shuffle(0)
        )


@pytest.mark.parametrize(
    ("suffix", "change", "error", "words"),
    [
        (".bin", lambda data: data[:-2], ShardError, "describes"),
        (".bin", lambda data: data + b"00", ShardError, "describes"),
        (".bin", None, MissingFileError, "corpus.bin"),
        (".idx", lambda data: data[:100], ShardError, "cut short"),
        (".idx", lambda data: data[:20], ShardError, "cut short"),
        (".idx", lambda data: data[:42] + b"\x07" + data[43:], ShardError, "sequence 3"),
        (".idx", lambda data: data[:9] + b"\x02" + data[10:], FormatError, "version 2"),
        (".idx", lambda data: b"0 512\n", FormatError, "no index of Megatron"),
    ],
)
def test_files_that_disagree_are_refused(suffix, change, error, words, tmp_path):
    index = megatron(tmp_path / "corpus")
    path = index.with_suffix(suffix)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(error, match=words):
        list(atdata.load_dataset(index, split="train"))
