"""Finding samples by their keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from atdata._ints import Ints, ranges
from atdata._orders.choices import Without
from atdata._reading import views
from atdata._reading.plan import Plan
from atdata._reading.stored_cells import StoredCells
from atdata._samples.cells import IDENTITY, Cells
from atdata._samples.markers import KEY
from atdata._shards.field_cells import Ask
from atdata._shards.record_columns import key_cells
from atdata.errors import ArgumentError, DatasetNotFoundError

_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class KeyTable:
    """A number for each key, in ascending order. A view that drops some rows shares its parent's."""

    numbers: Ints
    order: Ints | None
    """The position of each number's row, unless the rows are in that order."""
    dropped: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    @staticmethod
    def of(plan: Plan, purpose: str) -> KeyTable:
        if "keys" not in plan.memo:
            views.check_count(plan, purpose)
            numbers = np.empty(count := plan.rows.count(), np.int64)
            stored = StoredCells(count)
            for start in range(0, count, _AT_ONCE):
                stored.forget_unused()
                found = stored.at(
                    plan, np.arange(start, min(start + _AT_ONCE, count)), Ask(KEY, (), IDENTITY)
                )
                assert found is not None
                numbers[start : start + _AT_ONCE] = _numbers(found)
            order = None if (numbers[1:] >= numbers[:-1]).all() else np.argsort(numbers, kind="stable")
            plan.memo["keys"] = KeyTable(numbers if order is None else numbers[order], order)
        return plan.memo["keys"]

    @staticmethod
    def pass_on(plan: Plan, view: Plan, dropped: Ints | None = None) -> None:
        """Spare a view a table of its own, if it has the plan's rows without those `dropped`."""
        if table := plan.memo.get("keys"):
            if dropped is not None:
                earlier = Without(len(table.numbers), table.dropped)
                table = replace(table, dropped=np.union1d(table.dropped, earlier[dropped]))
            view.memo["keys"] = table

    def find(self, keys: Sequence[str]) -> tuple[Ints, Ints]:
        """For each row that has one of the keys, return the key's place among them, and the position."""
        wanted = _numbers(key_cells(keys).only(IDENTITY))
        first = self.numbers.searchsorted(wanted)
        counts = self.numbers.searchsorted(wanted, "right") - first
        which, found = np.repeat(np.arange(len(keys)), counts), ranges(first, counts)
        found = found if self.order is None else self.order[found]
        kept = ~np.isin(found, self.dropped)
        return which[kept], (found - self.dropped.searchsorted(found))[kept]


def _numbers(keys: Cells) -> Ints:
    return keys.identity()[0].view(np.int64)


def positions_of(plan: Plan, keys: Sequence[Any], history: str, purpose: str) -> Ints:
    """Return the position of each key's row. A key that is absent, or there twice, is refused."""
    if odd := [key for key in keys if not isinstance(key, str)]:
        raise ArgumentError(f"A key is a str, such as '000123', not {odd[0]!r}. For a row number, use ds[i].")
    which, positions = KeyTable.of(plan, purpose).find(keys)
    counts = np.bincount(which, minlength=len(keys))
    if len(absent := np.flatnonzero(counts == 0)):
        more = f", nor {len(absent) - 1:,} more of those given" * (len(absent) > 1)
        raise DatasetNotFoundError(f"No sample of {history} has the key {keys[absent[0]]!r}{more}.")
    if len(twice := np.flatnonzero(counts > 1)):
        first, second = (
            f"row {at:,} is {views.sample_at(plan, at)}" for at in positions[which == twice[0]][:2]
        )
        raise ArgumentError(
            f"The key {keys[twice[0]]!r} is there twice: {first}, and {second}. Take a part of the dataset "
            "first, or use a row number."
        )
    return positions


def sample_with(plan: Plan, key: str, history: str) -> Any:
    if "settled" not in plan.memo:
        plan.memo["settled"] = views.settled(plan)
    plan = plan.memo["settled"]
    return views.samples_at(plan, positions_of(plan, [key], history, "by_key"))[0]
