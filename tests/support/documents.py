"""Documents whose every token tells which document it is of, and where in it."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

import atdata


@atdata.packable
class Document:
    ids: Annotated[NDArray[np.int32], atdata.Pad(0)]
    number: int
    bucket: str


def tokens(number, size):
    return np.arange(size, dtype=np.int32) + 1 + 10_000 * number


def documents(folder, sizes, start=0, **options):
    samples = [Document(tokens(n, size), n, "abc"[n % 3]) for n, size in enumerate(sizes, start)]
    options = {"max_shard_samples": max(len(samples) // 3, 1), **options}
    return (
        atdata.write_dataset(samples, folder, **options)["train"] if samples else documents(folder, [1])[:0]
    )


def sizes_of(count, longest, seed=0):
    """Made without NumPy's generators, whose streams may change, so that golden values can rest on them."""
    return [
        (n * 7919 + seed * 31) ** 2 % 10_007 * ((n * 104_729) % 97) * longest // (10_007 * 96)
        for n in range(count)
    ]
