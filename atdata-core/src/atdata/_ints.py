"""Arrays of row numbers, and grouping them by the number of their shard, part or branch."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


def distinct(numbers: Ints) -> list[int]:
    """Return each number once, in order."""
    if not len(numbers):
        return []
    least = numbers.min()
    if least == numbers.max():
        return [int(least)]
    return (np.flatnonzero(np.bincount(numbers - least)) + least).tolist()


def grouped(numbers: Ints) -> dict[int, Ints]:
    """Return the places at which each number stands. Both the numbers and their places are in order."""
    used = distinct(numbers)
    if not used:
        return {}
    # NumPy sorts narrow integers in linear time.
    order = np.argsort(numbers.astype(np.min_scalar_type(used[-1])), kind="stable")
    return dict(zip(used, np.split(order, np.searchsorted(numbers[order], used[1:])), strict=True))


def ranges(starts: Ints, counts: Ints) -> Ints:
    """Return `counts[0]` numbers from `starts[0]` on, then `counts[1]` from `starts[1]` on, and so forth."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
