"""Any dataset's samples as columns, a few at a time."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from atdata._exporting.export_pictures import file_of
from atdata._reading.epoch import steps_in_order
from atdata._reading.options import Options
from atdata._reading.plan import Map, Plan
from atdata._reading.run_step import Outcome, run_step
from atdata._reading.steps import Step
from atdata._samples.derived import fields_of
from atdata._samples.kinds import Kind
from atdata._samples.layout import SampleLayout, is_sample_type, layout_of
from atdata._samples.members import Members
from atdata._shards.grouping import open_record

_RUN = 4 << 20


@dataclass(frozen=True)
class Run:
    samples: list[Any]
    weight: int
    """Roughly their bytes."""
    read: int
    """How many stored samples have been read, with those that a filter dropped."""
    step: Step
    outcome: Outcome

    def members(self, plan: Plan) -> list[Members]:
        """Return each sample's, unless a map or a table made it."""
        records, places = self.step.records, self.outcome.places
        if plan.has(Map) or plan.has_tables:
            return [{}] * len(self.samples)
        return [open_record(records.view(n))[1] for n in places or range(len(self.samples))]


@dataclass
class Columns:
    """Values by stored name. A sample that lacks a field has None there."""

    values: dict[Any, list[Any]]
    length: int = 0

    def extend(self, other: Columns) -> None:
        for name in other.values:
            if name not in self.values:
                self.values[name] = [None] * self.length
        for name, column in self.values.items():
            column += other.values.get(name) or [None] * other.length
        self.length += other.length


def declared_layout(plan: Plan) -> SampleLayout | None:
    cls = plan.sample_type
    decoder = plan.branches[0].decoder
    return layout_of(cls, decoder.known) if is_sample_type(cls) else None


def kinds_of(layout: Kind | None) -> dict[str, Kind]:
    return {field.name: field.kind for field in layout.fields} if isinstance(layout, SampleLayout) else {}


def runs(plan: Plan) -> Iterator[Run]:
    """Yield the samples in order, a few megabytes at a time, judging each run by the one before."""
    most, together = 1, plan.mapped_together
    for step in steps_in_order(plan):
        at = step.start
        while at < step.stop:
            count = min(-(-most // together) * together, step.stop - at)
            part = step.part(slice(at - step.start, at - step.start + count), at, at + count)
            records, outcome = part.records, run_step(plan, part, Options())
            samples, at = list(outcome.items), at + count
            stored = int(records.lengths.sum())
            # A decoded picture, or what a map returns, may be far larger than what was stored.
            each = max(stored // len(records), _weight(samples[0]) if samples else 1)
            most = min(2 * most, _RUN // each + 1)
            yield Run(samples, each * len(samples), at, part, outcome)
            if outcome.error is not None:
                raise outcome.error


def gathered(plan: Plan, size: int, *, files: bool = False) -> Iterator[Columns]:
    """Yield the samples as columns of about `size` bytes. An empty dataset yields once.

    With `files`, pictures that are stored as files come as those.
    """
    layout = declared_layout(plan)
    fields = {field.name: field for field in layout.fields} if layout else {}
    held, weight = Columns({}), 0
    for run in runs(plan):
        if run.samples and weight >= size:
            yield held
            held, weight = Columns({}), 0
        columns, single = columns_of(run.samples), run.step.records.single
        arrays = [name for name, values in columns.values.items() if np.ndarray in map(type, values)]
        members = (
            run.members(plan) if files and arrays and not (single and single.extension == "msgpack") else []
        )
        for name in arrays if members else ():
            pairs = zip(columns.values[name], members, strict=True)
            columns.values[name] = [file_of(value, name, fields.get(name), found) for value, found in pairs]
        held.extend(columns)
        weight += run.weight
    yield held


def _weight(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 64 + len(value) * _weight(value[0] if value else None)
    if isinstance(value, Mapping) or is_sample_type(type(value)):
        return 64 + sum(map(_weight, fields_of(value).values()))
    if is_pillow_image(value):
        return 4 * value.width * value.height
    return value.nbytes if isinstance(value, np.ndarray) else sys.getsizeof(value)


def columns_of(samples: Sequence[Any]) -> Columns:
    classes = set(map(type, samples))
    if len(classes) == 1 and is_sample_type(cls := classes.pop()):
        fields = layout_of(cls).fields
        return Columns({f.name: list(map(attrgetter(f.attribute), samples)) for f in fields}, len(samples))
    rows = [dict(fields_of(sample)) for sample in samples]  # A DictSample's `get` also answers to aliases.
    names = dict.fromkeys(name for row in rows for name in row)
    return Columns({name: [row.get(name) for row in rows] for name in names}, len(rows))


def is_pillow_image(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))
