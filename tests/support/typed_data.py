"""Small shards made with `tarfile`, and strict comparison of what is read from them."""

import dataclasses
import io
import tarfile
from pathlib import Path

import msgpack
import numpy as np

import atdata


@atdata.packable
class Row:
    n: int


def rows(*span):
    return [Row(n) for n in range(*span)]


def numbers(dataset):
    return [sample.n for sample in dataset]


def contents(splits):
    return {name: numbers(dataset) for name, dataset in splits.items()}


def one_field(annotation):
    """Return a sample type whose only field, `value`, has this type."""
    return atdata.packable(type("Holder", (), {"__annotations__": {"value": annotation}}))


def write_members(path, members):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.name.endswith("gz") else "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def write_maps(path, maps):
    """Write plain data as any other program would, unchecked."""
    return write_members(path, {f"{n:06d}.msgpack": msgpack.packb(data) for n, data in enumerate(maps)})


def npy(array, **options):
    out = io.BytesIO()
    np.save(out, array, **options)
    return out.getvalue()


WAYS = {
    "ordered": list,
    "batched": lambda ds: [sample for batch in ds.ordered(4) for sample in batch],
    "indexed": lambda ds: [ds[row] for row in range(len(ds))],
    "shuffled": lambda ds: list(ds.shuffled(seed=1)),
}


def assert_identical(got, expected):
    """Equal and of the same type at every depth; arrays bit for bit, and NaN equal to NaN."""
    assert type(got) is type(expected), (got, expected)
    if isinstance(got, np.ndarray):
        assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
        assert got.flags.writeable
    elif dataclasses.is_dataclass(got):
        for field in dataclasses.fields(got):
            assert_identical(getattr(got, field.name), getattr(expected, field.name))
    elif isinstance(got, list | tuple):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_identical(*pair)
    elif isinstance(got, dict):
        assert_identical(list(got.items()), list(expected.items()))
    else:
        assert repr(got) == repr(expected)
