"""Planning the epochs whose batches go by a `Budget` or by `group_by`."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.kit import Plan
from atdata.kit.orders import Batches, Method, Mixture, Route, Windows, permute
from atdata.kit.reading import AUTO_WINDOW, Sizing, views
from atdata.kit.shards import Ints
from atdata_batching import _measures
from atdata_batching._batches import POOL, by_budget, by_group

_SMALLEST_POOL = 256
_ROUTE_POOL = 1 << 12
"""The weights of a mixture hold from pool to pool, so its pools are small."""


class Planner:
    """Reads the sizes and groups once, and remembers the last epoch that it planned."""

    def __init__(
        self, plan: Plan, sizing: Sizing, strict: bool, route: Route | None, cuts: list[int]
    ) -> None:
        """With a `route`, positions are those of that order, and a pool also ends at each of `cuts`."""
        _measures.check_measurable(plan, "Budget" if sizing.budget else "group_by")
        self._facts, self._mixture = (sizing, strict, route, cuts), isinstance(plan.rows, Mixture)
        self._plan, self._sizing, self._strict = replace(plan, rows=route) if route else plan, sizing, strict
        count = plan.rows.count()
        within = (cut for cut in cuts if 0 < cut < count)
        self._borders = sorted({0, *range(0, count, _ROUTE_POOL), *within, count}) if route else []
        self._last: tuple[Any, Batches] | None = None
        self._digest: tuple[Any, str] | None = None

    @cached_property
    def _sizes(self) -> NDArray[Any] | None:
        plan, budget = self._plan, self._sizing.budget
        if budget is None:
            return None
        first, *others = (
            _measures.sizes(plan, name, strict=self._strict, first_axis=self._sizing.first_axis)
            for name in budget.fields
        )
        sizes = sum(others, first.astype(np.result_type(first, np.int64))) if others else first
        if len(over := np.flatnonzero(sizes > budget.most)):
            raise ArgumentError(
                f"{views.sample_at(plan, over[0])}: its {budget.field!r} has the size {sizes[over[0]]:,}, "
                f"which is over the budget of {budget.most:,} ({len(over):,} of the samples are, with any "
                "padding to a multiple). Raise the budget, or leave them out with an eager filter."
            )
        return sizes

    @cached_property
    def _groups(self) -> NDArray[Any] | None:
        plan, name = self._plan, self._sizing.group_by
        return _measures.groups(plan, name, strict=self._strict) if name else None

    def depends_on(self, position: int) -> slice:
        """Return the rows that shape the batches up to a position. Of a mixture, its last pool's do."""
        if not (self._mixture and self._sizing.budget):
            return slice(0, 0 if self._mixture and not position else self._plan.rows.count())
        pool = min(bisect_left(self._borders, position), len(self._borders) - 1)
        return slice(self._borders[max(pool - 1, 0)], self._borders[pool])

    def identity(self, position: int) -> str:
        """Stands for all that shapes the batches, beside the data and the order."""
        rows = self.depends_on(position)
        if self._digest is None or self._digest[0] != rows:
            digest = xxhash.xxh3_64()
            for column in (own[rows] for own in (self._sizes, self._groups) if own is not None):
                for start in range(0, len(column), POOL):
                    digest.update(column[start : start + POOL].astype("<f8").tobytes())
            self._digest = rows, digest.hexdigest()
        return f"{self._sizing} #{self._digest[1]}"

    def batches(
        self, method: Method, key: int, window: int | None, earlier: Sequence[tuple[float, int]]
    ) -> Batches:
        """`earlier` are the budgets that this epoch had before, each with the position where it ended."""
        if self._last is None or self._last[0] != (method, key, window, earlier):
            self._last = None
            sizing, pools = self._sizing, self._pools(method, key, window)
            if sizing.budget and self._sizes is not None:
                budgets = [*earlier, (sizing.budget.most, len(self._sizes))]
                shuffle = None if method == "ordered" else key
                found = by_budget(pools, self._sizes, self._groups, budgets, shuffle)
            else:
                assert self._groups is not None
                found = by_group(pools, self._groups, sizing.size, sizing.drop_last)
            self._last = (method, key, window, earlier), found
        return self._last[1]

    def _pools(self, method: Method, key: int, window: int | None) -> Iterator[Ints]:
        """Cut the order that one rank would have without batches."""
        count, size = self._plan.rows.count(), self._plan.sample_size
        if self._borders:
            yield from (np.arange(*span) for span in pairwise(self._borders))
        elif window is not None:
            yield from Windows(count, size, window, 1, key, method == "blocks").positions([(0, count)])
        else:
            pool = POOL if method == "exact" else min(max(AUTO_WINDOW // size, _SMALLEST_POOL), POOL)
            for start in range(0, count, pool):
                positions = np.arange(start, min(start + pool, count))
                yield permute(positions, count, key) if method == "exact" else positions


def planner_for(plan: Plan, sizing: Sizing, strict: bool, route: Route | None, cuts: list[int]) -> Planner:
    known = plan.memo.get("planner")
    if known is None or known._facts != (sizing, strict, route, cuts):
        known = plan.memo["planner"] = Planner(plan, sizing, strict, route, cuts)
    return known
