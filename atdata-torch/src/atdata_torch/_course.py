"""Where a Trainer's updates fall among the epochs."""

from __future__ import annotations

import math
from bisect import bisect_right
from typing import Any

from atdata.torch import DataLoader


class Course:
    """Under a `Budget` or `group_by` each epoch has its own length, which only planning it tells."""

    def __init__(self, loader: DataLoader[Any], accumulation: int) -> None:
        """`loader` is moved from epoch to epoch, so it must be one that nobody reads."""
        self._loader, self._accumulation = loader, accumulation
        self._steps: list[int] = []
        self._starts = [0]

    def _plan_next(self) -> None:
        self._loader.set_epoch(len(self._steps))
        self._steps.append(len(self._loader))
        self._starts.append(self._starts[-1] + max(math.ceil(self._steps[-1] / self._accumulation), 1))

    def steps(self, epoch: int) -> int:
        while len(self._steps) <= epoch:
            self._plan_next()
        return self._steps[epoch]

    def updates(self, epochs: float) -> int:
        """Return the updates in the first epochs, of which the last may be a fraction."""
        whole, begun = math.floor(epochs), math.ceil(epochs)
        while len(self._steps) < begun:
            self._plan_next()
        start = self._starts[whole]
        return start + math.ceil((epochs - whole) * (self._starts[begun] - start))

    def place(self, updates: int) -> tuple[int, int]:
        """Return the epochs that these updates complete, and the steps that they take of the next."""
        while self._starts[-1] < updates:
            self._plan_next()
        epoch = bisect_right(self._starts, updates) - 1
        return epoch, (updates - self._starts[epoch]) * self._accumulation
