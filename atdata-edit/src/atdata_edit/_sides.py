"""Which side of a split each row is on. The same seed gives the same sides in every release."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.kit.orders import key_of, scramble
from atdata.kit.shards import Ints, grouped

Mask = NDArray[np.bool_]
_TRIED = 1000
"""Groups that are tried, after those that surely fit, to come closer to the size."""


def hashed(bits: Any, tags: Ints) -> Any:
    """Make one number of a value's `Cells.identity`."""
    return scramble(bits ^ scramble(tags, 0), 0)


def stable(hashes: Any, share: float, seed: int) -> Mask:
    return scramble(hashes, key_of("stable", seed)) < np.uint64(int(Fraction(str(share)) * (1 << 64)))


def _random(count: int, seed: int) -> Any:
    return scramble(np.arange(count), key_of("sides", seed))


def _quotas(sizes: Ints, total: int, seed: int) -> Ints:
    """Divide `total` in proportion. What is left over goes to the largest remainders."""
    exact, count = sizes.astype(object) * total, int(sizes.sum())
    whole, rest = (exact // count).astype(np.int64), (exact % count).astype(np.int64)
    whole[np.lexsort((_random(len(sizes), seed), -rest))[: total - int(whole.sum())]] += 1
    return whole


def _main_strata(strata: Ints, groups: Ints) -> Ints:
    """Return for each group the value that most of its rows have."""
    width = int(strata.max()) + 1
    pairs, counts = np.unique(groups * width + strata, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // width))]
    return pairs[np.diff(pairs // width, prepend=-1) > 0] % width


def test_rows(size: int, strata: Ints, groups: Ints | None, seed: int) -> Mask:
    if groups is None:
        sizes, order = np.bincount(strata), np.lexsort((_random(len(strata), seed), strata))
        test = np.empty(len(strata), bool)
        test[order] = np.arange(len(strata)) < np.repeat(
            np.cumsum(sizes) - sizes + _quotas(sizes, size, seed), sizes
        )
        return test
    sizes, order = np.bincount(groups), np.argsort(_random(int(groups.max()) + 1, seed))
    by_stratum = [order[places] for places in grouped(_main_strata(strata, groups)[order]).values()]
    quotas = _quotas(np.array([sizes[own].sum() for own in by_stratum]), size, seed)
    test, room = np.zeros(len(sizes), bool), 0
    for own, quota in zip(by_stratum, quotas.tolist(), strict=True):
        room += quota  # What one value misses its share by, the next makes up for.
        sure = int(np.searchsorted(np.cumsum(sizes[own]), room, "right"))
        test[own[:sure]], room = True, room - int(sizes[own[:sure]].sum())
        for number in own[sure : sure + _TRIED].tolist():
            if sizes[number] < 2 * room:
                test[number], room = True, room - int(sizes[number])
    if test.all() or not test.any():
        test[order[np.argmin(sizes[order])]] ^= True
    return test[groups]


def fold_of_each(count: int, strata: Ints, groups: Ints | None, seed: int) -> Ints:
    if groups is None:
        folds = np.empty(len(strata), np.int64)
        folds[np.lexsort((_random(len(strata), seed), strata))] = np.arange(len(strata)) % count
        return folds
    sizes, main = np.bincount(groups), _main_strata(strata, groups)
    folds, totals = np.empty(len(sizes), np.int64), [0] * count
    order = np.lexsort((_random(len(sizes), seed), -sizes))
    for own in (order[places] for places in grouped(main[order]).values()):
        loads = [0] * count
        for number, size in zip(own.tolist(), sizes[own].tolist(), strict=True):  # The largest come first.
            folds[number] = fold = min(zip(loads, totals, range(count), strict=True))[2]
            loads[fold] += size
            totals[fold] += size
    return folds[groups]
