"""Which positions of a dataset one rank takes in an epoch, and in what order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from atdata._ints import Ints
from atdata._orders.checkpoint import Method
from atdata._orders.permutation import permute
from atdata._orders.schedule import Schedule, Span, Stage, spans, within
from atdata._orders.windows import Windows

MOST_AT_ONCE, _FEW = 1 << 15, 256


@dataclass(frozen=True)
class Order:
    method: Method
    key: int
    """Stands for the seed and the epoch."""
    window: int | None
    stages: list[Stage]
    """What has been taken so far. The last is of the present number of ranks."""
    schedule: Schedule | None
    """None for a single rank, which needs no count."""
    by_steps: bool = False
    """Whether each global batch is the next stretch of one sequence. Else each rank has a part of its own."""
    routed: bool = False
    """Whether that sequence is a view, which needs no more shuffling."""
    virtual_ranks: int = 1
    """A global batch has the rows of one of them after another, so that a rank keeps to the same ones."""
    origin: int = 0
    """The rows of earlier epochs, by which the virtual ranks' turns have moved on."""

    @property
    def start(self) -> int:
        return sum(taken for _, taken in self.stages)

    def positions(self, count: int) -> Iterator[Ints]:
        """Yield those of an order without windows of its own: few at first, so that a glance stays cheap."""
        if not self.by_steps:
            yield from (np.arange(*span) for span in _growing(self.spans(count)))
            return
        start = self.start
        schedule = self.schedule or Schedule(count - start, 1, 0, 1, False, True)
        for run in _growing([(0, schedule.mine)], MOST_AT_ONCE if self.window else _FEW):
            own = schedule.positions(*run)
            starts, totals = schedule.steps_around(own) if self.virtual_ranks > 1 else (0, 0)
            yield self.at(own + start, starts + start, totals, count)

    def at(self, taken: Ints, starts: Ints | int, totals: Ints | int, count: int) -> Ints:
        """Return the positions that come as numbers `taken`, in steps with these starts and sizes."""
        if self.method == "exact" and not self.routed:
            return permute(taken, count, self.key)
        if (ranks := self.virtual_ranks) == 1:
            return taken
        # In a step, the first `longer` turns come round once more. Virtual rank 0 has the turn `first`.
        (rounds, longer), first = np.divmod(totals, ranks), -(starts + self.origin) % ranks
        places = (taken - starts + first * rounds + np.minimum(first, longer)) % totals
        later = places >= longer * (rounds + 1)
        turns, inside = np.divmod(places - longer * later, np.where(later, np.maximum(rounds, 1), rounds + 1))
        return starts + turns + inside * ranks

    def windows(self, count: int, sample_size: int) -> Windows:
        """Return what makes positions of `spans`, for the methods `blocks` and `windows`."""
        assert self.window is not None
        return Windows(count, sample_size, self.window, self.stages[0][0], self.key, self.method == "blocks")

    def spans(self, count: int) -> list[Span]:
        left = spans(count, self.stages, self.schedule.rank if self.schedule else 0)
        return list(within(left, [(0, self.schedule.mine)])) if self.schedule else left


def _growing(wanted: Iterable[Span], size: int = _FEW) -> Iterator[Span]:
    for start, stop in wanted:
        while start < stop:
            yield start, min(start + size, stop)
            start, size = start + size, min(4 * size, MOST_AT_ONCE)
