"""Fitting the windowed shuffle to the groups of rows that tables are stored in."""

from __future__ import annotations

from dataclasses import fields

import numpy as np

from atdata._orders.groups import GroupWindows, borders_in
from atdata._orders.windows import Windows
from atdata._reading.plan import Plan


def by_groups(plan: Plan, windows: Windows) -> Windows:
    """Return windows whose blocks are the plan's groups, if it has any and takes their rows in order."""
    grouped = any(shard.borders is not None for shard in plan.shards)
    if not (grouped and windows.shuffle_blocks and windows.count and plan.rows.ascending):
        return windows
    firsts = np.cumsum([0, *(shard.count() for shard in plan.shards)])
    starts = [
        first + (np.arange(0, shard.count(), windows.block) if shard.borders is None else shard.borders)
        for first, shard in zip(firsts[:-1], plan.shards, strict=True)
    ]
    same = {field.name: getattr(windows, field.name) for field in fields(windows)}
    return GroupWindows(**same, borders=borders_in(plan.rows, firsts, np.unique(np.concatenate(starts))))
