"""Numbered samples in every kind of shard, and ways to read them as several ranks."""

import io
import json
import tarfile
import warnings
from contextlib import contextmanager
from itertools import islice

import numpy as np
from numpy.typing import NDArray

import atdata
from atdata.errors import AtdataWarning

KINDS = ("ours", "ours.gz", "tar", "tar.gz")


@atdata.packable
class Item:
    number: int
    values: NDArray[np.float32]


def items(count, start=0, width=3):
    return [Item(number, np.full(width, number, np.float32)) for number in range(start, start + count)]


def write(folder, count, shards=1, kind="ours", *, start=0, width=3):
    """Return the shards' names. A sample of the usual width takes 1,024 bytes of tar."""
    samples, size = items(count, start, width), max(-(-count // shards), 1)
    if kind.startswith("ours"):
        compression = "gzip" if kind == "ours.gz" else None
        atdata.write_dataset(samples, folder, max_shard_samples=size, compression=compression)
    else:
        folder.mkdir(parents=True, exist_ok=True)
        for number, first in enumerate(range(0, count, size)):
            mode = "w:gz" if kind == "tar.gz" else "w"
            with tarfile.open(
                folder / f"train-{number:06d}.{kind}", mode, format=tarfile.USTAR_FORMAT
            ) as tar:
                for sample in samples[first : first + size]:
                    member = tarfile.TarInfo(f"{sample.number:06d}.msgpack")
                    member.size = len(sample.packed)
                    tar.addfile(member, io.BytesIO(sample.packed))
    return sorted(path.name for path in folder.iterdir() if path.name.endswith((".tar", ".tar.gz")))


def make(folder, count, shards=1, kind="ours", *, url=None, **options):
    """Write a dataset and load it: from `folder`, or from the `url` that serves it."""
    names = write(folder, count, shards, kind, **options)
    if kind.startswith("ours"):
        return atdata.load_dataset(f"{url or folder}/", Item, split="train")
    return atdata.Dataset[Item]([f"{url or folder}/{name}" for name in names])


@atdata.packable
class Sized:
    number: int
    values: NDArray[np.float32]
    size: int


UNEVEN = atdata.Budget("size", 9000)


def uneven(folder):
    """Return a dataset whose steps under `UNEVEN` depend on where an epoch puts its few large samples."""
    large = {0: 4500, 1: 4500, 2: 3000, 3: 2000, 4: 2000, 5: 1000, 6: 1000}
    samples = (Sized(n, np.full(3, n % 60, np.float32), large.get(n, 1)) for n in range(25_000))
    return atdata.write_dataset(samples, folder)["train"]


def damage(shard, *numbers):
    """Flip a bit in each of these samples, of a shard that holds samples of the usual width."""
    data = bytearray(shard.read_bytes())
    for number in numbers:
        data[number * 1024 + 600] ^= 1
    shard.write_bytes(data)


def steps(source, count=None):
    """Return the numbers in each batch. A lone sample counts as a batch of one."""
    return [np.atleast_1d(np.asarray(batch.number)).tolist() for batch in islice(source, count)]


def flat(lists):
    return [value for values in lists for value in values]


def saved(source):
    text = json.dumps(source.state_dict())
    assert len(text) < 4096
    return json.loads(text)


def resumed(source, state):
    source.load_state_dict(state)
    return source


@contextmanager
def warnings_allowed():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AtdataWarning)
        yield caught
