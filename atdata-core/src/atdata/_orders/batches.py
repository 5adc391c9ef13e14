"""Batches of samples that are alike in size or group, and dealing such batches to ranks.

Checkpoints rely on these exact orders: nothing here may ever change.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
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
    pools: Iterable[Ints], sizes: NDArray[Any], groups: NDArray[Any] | None, most: float, key: int | None
) -> Batches:
    """Sort each pool by size, and cut it into batches. With a `key` they are shuffled within their pool."""
    positions, counts, ends, done = np.empty(len(sizes), np.uint32), [np.empty(0, np.int64)], [], 0
    for pool in pools:
        own = sizes[pool]
        order = np.argsort(-own, kind="stable") if groups is None else np.lexsort((-own, groups[pool]))
        starts, ranked = [], own[order]
        for start, stop in pairwise(
            [0, len(pool)] if groups is None else _runs(groups[pool][order]).tolist()
        ):
            while start < stop:
                starts.append(start)
                start += int(most // largest) if (largest := ranked.item(start)) else stop
        if key is None:
            turns = np.argsort(np.argsort(np.minimum.reduceat(order, starts)))
        else:
            turns = permute(np.arange(len(starts)), len(starts), key_of(key, "batches", done))
        arranged, lengths = _arranged(order, np.array(starts), turns)
        positions[done : done + len(pool)] = pool[arranged]
        counts.append(lengths)
        ends.append(done := done + len(pool))
    return Batches(positions, np.cumsum(np.concatenate(counts)), np.array(ends, np.int64))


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
