"""The windowed shuffle of tables, whose blocks are their groups of rows.

A group is fetched whole. So the groups are shuffled and laid end to end, and only those at the end of a
rank's share are fetched twice. Checkpoints rely on these exact numbers: nothing here may ever change.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from atdata._ints import Ints, grouped
from atdata._orders.permutation import key_of, permute
from atdata._orders.rows import Rows
from atdata._orders.windows import Windows


@dataclass(frozen=True)
class GroupWindows(Windows):
    borders: Ints = field(kw_only=True, compare=False)
    """The position at which each group starts, and then the count. No group is empty."""

    @cached_property
    def _shuffled(self) -> tuple[Ints, Ints]:
        """The groups in their new order, and where each then starts."""
        count = len(self.borders) - 1
        groups = permute(np.arange(count), count, self.key)
        return groups, np.concatenate([[0], np.cumsum(np.diff(self.borders)[groups])])

    def _unblock(self, places: Ints) -> Ints:
        groups, starts = self._shuffled
        turns = np.searchsorted(starts, places, "right") - 1
        inside = places - starts[turns]
        # A window or a share may end inside a large group, and should not always get its first rows.
        large = np.flatnonzero(starts[turns + 1] - starts[turns] > self.block)
        for turn, among in grouped(turns[large]).items():
            here, length = large[among], int(starts[turn + 1] - starts[turn])
            inside[here] = permute(inside[here], length, key_of(self.key, "group", int(groups[turn])))
        return self.borders[groups[turns]] + inside


def borders_in(rows: Rows, firsts: Ints, borders: Ints) -> Ints:
    """Return where groups start in an ascending view.

    `firsts` are where each shard starts, and `borders` where each group does, if all rows were taken.
    """
    count = rows.count()
    low, high = np.zeros(len(borders), np.int64), np.full(len(borders), count)
    while len(unsettled := np.flatnonzero(low < high)):
        middle = (low[unsettled] + high[unsettled]) // 2
        shards, numbers = rows.resolve(middle)
        before = firsts[shards] + numbers < borders[unsettled]
        low[unsettled[before]], high[unsettled[~before]] = middle[before] + 1, middle[~before]
    return np.unique(np.concatenate([[0], low, [count]]))
