"""Planning the epochs whose batches go by a `Budget` or by `group_by`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata._ints import Ints
from atdata._orders import batches
from atdata._orders.batches import POOL, Batches
from atdata._orders.checkpoint import Method
from atdata._orders.permutation import permute
from atdata._orders.windows import Windows
from atdata._reading import measures
from atdata._reading.options import AUTO_WINDOW, Sizing
from atdata._reading.plan import Plan
from atdata.errors import ArgumentError

_SMALLEST_POOL = 256


class Planner:
    """Reads the sizes and groups once, and remembers the last epoch that it planned."""

    def __init__(self, plan: Plan, sizing: Sizing, strict: bool) -> None:
        measures.check_measurable(plan, "Budget" if sizing.budget else "group_by")
        self._plan, self._sizing, self._strict = plan, sizing, strict
        self._last: tuple[Any, Batches] | None = None

    @staticmethod
    def of(plan: Plan, sizing: Sizing, strict: bool) -> Planner:
        known = plan.memo.get("planner")
        if known is None or (known._sizing, known._strict) != (sizing, strict):
            known = plan.memo["planner"] = Planner(plan, sizing, strict)
        return known

    @cached_property
    def _sizes(self) -> NDArray[Any] | None:
        plan, budget = self._plan, self._sizing.budget
        if budget is None:
            return None
        sizes = measures.sizes(plan, budget.field, strict=self._strict)
        if len(over := np.flatnonzero(sizes > budget.most)):
            raise ArgumentError(
                f"{measures.sample_at(plan, over[0])}: its {budget.field!r} has the size {sizes[over[0]]:,}, "
                f"which is over the budget of {budget.most:,} ({len(over):,} of the samples are). Raise the "
                "budget, or leave them out with an eager filter."
            )
        return sizes

    @cached_property
    def _groups(self) -> NDArray[Any] | None:
        plan, name = self._plan, self._sizing.group_by
        return measures.groups(plan, name, strict=self._strict) if name else None

    @cached_property
    def identity(self) -> str:
        """Stands for all that shapes the batches, beside the data and the order."""
        digest = xxhash.xxh3_64()
        for column in (self._sizes, self._groups):
            for start in range(0, 0 if column is None else len(column), POOL):
                digest.update(column[start : start + POOL].astype("<f8").tobytes())  # type: ignore[index]
        return f"{self._sizing} #{digest.hexdigest()}"

    def batches(self, method: Method, key: int, window: int | None) -> Batches:
        if self._last is None or self._last[0] != (method, key, window):
            self._last = None
            sizing, pools = self._sizing, self._pools(method, key, window)
            if sizing.budget and self._sizes is not None:
                shuffle = None if method == "ordered" else key
                found = batches.by_budget(pools, self._sizes, self._groups, sizing.budget.most, shuffle)
            else:
                assert self._groups is not None
                found = batches.by_group(pools, self._groups, sizing.size, sizing.drop_last)
            self._last = (method, key, window), found
        return self._last[1]

    def _pools(self, method: Method, key: int, window: int | None) -> Iterator[Ints]:
        """Cut the order that one rank would have without batches."""
        count, size = self._plan.rows.count(), self._plan.sample_size
        if window is not None:
            yield from Windows(count, size, window, 1, key, method == "blocks").positions([(0, count)])
            return
        pool = POOL if method == "exact" else min(max(AUTO_WINDOW // size, _SMALLEST_POOL), POOL)
        for start in range(0, count, pool):
            positions = np.arange(start, min(start + pool, count))
            yield permute(positions, count, key) if method == "exact" else positions
