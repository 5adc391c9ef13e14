"""`join`, and the plans that it is made of."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from atdata import Dataset
from atdata.kit import plan_of
from atdata.kit.hooks import plugin_module
from atdata.kit.reading import combined, listed, views
from atdata_join._joined import joined

__all__ = ["join", "joined"]


def join(datasets: Iterable[Dataset[Any]], on: str = "row") -> Dataset[Any]:
    """Return a view of the rows of the first of `datasets`, with the fields of their matches in the others.

    Rows match by their number, or by `on`: "__key__", or a field that all have. Nothing is copied, and
    reading some fields touches only the datasets that hold them.

    >>> atdata.join([ds, ds.map(lambda row: {"twice": 2 * row.number})])[4]
    Row(number=4, text='text 4', twice=8)
    """
    parts = listed("join", datasets)
    if on in ("row", None):
        return combined(parts, joined([views.settled(plan_of(part)) for part in parts]), "join")
    matched = plugin_module("query", "join(on=...)").matched(parts, on)
    return combined(parts, joined(matched, paired=True), f"join(on={on!r})")
