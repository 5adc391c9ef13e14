"""Numbered samples in every kind of shard, for the tests of views and of the index."""

import dataclasses
import io
import tarfile

import numpy as np
from numpy.typing import NDArray

import atdata

KINDS = ("ours", "ours.gz", "foreign", "foreign.gz")


@atdata.packable
class Row:
    n: int
    pixels: NDArray[np.int32]


@atdata.packable
class Number:
    n: int


def row(n):
    return Row(n, np.full(3, n, np.int32))


def doubled(sample) -> Row:
    return row(2 * sample.n)


def odd(sample):
    return sample.n % 2


def numbers(samples):
    return [sample.n for sample in samples]


def write_tar(path, members):
    """Write a shard as another program would: with no offsets and no manifest."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def write_foreign(path, values):
    write_tar(path, [(f"{n:06d}.msgpack", row(n).packed) for n in values])


def written(folder, values, kind="ours", per_shard=7):
    """Write a `Row` for each value as the train split of a folder, and load it."""
    values = list(values)
    if kind.startswith("ours"):
        compression = "gzip" if kind.endswith("gz") else None
        atdata.write_dataset(map(row, values), folder, max_shard_samples=per_shard, compression=compression)
    else:
        for number, start in enumerate(range(0, len(values), per_shard)):
            name = f"train-{number}.tar{kind.removeprefix('foreign')}"
            write_foreign(folder / name, values[start : start + per_shard])
    return atdata.load_dataset(folder, Row, split="train")


def unweighted(ds):
    """Return an interleaving that may be shuffled, as one in an older release's checkpoint or index is."""
    return atdata.Dataset._of(dataclasses.replace(ds[:]._plan, weighted=False), ds._history, ds._split)
