"""How an epoch's samples are dealt to ranks, step by step.

Each step takes a full global batch, but leaves one sample a rank for every later step. So all ranks
take the same number of steps and nothing is dropped, unless there are fewer samples than that needs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat

import numpy as np

from atdata._ints import Ints

Span = tuple[int, int]
Stage = tuple[int, int]
"""A number of ranks, and the samples that they took together before that number changed."""


def share(total: int, ranks: int, rank: int) -> int:
    return total // ranks + (rank < total % ranks)


def share_start(total: int, ranks: int, rank: int) -> int:
    return rank * (total // ranks) + min(rank, total % ranks)


@dataclass(frozen=True)
class Schedule:
    remaining: int
    batch_size: int
    rank: int
    ranks: int
    drop_last: bool
    equal_steps: bool
    virtual_ranks: int | None = None
    """The steps are those of that many ranks, if they can share a global batch evenly."""

    @property
    def width(self) -> int:
        return self.batch_size * self.ranks

    @cached_property
    def _shape(self) -> tuple[int, list[int]]:
        """The number of full steps, and the global sizes of the up to two steps after them."""
        full, rest = divmod(self.remaining, self.width)
        if not rest or self.drop_last:
            return full, []
        if rest >= self.least or not self.equal_steps:
            return full, [rest]
        if full and self.width > self.least:
            return full - 1, [self.width - self.least + rest, self.least]
        return full, []

    @property
    def least(self) -> int:
        """The ranks that each step must have a sample for."""
        virtual = self.virtual_ranks
        return virtual if virtual and self.width % virtual == 0 else self.ranks

    def after(self, steps: int) -> tuple[int, int]:
        """Return how many of its first `steps` there are, and the samples that all ranks take in them."""
        full, last = self._shape
        some = last[: max(steps - full, 0)]
        return min(steps, full) + len(some), min(steps, full) * self.width + sum(some)

    def runs(self, taken: int) -> list[tuple[int, int]]:
        """Return the width and the samples of the runs of steps that take so many. Each may end short."""
        full, last = self._shape
        first = min(taken, full * self.width + sum(last[:1]))
        return [(self.width, first), (self.width, taken - first)]

    def steps_around(self, positions: Ints) -> tuple[Ints, Ints]:
        """Return where the step of each position starts, and its samples."""
        full, last = self._shape
        starts, at = positions - positions % self.width, full * self.width
        totals = np.full(len(positions), self.width)
        for total in last:
            starts[positions >= at], totals[positions >= at] = at, total
            at += total
        return starts, totals

    @property
    def taken(self) -> int:
        """Samples that all ranks get together."""
        full, last = self._shape
        return full * self.width + sum(last)

    @property
    def steps(self) -> int:
        """Steps that this rank takes."""
        full, last = self._shape
        return full + sum(total > self.rank for total in last)

    @property
    def mine(self) -> int:
        return share(self.taken, self.ranks, self.rank)

    def shares(self) -> Iterator[tuple[int, int, int]]:
        """Yield for each step the samples of all ranks, where this rank's start, and their number."""
        for total in self._totals():
            yield total, share_start(total, self.ranks, self.rank), share(total, self.ranks, self.rank)

    def _totals(self) -> Iterator[int]:
        full, last = self._shape
        return chain(repeat(self.width, full), last)

    def positions(self, start: int, stop: int) -> Ints:
        """Where this rank's samples `start` to `stop` lie, if each global batch is consecutive."""
        (full, last), size = self._shape, self.batch_size
        numbers = np.arange(start, min(stop, full * size))
        parts = [numbers + (numbers // size * (self.ranks - 1) + self.rank) * size]
        at, number = full * size * self.ranks, full * size
        for total in last:
            own = (
                at
                + share_start(total, self.ranks, self.rank)
                + np.arange(share(total, self.ranks, self.rank))
            )
            parts.append(own[max(start - number, 0) : max(stop - number, 0)])
            at, number = at + total, number + len(own)
        return np.concatenate(parts)


def spans(count: int, stages: Sequence[Stage], rank: int) -> list[Span]:
    """Return what is left to a rank, if each has one consecutive part of what earlier stages left."""
    left: list[Span] = [(0, count)]
    for number, (ranks, taken) in enumerate(stages, 1):
        total = sum(stop - start for start, stop in left)
        wanted = [
            (share_start(total, ranks, r) + share(taken, ranks, r), share_start(total, ranks, r + 1))
            for r in ([rank] if number == len(stages) else range(ranks))
        ]
        left = list(within(left, wanted))
    return left


def within(outer: Sequence[Span], wanted: Sequence[Span]) -> Iterator[Span]:
    """Translate ascending spans of the concatenation of `outer`."""
    number = passed = 0
    for start, stop in wanted:
        while start < stop:
            first, last = outer[number]
            if start >= passed + last - first:
                number, passed = number + 1, passed + last - first
                continue
            end = min(stop, passed + last - first)
            yield first + start - passed, first + end - passed
            start = end
