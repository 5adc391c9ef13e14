"""Batches of samples that are alike in size or group, and dealing such batches to ranks.

Checkpoints rely on these exact orders: nothing here may ever change.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata._ints import Ints, ranges
from atdata._orders.permutation import key_of, permute
from atdata._orders.schedule import share_start

POOL = 1 << 14
"""Samples that are sorted together, where no window says otherwise."""


@dataclass(frozen=True)
class Batches:
    positions: NDArray[np.uint32]
    """Of their samples in the dataset, batch after batch."""
    ends: Ints
    pools: Ints
    """Where in `positions` each pool ends. A pool's batches are best read together."""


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


@dataclass(frozen=True)
class Deal:
    """What is left of some batches, one to each rank at each step. It stands in for a `Schedule`."""

    batches: Batches
    start: int
    rank: int
    ranks: int
    drop_last: bool
    equal_steps: bool

    @cached_property
    def _cuts(self) -> Ints:
        """Where the ranks would run out unevenly, the last batches are cut into more."""
        ends = self.batches.ends
        cuts = np.concatenate([[self.start], ends[np.searchsorted(ends, self.start, "right") :]])
        count = len(cuts) - 1
        missing = -count % self.ranks
        if not missing or not (self.equal_steps or self.drop_last):
            return cuts
        if self.drop_last or self.remaining < count + missing:
            return cuts[: count - count % self.ranks + 1]
        more: list[int] = []
        while missing:
            first, size = cuts[count - 1], int(cuts[count] - cuts[count - 1])
            parts = min(size, missing + 1)
            more += [first + share_start(size, parts, part) for part in range(1, parts)]
            count, missing = count - 1, missing - parts + 1
        return np.sort(np.concatenate([cuts, more]))

    @property
    def remaining(self) -> int:
        return len(self.batches.positions) - self.start

    @property
    def taken(self) -> int:
        return int(self._cuts[-1]) - self.start

    @property
    def steps(self) -> int:
        return len(range(self.rank, len(self._cuts) - 1, self.ranks))

    @property
    def width(self) -> int:
        """Batches in a step."""
        return self.ranks

    @property
    def least(self) -> int:
        return self.ranks

    def step_ends(self, stop: int) -> Ints:
        """Return the position after each step, up to `stop`."""
        ends = self._cuts[self.ranks :: self.ranks]
        return np.append(ends[ends < stop], stop) if stop > self.start else ends[:0]

    def after(self, steps: int) -> tuple[int, int]:
        ends = self.step_ends(self.start + self.taken)[:steps]
        return len(ends), int(ends[-1]) - self.start if len(ends) else 0

    def runs(self, taken: int) -> list[tuple[int, int]]:
        return [(self.ranks, taken)]

    def shares(self) -> Iterator[tuple[int, int, int]]:
        cuts = self._cuts
        for first in range(0, len(cuts) - 1, self.ranks):
            step = cuts[first : first + self.ranks + 1].tolist()
            start, stop = step[self.rank : self.rank + 2] if self.rank + 1 < len(step) else (step[0], step[0])
            yield step[-1] - step[0], start - step[0], stop - start

    def positions(self) -> Iterator[Ints]:
        """Yield this rank's, a pool at a time."""
        starts, stops = self._cuts[:-1][self.rank :: self.ranks], self._cuts[1:][self.rank :: self.ranks]
        for a, b in pairwise([0, *np.searchsorted(starts, self.batches.pools).tolist()]):
            if a < b:
                yield self.batches.positions[ranges(starts[a:b], stops[a:b] - starts[a:b])].astype(np.int64)
