"""Reading the samples that are shown. Their files stay as they are stored, and damage stays in its row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from atdata import Schema
from atdata.errors import AtdataError, RowError
from atdata.kit import Plan, read, scan
from atdata.kit.looking import ForwardReader, Scan, Undecoded, asked_gap, watcher
from atdata.kit.reading import Options, Step, ViewBlock, views
from atdata.kit.samples import KEY, Media, fields_of, kinds, npy, rebuild, required, schema_of, weight_of
from atdata.kit.shards import Shard
from atdata_viewer._catalog import Split
from atdata_viewer._problems import in_words
from atdata_viewer._recent import Recent

_KEPT_BYTES, _READ_BYTES, _STEP = 48 << 20, 16 << 20, 1 << 20
_STREAMED = 500
"""Rows this near the front of shards that are not counted yet are read from the front."""


@dataclass(frozen=True)
class Sample:
    row: int
    key: str | None = None
    values: dict[Any, Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def size(self) -> int:
        return 1000 + weight_of(self.values)


class Samples:
    """Keeps the last that were read, since the page asks for their pictures next."""

    def __init__(self) -> None:
        self._recent = Recent[Sample](_KEPT_BYTES)
        self._sizes: dict[Split, int] = {}

    def one(self, split: Split, row: int) -> Sample:
        for sample in self.each(split, [row]):
            return sample
        raise RowError(f"There is no row {row:,} in {split.name}.")

    def each(self, split: Split, rows: Sequence[int]) -> Iterator[Sample]:
        """Yield them in any order, a few megabytes at a time. Rows past the end are left out."""
        wanted, counted = [], split.count is not None  # Counting may show that a sample was only half of one.
        for row in sorted(set(rows)):
            if known := self._recent.get((split, counted, row)):
                yield known
            else:
                wanted.append(row)
        for sample in self._read(split, wanted) if wanted else ():
            self._sizes[split] = max(sample.size, self._sizes.get(split, 0) * 15 // 16)
            # The next reading may succeed, if a server was at fault.
            yield (
                sample
                if sample.error
                else self._recent.put((split, counted, sample.row), sample, sample.size)
            )

    def _read(self, split: Split, rows: list[int]) -> Iterator[Sample]:
        plan = split.plan
        if split.count is None and (rows[-1] < _STREAMED or not plan.measurable):
            yield from _streamed(plan, {row: row for row in rows})
            return
        count = plan.rows.count(rows[-1] + 1)
        if (rows := [row for row in rows if row < count]) and plan.forward_only:
            yield from _streamed(views.picked(plan, "select", rows=np.array(rows)), dict(enumerate(rows)))
            return
        while rows:
            at_once = max(_READ_BYTES // self._sizes[split], 1) if split in self._sizes else 2
            yield from _ranged(plan, rows[:at_once])
            rows = rows[at_once:]


def _ranged(plan: Plan, rows: list[int]) -> list[Sample]:
    token = asked_gap.set(0)  # Nothing that lies between two samples is fetched.
    try:
        block = read(_with_files_as_bytes(plan), rows, strict=False)
        return [_sample(plan, one, row) for one, row in zip(_singly(block), rows, strict=True)]
    except AtdataError as error:  # One shard may be missing, and the others there.
        if len(rows) == 1:
            return [Sample(rows[0], error=in_words(error))]
        shards = plan.rows.resolve(np.array(rows))[0]
        if (shards == shards[0]).all():
            return [Sample(row, error=in_words(error)) for row in rows]
        groups = (np.array(rows)[shards == shard].tolist() for shard in np.unique(shards))
        return [sample for group in groups for sample in _ranged(plan, group)]
    finally:
        asked_gap.reset(token)


def _streamed(plan: Plan, rows: dict[int, int]) -> Iterator[Sample]:
    """`rows` gives the split's row for each position that is wanted."""
    first, last, start = min(rows), max(rows), 0
    uncounted = plan.whole and not plan.rows.counted() and all(isinstance(own, Shard) for own in plan.shards)
    raw = _with_files_as_bytes(plan)
    blocks: Any = _from_the_front(raw) if uncounted else scan(raw, on_error="warn", seed=0)
    with closing(blocks):
        for block in blocks:
            if watch := watcher.get():
                watch()
            stop = start + len(block.step.records)
            for position, one in enumerate(_singly(block) if stop > first else (), start):
                if position in rows:
                    yield _sample(plan, one, rows[position])
                if position == last:
                    return
            start = stop


