"""A name's versions, and the rows in which two of them differ."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import atdata
from atdata.errors import ArgumentError
from atdata.kit.columns import positions_of
from atdata.kit.samples import class_name, same
from atdata_names import index_of, parse_reference
from atdata_viewer._catalog import Opened, Split, facts_of
from atdata_viewer._rows import brief
from atdata_viewer._samples import Sample, Samples
from atdata_viewer._values import Json


@dataclass(frozen=True)
class Difference:
    old: Split | None
    new: Split | None
    keys: dict[str, list[str]]
    """Those that were "changed", "added" and "removed"."""

    @staticmethod
    def of(old: Opened, new: Opened, split: str) -> Difference:
        """A split that one version lacks counts as empty."""
        sides = old.splits.get(split), new.splits.get(split)
        empty = (sides[0] or new.split(split)).dataset[:0]
        found = atdata.diff(*(side.dataset if side else empty for side in sides))
        return Difference(*sides, {"changed": found.changed, "added": found.added, "removed": found.removed})

    @property
    def size(self) -> int:
        return 1000 + 70 * sum(map(len, self.keys.values()))

    def pairs(self, samples: Samples, kind: str, start: int, count: int) -> list[Json]:
        """Return some of the samples of one kind, each as it was and as it is."""
        keys = self.keys[kind][start : start + count]
        sides = (
            _found(samples, self.old if kind != "added" else None, keys),
            _found(samples, self.new if kind != "removed" else None, keys),
        )
        return [
            {
                "old": old and brief(*old),
                "new": new and brief(*new),
                "fields": _changed(old, new) if old and new else [],
            }
            for old, new in zip(*sides, strict=True)
        ]


def versions(opened: Opened) -> list[Json]:
    if not opened.named:
        raise ArgumentError("Only a dataset that was opened by its name has a history.")
    index, name = index_of(opened.title), parse_reference(opened.title)[1]
    return [
        facts_of(index, entry) | {"lineage": index.lineage(name, entry.version)}
        for entry in reversed(index.versions(name))
    ]


def _found(samples: Samples, split: Split | None, keys: list[str]) -> Iterator[tuple[Split, Sample] | None]:
    if split is None or not keys:
        return repeat(None, len(keys))
    return (
        (split, samples.one(split, row))
        for row in positions_of(split.plan, keys, split.name, "Comparing").tolist()
    )


def _changed(old: tuple[Split, Sample], new: tuple[Split, Sample]) -> list[str]:
    """Labels compare by the names of their classes, as in `diff`."""

    def value(split: Split, sample: Sample, name: Any) -> Any:
        own, classes = sample.values.get(name), split.plan.classes.get(name, ())
        return own if (named := class_name(own, classes)) is None else named

    fields = {**old[1].values, **new[1].values}
    return [str(name) for name in fields if not same(value(*old, name), value(*new, name))]
