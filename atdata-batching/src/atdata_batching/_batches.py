"""Cutting pools of samples into batches that are alike in size or group.

Checkpoints rely on these exact orders: nothing here may ever change.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.kit.orders import Batches, key_of, permute
from atdata.kit.shards import Ints, ranges

POOL = 1 << 14
"""Samples that are sorted together, where no window says otherwise."""


def by_budget(
    pools: Iterable[Ints],
    sizes: NDArray[Any],
    groups: NDArray[Any] | None,
    budgets: Sequence[tuple[float, int]],
    key: int | None,
) -> Batches:
    """Sort each pool by size, and cut it into batches. With a `key` they are shuffled within their pool.

    Each budget holds up to its position. What is then left of a pool is cut anew.
    """
    positions, ends, pool_ends, done = np.empty(len(sizes), np.uint32), [np.empty(0, np.int64)], [], 0
    for pool in pools:
        while len(pool):
            most, until = next(budget for budget in budgets if budget[1] > done)
            shuffle = None if key is None else key_of(key, "batches", done)
            arranged, lengths = _by_size(sizes[pool], None if groups is None else groups[pool], most, shuffle)
            count, cuts = min(until - done, len(pool)), np.cumsum(lengths)
            positions[done : done + count] = pool[arranged[:count]]
            ends.append(done + np.append(cuts[cuts < count], count))
            pool, done = pool[np.sort(arranged[count:])], done + count
        pool_ends.append(done)
    return Batches(positions, np.concatenate(ends), np.array(pool_ends, np.int64))


def _by_size(
    sizes: NDArray[Any], groups: NDArray[Any] | None, most: float, key: int | None
) -> tuple[Ints, Ints]:
    order = np.argsort(-sizes, kind="stable") if groups is None else np.lexsort((-sizes, groups))
    starts, ranked = [], sizes[order]
    for start, stop in pairwise([0, len(sizes)] if groups is None else _runs(groups[order]).tolist()):
        while start < stop:
            starts.append(start)
            start += max(int(most // largest), 1) if (largest := ranked.item(start)) else stop
    if key is None:
        turns = np.argsort(np.argsort(np.minimum.reduceat(order, starts)))
    else:
        turns = permute(np.arange(len(starts)), len(starts), key)
    return _arranged(order, np.array(starts), turns)


def by_group(pools: Iterable[Ints], groups: NDArray[Any], size: int, drop_short: bool) -> Batches:
    """Give each group's samples in batches of `size`. A batch comes where its first sample did."""
    parts = [pool.astype(np.uint32) for pool in pools]
    if not parts:
        return Batches(np.empty(0, np.uint32), np.empty(0, np.int64), np.empty(0, np.int64))
    base = np.concatenate(parts)
    order = np.argsort(groups[base], kind="stable")
    runs = _runs(groups[base[order]])
    counts = -(-np.diff(runs) // size)
    starts = np.repeat(runs[:-1], counts) + size * ranges(np.zeros_like(counts), counts)
    arranged, lengths = _arranged(order, starts, np.argsort(np.argsort(order[starts])))
    kept = lengths == size if drop_short else lengths > 0
    ends, firsts = np.cumsum(lengths[kept]), np.sort(order[starts])[kept]
    before = np.searchsorted(firsts, np.cumsum([len(part) for part in parts]))
    return Batches(base[arranged[np.repeat(kept, lengths)]], ends, np.concatenate([[0], ends])[before])


def _runs(values: NDArray[Any]) -> Ints:
    return np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]])


def _arranged(order: Ints, starts: Ints, turns: Ints) -> tuple[Ints, Ints]:
    """Batches begin at `starts` of `order`. Return their members in turn, and their lengths."""
    turn_of = np.empty(len(order), np.min_scalar_type(len(turns)))
    turn_of[order] = np.repeat(turns, np.diff(starts, append=len(order)))
    return np.argsort(turn_of, kind="stable"), np.bincount(turn_of)
