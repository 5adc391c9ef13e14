"""Fitting the windowed shuffle to the groups of rows that tables are stored in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from atdata._orders.groups import GroupWindows, borders_in
from atdata._orders.rows import Rows
from atdata._orders.windows import Windows
from atdata._shards.part import Part


def by_groups(shards: Sequence[Part], rows: Rows, windows: Windows) -> Windows:
    """Return windows whose blocks are the shards' groups, if the view takes rows of such in order."""
    grouped = any(shard.borders is not None for shard in shards)
    if not (grouped and windows.shuffle_blocks and windows.count and rows.ascending):
        return windows
    firsts = np.cumsum([0, *(shard.count() for shard in shards)])
    starts = [
        first + (np.arange(0, shard.count(), windows.block) if shard.borders is None else shard.borders)
        for first, shard in zip(firsts[:-1], shards, strict=True)
    ]
    same = {field.name: getattr(windows, field.name) for field in fields(windows)}
    return GroupWindows(**same, borders=borders_in(rows, firsts, np.unique(np.concatenate(starts))))
