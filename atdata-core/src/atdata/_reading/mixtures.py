"""What an epoch asks of a mixture. The plugin behind `mix` says which rows it has."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from atdata._ints import Ints
from atdata._orders.checkpoint import Checkpoint, Drawn
from atdata._orders.rows import Chain, Rows
from atdata._reading.options import Shuffle
from atdata._reading.plan import Plan


class Mixture(Rows):
    """The first rows of an endless draw from several sources. Each epoch goes on where the last one ended.

    A shuffle stays within each source, and a state depends only on the rows that were drawn.
    """

    ascending, repeats = False, True
    chain: Chain
    """Its sources."""
    starts: Sequence[int]
    """The rows from which each set of weights holds."""

    @abstractmethod
    def shuffled(self, seed: int) -> Mixture:
        """Return the same course, with each source in the order of an exact shuffle."""

    @abstractmethod
    def order(self, plan: Plan, shuffle: Shuffle | None, epoch: int, ranks: int) -> Callable[[Ints], Ints]:
        """Return what finds positions of an epoch in `chain`, for that many virtual ranks."""

    @abstractmethod
    def totals(self, ranks: int, stop: int, more: Ints) -> dict[Any, int]:
        """Return each source's number of rows, among those before `stop` and those at `more`."""

    @abstractmethod
    def drawn_from(self, plan: Plan, reach: int) -> tuple[str, Drawn]:
        """Return what stands for the sources, and for all else, on which the first `reach` rows depend."""

    @abstractmethod
    def check_state(self, plan: Plan, saved: Checkpoint, then: Drawn) -> str:
        """Refuse a state that has drawn other rows. Return what stands for their sources now."""
