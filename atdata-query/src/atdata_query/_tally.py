"""The statistics of one column, gathered a stretch of rows at a time."""

from __future__ import annotations

import datetime as dt
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from atdata.kit.columns import BOOL, FLOAT, INT, NONE, TEXT, Cells
from atdata.kit.samples import class_name
from atdata_query._statistics import Statistics

MOST_VALUES = 1000
_BINS = 20


def _numbers(own: Cells) -> list[Any]:
    """Return its ints, and its floats that are no NaN."""
    present = set() if own.kind else own.present
    found = [
        own[fact] if len(present) == 1 else own[fact][own.forms == form]
        for form, fact in ((INT, "int"), (FLOAT, "float"))
        if form in present
    ]
    return [some[~np.isnan(some)] if some.dtype.kind == "f" else some for some in found]


class Tally:
    """All rows go to `add`. The range is then known, and if `needs_bins`, they go to `add_to_bins` too."""

    def __init__(self, name: str, type: str, classes: Sequence[str] = ()) -> None:
        self.found, self._classes = Statistics(name, type), classes
        self.forms: set[int] = set()
        self.counts: Counter[Any] | None = Counter()
        self._sum, self._numbers = 0.0, 0
        self._finite: tuple[Any, Any] = (math.inf, -math.inf)
        self._bins: Any = 0

    def add(self, own: Cells) -> None:
        self.forms |= (present := own.present)
        self.found.missing += int(own.missing.sum()) + (
            int(np.isnan(own["float"]).sum()) if FLOAT in present else 0
        )
        for some in filter(len, _numbers(own)):
            self._widen(some.min().item(), some.max().item())
            self._sum, self._numbers = (
                self._sum + float(some.sum(dtype=np.float64)),
                self._numbers + len(some),
            )
            if len(finite := some[np.isfinite(some)] if some.dtype.kind == "f" else some):
                self._finite = (
                    min(self._finite[0], finite.min().item()),
                    max(self._finite[1], finite.max().item()),
                )
        if own.objects is None and not (own.exact and present <= {0, NONE, BOOL, INT, TEXT}):
            self.counts = None
        elif self.counts is not None or own.kind or own.objects is not None:
            self._count(own)

    def _widen(self, lowest: Any, highest: Any) -> None:
        found = self.found
        found.min = lowest if found.min is None else min(found.min, lowest)
        found.max = highest if found.max is None else max(found.max, highest)

    def _count(self, own: Cells) -> None:
        codes, values = own.distinct()
        if (days := [value for value in values if isinstance(value, dt.date)]) and len(
            {getattr(d, "tzinfo", 0) is None for d in days}
        ) == 1:
            self._widen(min(days), max(days))
        if self.counts is None or (
            own.objects is None and len(values) > max(MOST_VALUES, len(self._classes)) + 1
        ):
            self.counts = None
            return
        for value, rows in zip(values, np.bincount(codes).tolist(), strict=False):
            several = self._classes and isinstance(value, list | tuple | np.ndarray)
            for label in value if several else [value if isinstance(value, Hashable) else None]:
                self.counts[label.item() if isinstance(label, np.generic) else label] += rows
        self.counts.pop(None, None)
        if len(self.counts) > max(MOST_VALUES, 2 * len(self._classes)):
            self.counts = None

    @property
    def _edges(self) -> Any:
        """Whole numbers get bins of one whole width."""
        lowest, highest = self._finite
        if FLOAT in self.forms or max(-lowest, highest) >= 1 << 53:
            edges = np.linspace(lowest / 2, highest / 2, _BINS + 1) * 2
            return edges if (edges[1:] > edges[:-1]).all() else np.array([lowest, highest], float)
        width = -(-(highest - lowest + 1) // _BINS)
        return np.arange(lowest, highest + width + 1, width)

    @property
    def needs_bins(self) -> bool:
        return self._finite[0] <= self._finite[1] and self.counts is None and not self._classes

    def add_to_bins(self, own: Cells) -> None:
        for some in _numbers(own):
            self._bins = self._bins + np.histogram(some, self._edges)[0]

    def result(self) -> Statistics:
        found, classes, counts = self.found, self._classes, self.counts
        found.mean = self._sum / self._numbers if self._numbers else None
        if self._finite[0] <= self._finite[1] and not classes:
            if counts is not None:
                ints = {value: rows for value, rows in counts.items() if type(value) is int}
                self._bins = np.histogram(list(ints), self._edges, weights=list(ints.values()))[0]
            found.histogram = self._edges.tolist(), self._bins.astype(np.int64).tolist()
        if counts:
            ranked = sorted(
                counts.items(),
                key=lambda item: (-item[1], str(type(item[0])), getattr(item[0], "name", item[0])),
            )
            named: Counter[Any] = Counter()
            for value, rows in ranked:  # Two classes may have one name.
                named[value if (name := class_name(value, classes)) is None else name] += rows
            found.counts = dict(named.most_common())
        return found
