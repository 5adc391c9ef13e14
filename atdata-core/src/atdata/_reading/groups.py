"""Fitting the windowed shuffle to the groups of rows that tables are stored in."""

from __future__ import annotations

from dataclasses import fields

import numpy as np

from atdata._orders.groups import GroupWindows, borders_in
from atdata._orders.windows import Windows
from atdata._reading.plan import Plan
from atdata._shards.format_shard import FormatShard


def by_groups(plan: Plan, windows: Windows) -> Windows:
    """Return windows whose blocks are the plan's groups, if it has any and takes their rows in order."""
    grouped = any(isinstance(shard, FormatShard) for shard in plan.shards)
    if not (grouped and windows.shuffle_blocks and windows.count and plan.rows.ascending):
        return windows
    firsts = np.cumsum([0, *(shard.count() for shard in plan.shards)])
    starts = [
        first
        + (shard.borders if isinstance(shard, FormatShard) else np.arange(0, shard.count(), windows.block))
        for first, shard in zip(firsts[:-1], plan.shards, strict=True)
    ]
    same = {field.name: getattr(windows, field.name) for field in fields(windows)}
    return GroupWindows(**same, borders=borders_in(plan.rows, firsts, np.unique(np.concatenate(starts))))
