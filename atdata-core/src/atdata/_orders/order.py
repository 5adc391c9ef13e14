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

MOST_AT_ONCE = 1 << 15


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

    @property
    def start(self) -> int:
        return sum(taken for _, taken in self.stages)

    def positions(self, count: int) -> Iterator[Ints]:
        """Yield those of the methods `ordered` and `exact`: few at first, so that a glance stays cheap."""
        if self.method == "ordered":
            return (np.arange(*span) for span in _growing(self.spans(count)))
        start = self.start
        schedule = self.schedule or Schedule(count - start, 1, 0, 1, False, True)
        runs = _growing([(0, schedule.mine)])
        return (permute(schedule.positions(*run) + start, count, self.key) for run in runs)

    def windows(self, count: int, sample_size: int) -> Windows:
        """Return what makes positions of `spans`, for the methods `blocks` and `windows`."""
        assert self.window is not None
        return Windows(count, sample_size, self.window, self.stages[0][0], self.key, self.method == "blocks")

    def spans(self, count: int) -> list[Span]:
        left = spans(count, self.stages, self.schedule.rank if self.schedule else 0)
        return list(within(left, [(0, self.schedule.mine)])) if self.schedule else left


def _growing(wanted: Iterable[Span]) -> Iterator[Span]:
    size = 256
    for start, stop in wanted:
        while start < stop:
            yield start, min(start + size, stop)
            start, size = start + size, min(4 * size, MOST_AT_ONCE)