def _from_the_front(plan: Plan) -> Iterator[ViewBlock]:
    """`scan` counts a local tar first, to make sure that it is sorted. Here the count follows the page."""
    for number, shard in enumerate(plan.shards):
        assert isinstance(shard, Shard)
        row = 0
        for found in Scan(ForwardReader(shard.file, shard.compression, 0, _STEP), step=_STEP):
            records = found.records(number, row).losing(found.lost)
            yield ViewBlock(plan, Step(records, 0, len(records)), Options(on_error="warn"))
            row += len(records)


def _singly(block: ViewBlock | None) -> Iterator[ViewBlock]:
    while block is not None and len(block.step.records):
        one, block = block.cut(1)
        yield one


def _with_files_as_bytes(plan: Plan) -> Plan:
    """Return the plan with a class that leaves pictures, sound and video undecoded."""
    if "viewed" not in plan.memo:
        plan.memo["viewed"] = None
        if (layout := plan.layout) and layout.inert:
            stored, schema = schema_of(layout), Schema.of(layout.cls)
            for entry, own in zip(stored["types"][0]["fields"], layout.fields, strict=True):
                if schema[own.name].media and isinstance(kind := required(own.kind), kinds.Plugged):
                    kept = {name: entry[name] for name in ("name", "members") if name in entry}
                    entry.clear()
                    entry |= kept | {"type": "bytes"}
                    if kind is not own.kind:
                        entry |= {"type": {"optional": "bytes"}, "default": None}
            with suppress(AtdataError):
                plan.memo["viewed"] = plan.retyped(rebuild(stored))
    return plan.memo["viewed"] or plan


def _sample(plan: Plan, block: ViewBlock, row: int) -> Sample:
    key = None
    try:
        with suppress(AtdataError):
            [key] = block.keys_at(np.zeros(1, np.int64))
        if (values := _undecoded(plan, block, key)) is None:
            block = replace(block, plan=plan, with_files=True, _decoded=None)
            if not block.samples():
                return Sample(row, key, error=in_words(block.skipped[0]))
            values = _as_stored(plan, block)
        return Sample(row, key, {name: value for name, value in values.items() if name != KEY})
    except Exception as error:
        return Sample(row, key, error=in_words(error))


def _undecoded(plan: Plan, block: ViewBlock, key: str | None) -> dict[Any, Any] | None:
    """Return None where that can't be had, as of an array that is stored in place of a file."""
    with suppress(Exception):  # The plain way of reading will tell what is wrong.
        if block.plan is not plan:
            return _as_stored(block.plan, replace(block, with_files=True))
        decoder = plan.branches[plan.branch_numbers(block.step.records.shards)[0]]
        if plan.layout is None and not decoder.operations and (members := block.members_at(0)):
            sample = decoder.decoder.members.sample(key or "", members, defer=True)
            return {name: own.file.data if type(own) is Undecoded else own for name, own in sample.items()}
    return None


def _as_stored(plan: Plan, block: ViewBlock) -> dict[Any, Any]:
    values = dict(fields_of(block.samples()[0]))
    markers = {own.name: required(own.kind) for own in plan.layout.fields} if plan.layout else {}
    for name, file in block.files()[0].items():
        values[name] = file.data
    for name, value in values.items():
        if type(value) is bytes and npy.is_array(value):
            values[name] = value = npy.load(value)
        rate = isinstance(marker := markers.get(name), Media) and getattr(marker.field_type, "rate", None)
        if rate and isinstance(value, np.ndarray):
            values[name] = {"array": value, "sampling_rate": rate}
    return values
