"""The form that release 1.0 gave to a tall pile of views, by which its checkpoints know their data.

It named a shard as often as the views did, and replaced every 32 levels by a table of row numbers.
"""

from __future__ import annotations

import weakref
from copy import copy

import numpy as np

from atdata._nesting import nesting, walk
from atdata._orders.filtered import Filtered
from atdata._orders.folding import DEEPEST
from atdata._orders.program import Program
from atdata._orders.rows import Chain, Pick, Rows, Whole
from atdata._shards.counts import ShardCounts
from atdata._shards.part import Part

View = tuple[Rows, tuple[Part, ...]]
_MOST_MENTIONS = 1 << 22
"""Release 1.0 ran out of memory soon after."""
_origins: weakref.WeakKeyDictionary[Rows, tuple[View, int]] = weakref.WeakKeyDictionary()
"""What a fold was made of, if it or one below dropped mentions of shards; and how many they dropped."""


def note_fold(fold: Rows, rows: Rows, shards: tuple[Part, ...]) -> None:
    dropped = len(shards) - fold.width + _dropped(rows)
    if dropped:
        _origins[fold] = (rows, shards) if dropped < _MOST_MENTIONS else (fold.below[0], ()), dropped


def _dropped(rows: Rows) -> int:
    totals: dict[int, int] = {}
    for view in walk(rows, lambda view: view.below):
        own = _origins[view][1] if view in _origins else sum(totals[id(below)] for below in view.below)
        totals[id(view)] = own
    return totals[id(rows)]


def unfolded(rows: Rows, shards: tuple[Part, ...]) -> View:
    return (rows, shards) if _dropped(rows) >= _MOST_MENTIONS else _unfolded(rows, shards, {})


@nesting
def _unfolded(rows: Rows, shards: tuple[Part, ...], done: dict[Rows, View]) -> View:
    if rows in _origins:
        if rows not in done:
            done[rows] = _shallow(*_unfolded(*_origins[rows][0], done))
        return done[rows]
    if isinstance(rows, Chain):
        parts = []
        for part in rows.parts:
            parts.append(_shallow(*_unfolded(part, shards[: part.width], done)))
            shards = shards[part.width :]
        return Chain([part for part, _ in parts]), tuple(shard for _, own in parts for shard in own)
    if not isinstance(rows, Pick | Filtered):
        return rows, shards
    if isinstance(rows, Pick) and isinstance(rows.choice(), Program):
        return _table(rows, shards)
    view, below = copy(rows), _unfolded(rows.parent, shards, done)
    interleaved = isinstance(rows, Pick) and rows.op == "interleave"
    view.parent, shards = below if interleaved else _shallow(*below)
    view.below, view.width, view.depth = [view.parent], len(shards), view.parent.depth + 1
    return view, shards


def _shallow(rows: Rows, shards: tuple[Part, ...]) -> View:
    return (rows, shards) if rows.depth < DEEPEST else _table(rows, shards)


def _table(rows: Rows, shards: tuple[Part, ...]) -> View:
    numbers, places = rows.resolve(np.arange(rows.count()))
    firsts = np.cumsum([0, *(shard.count() for shard in shards)])
    return Pick(Whole(ShardCounts(shards)), "select", rows=firsts[numbers] + places), shards
