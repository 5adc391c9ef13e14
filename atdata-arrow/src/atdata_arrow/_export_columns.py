"""Any dataset's samples as columns, a few at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from atdata.errors import SchemaError
from atdata.kit import Plan, scan
from atdata.kit.reading import ViewBlock
from atdata.kit.samples import KEY, Mismatch, StoredFile, fields_of, is_sample_type, layout_of, weight_of
from atdata_arrow._export_files import file_of, linked_files, needs_file

_RUN = 4 << 20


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


def runs(plan: Plan, seed: int | None = None, files: bool = False) -> Iterator[tuple[ViewBlock, int]]:
    """Yield the rows a few megabytes at a time, each with roughly its bytes. A run is judged by the last."""
    most, together = 1, plan.mapped_together
    for whole in scan(plan, files=files, seed=seed):
        rest: ViewBlock | None = whole
        while rest is not None:
            block, rest = rest.cut(-(-most // together) * together)
            samples, read = block.sound_samples(), block.step.records
            # A decoded picture, or what a map returns, may be far larger than what was stored.
            each = max(int(read.lengths.sum()) // len(read), weight_of(samples[0]) if samples else 1)
            most = min(2 * most, _RUN // each + 1)
            yield block, each * len(samples)
            if block.error is not None:
                raise block.error


def gathered(plan: Plan, size: int, *, stored: bool = False, seed: int | None = None) -> Iterator[Columns]:
    """Yield the samples as columns of about `size` bytes. An empty dataset yields once.

    With `stored`, pictures and sound come as their files, and keys that were given as a column.
    """
    fields = {field.name: field for field in plan.layout.fields} if plan.layout else {}
    sounds = {name for name, field in fields.items() if needs_file(field)}
    keyed = None if stored else False
    held, weight = Columns({}), 0
    for block, more in runs(plan, seed, stored):
        samples = block.sound_samples()
        if samples and weight >= size:
            yield held
            held, weight = Columns({}), 0
        columns, files = columns_of(samples), _files_of(block) if stored else []
        for name in {name for own in files for name in own} | (sounds if files else set()):
            column = columns.values[name]
            for row, own in enumerate(files):
                try:
                    column[row] = file_of(column[row], fields.get(name), own.get(name))
                except Mismatch as mismatch:
                    problem = mismatch.within(f".{name}").explain(plan.sample_type.__name__)
                    raise SchemaError(f"{block.where(row)}: {problem}") from mismatch.__cause__
        if keyed is None and samples:
            keyed = _has_given_keys(block)
        if keyed and samples:
            columns.values[KEY] = block.keys
        held.extend(columns)
        weight += more
    yield held


def _files_of(block: ViewBlock) -> list[dict[str, StoredFile]]:
    files, layout = block.files(), block.plan.layout
    if layout is None or layout.links is None:
        return files
    for row, sample in enumerate(block.sound_samples()):
        try:
            files[row] = linked_files(sample, files[row], layout.links)
        except Mismatch as mismatch:
            raise SchemaError(f"{block.where(row)}: {mismatch.explain(layout.name)}") from mismatch.__cause__
    return files


def has_key_field(plan: Plan) -> bool:
    return any(field.is_key or field.name == KEY for field in (plan.layout.fields if plan.layout else []))


def _has_given_keys(first: ViewBlock) -> bool:
    """Whether a dataset's keys say more than the rows' numbers, and no field holds them."""
    plan = first.plan
    if plan.flat or has_key_field(plan):
        return False
    return None in plan.numberings or not all(first.numbered(first.keys))


def columns_of(samples: Sequence[Any]) -> Columns:
    classes = set(map(type, samples))
    if len(classes) == 1 and is_sample_type(cls := classes.pop()):
        fields = layout_of(cls).fields
        return Columns({f.name: list(map(attrgetter(f.attribute), samples)) for f in fields}, len(samples))
    rows = [dict(fields_of(sample)) for sample in samples]  # A DictSample's `get` also answers to aliases.
    names = dict.fromkeys(name for row in rows for name in row)
    return Columns({name: [row.get(name) for row in rows] for name in names}, len(rows))
