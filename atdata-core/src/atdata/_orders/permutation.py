"""Keyed permutations, computed for any positions without a table.

Saved views and checkpoints rely on these exact numbers: nothing here may ever change.
"""

from __future__ import annotations

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

from atdata._ints import Ints

Words = NDArray[np.uint64]

_SMALL = 4096
_ROUNDS = 6
_U = np.uint64


def key_of(*parts: int | str) -> int:
    """Hash the parts together, so that seed 1 in epoch 0 has nothing to do with seed 0 in epoch 1."""
    return int.from_bytes(
        hashlib.blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest(), "little"
    )


def scramble(values: Ints | Words, key: int) -> Words:
    """Map numbers to well-spread 64-bit words, one to one. The constants are those of SplitMix64."""
    words = values.astype(_U) * _U(0x9E3779B97F4A7C15) + _U(key)
    words ^= words >> _U(30)
    words *= _U(0xBF58476D1CE4E5B9)
    words ^= words >> _U(27)
    words *= _U(0x94D049BB133111EB)
    return words ^ (words >> _U(31))


def permute(positions: Ints, count: int, key: int) -> Ints:
    """Return what stands at these positions of one permutation of `range(count)`."""
    if count <= _SMALL:  # A Feistel network mixes tiny ranges poorly.
        return np.argsort(scramble(np.arange(count), key))[positions]
    side = math.isqrt(count - 1) + 1
    keys = scramble(np.arange(_ROUNDS), key).tolist()
    result = _feistel(positions.astype(_U), side, keys)
    # The square holds a few numbers too many. Going on from those keeps the map one to one.
    outside = np.flatnonzero(result >= count)
    while len(outside):
        result[outside] = _feistel(result[outside], side, keys)
        outside = outside[result[outside] >= count]
    return result.astype(np.int64)


def side_of(count: int) -> int:
    """Return the side of the square in which `permute_each` mixes `count` numbers."""
    return math.isqrt(max(count - 1, 1)) + 1


def permute_each(values: Ints, counts: Ints, sides: Ints, keys: Words) -> Ints:
    """Like `permute`, with a range and a key for each value."""
    result = _each_once(values, sides, keys)
    outside = np.flatnonzero(result >= counts)
    while len(outside):
        result[outside] = _each_once(result[outside], sides[outside], keys[outside])
        outside = outside[result[outside] >= counts[outside]]
    return result


def _each_once(values: Ints, sides: Ints, keys: Words) -> Ints:
    side = sides.astype(_U)
    left, right = np.divmod(values.astype(_U), side)
    for turn in range(_ROUNDS):
        mixed = left + (((scramble(right ^ keys, turn) >> _U(32)) * side) >> _U(32))
        left, right = right, np.minimum(mixed, mixed - side)
    return (left * side + right).astype(np.int64)


def _feistel(values: Words, side: int, keys: list[int]) -> Words:
    left = values // _U(side)
    right = values - left * _U(side)
    # A half has `side` values. If those are few, mix each of them once, and look it up.
    halves = np.arange(side, dtype=_U) if 2 * side < len(values) else None
    for key in keys:
        steps = ((scramble(right if halves is None else halves, key) >> _U(32)) * _U(side)) >> _U(32)
        mixed = left + (steps if halves is None else steps.take(right.view(np.int64)))
        left, right = right, np.minimum(mixed, mixed - _U(side))  # Modulo, since a negative wraps around.
    return left * _U(side) + right
