"""Batches that were planned ahead, and dealing them to ranks.

Checkpoints rely on these exact orders: nothing here may ever change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from atdata._ints import Ints, ranges
from atdata._orders.checkpoint import Method
from atdata._orders.schedule import share_start


@dataclass(frozen=True)
class Batches:
    positions: NDArray[np.uint32]
    """Of their samples in the dataset, batch after batch."""
    ends: Ints
    pools: Ints
    """Where in `positions` each pool ends. A pool's batches are best read together."""


class Planner(Protocol):
    """Plans the batches of one dataset, where a plain `batch_size` doesn't decide them."""

    def batches(
        self, method: Method, key: int, window: int | None, earlier: Sequence[tuple[float, int]]
    ) -> Batches:
        """`earlier` are the budgets that this epoch had before, each with the position where it ended."""

    def depends_on(self, position: int) -> slice:
        """Return the rows that shape the batches up to a position."""

    def identity(self, position: int) -> str:
        """Return what stands for all that shapes those batches, beside the data and the order."""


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
