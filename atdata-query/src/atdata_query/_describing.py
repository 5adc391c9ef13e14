"""`describe`: one pass for ranges and counts, and one for histograms and exact copies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from atdata import Dataset, Schema
from atdata.kit import Plan, plan_of
from atdata.kit.columns import (
    ARRAY,
    BYTES,
    FILE,
    HEADER,
    IDENTITY,
    INT,
    LIST,
    LOST,
    MAP,
    MEDIA,
    NONE,
    TEXT,
    VALUE,
    Ask,
    Cells,
    all_names,
    cells,
)
from atdata.kit.reading import OnError, plan_seed, views
from atdata.kit.samples import fields_of
from atdata_query._engine import Stream, workshop
from atdata_query._statistics import Description, Statistics
from atdata_query._tally import Tally

_WANTED = VALUE | IDENTITY | MEDIA
_LARGE = {TEXT, BYTES, LIST, MAP, ARRAY, FILE}
_TYPES = ("", "", "bool", "int", "float", "str", "bytes", "list", "dict", "array", "dict", "other", "")
_COMMONEST, _MOST_KEYS = 20, 50
_HASHES = pa.schema({"field": pa.int32(), "n": pa.int64(), "bits": pa.uint64(), "tag": pa.int64()})


def _details(own: Cells) -> Iterator[tuple[str, str, Cells]]:
    """Yield the name, the type and the cells of each fact about large values."""
    present = own.present
    if (
        not present.isdisjoint((TEXT, LIST, ARRAY))
        and own.kind is None
        and own.objects is None
        and not own["width"].any()
    ):
        sized = np.isin(own.forms, (TEXT, LIST, ARRAY)) if len(present) > 1 else np.ones(len(own), bool)
        yield "length", "int", Cells(np.where(sized, INT, NONE).astype(np.uint8), {"int": own["size"]})
    if present.isdisjoint((BYTES, FILE, ARRAY)):
        return
    for fact in HEADER:
        if own[fact].any() and (fact != "bytes" or ARRAY not in present):
            yield fact, "float" if fact == "seconds" else "int", own.header(fact)
    if own["mode"].any():
        modes, codes = np.unique(own["mode"], return_inverse=True)
        names = [
            mode.to_bytes(8, "little", signed=True).strip(b"\0").decode("latin-1") for mode in modes.tolist()
        ]
        yield (
            "mode",
            "str",
            Cells(np.where(own["mode"] > 0, TEXT, NONE).astype(np.uint8), {"code": codes}, names),
        )


def _sound(own: Cells) -> Cells:
    return own.take(np.flatnonzero(own.forms != LOST)) if LOST in own.present else own


class _Column:
    def __init__(self, ask: Ask, type: str, classes: tuple[str, ...]) -> None:
        self.ask, self.tally = ask, Tally(".".join((ask.field, *ask.keys)), type, classes)
        self.details: dict[str, Tally] = {}
        self._rows_with: dict[str, int] = {}
        self._damaged = 0

    def add(self, own: Cells) -> None:
        own, rows = _sound(own), len(own)
        self._damaged += rows - len(own)
        self.tally.add(own)
        for name, type, fact in _details(own):
            self.details.setdefault(name, Tally(f"{self.tally.found.name}.{name}", type)).add(fact)
            self._rows_with[name] = self._rows_with.get(name, 0) + len(fact)

    def add_to_bins(self, own: Cells) -> None:
        own = _sound(own)
        if self.tally.needs_bins:
            self.tally.add_to_bins(own)
        for name, _, fact in _details(own) if any(t.needs_bins for t in self.details.values()) else ():
            if self.details[name].needs_bins:
                self.details[name].add_to_bins(fact)

    @property
    def needs_hashes(self) -> bool:
        return "hash" in self.ask.wanted and self.tally.counts is None and bool(_LARGE & self.tally.forms)

    @property
    def needs_second_pass(self) -> bool:
        return self.needs_hashes or any(own.needs_bins for own in (self.tally, *self.details.values()))

    def result(self, rows: int) -> Statistics:
        found = self.tally.result()
        found.type = (
            found.type or " | ".join(sorted({_TYPES[form] for form in self.tally.forms} - {""})) or "None"
        )
        found.damaged = self._damaged
        if found.counts and not self.needs_hashes and TEXT in self.tally.forms:
            found.copies = sum(found.counts.values()) - len(found.counts)
        for name, own in self.details.items():
            found.details[name] = detail = own.result()
            detail.missing += rows - self._damaged - self._rows_with[name]
        return found


def _columns(plan: Plan, wanted: frozenset[str], on_error: OnError) -> list[_Column]:
    """The keys of a field's dicts are those in the first rows."""
    declared = Schema.of(plan.layout.cls) if plan.layout else {}
    columns = []
    for name in all_names(plan):
        classes = plan.classes.get(name, ())
        ask = Ask(name, (), wanted, short_values=not classes)
        columns.append(
            _Column(
                replace(ask, wanted=VALUE) if classes else ask,
                declared[name].type if declared else "",
                classes,
            )
        )
    first = views.picked(plan, "slice", start=None, stop=8, step=None)
    asks = [Ask(own.ask.field, (), frozenset()) for own in columns]
    forms = next(cells(first, asks, seed=0, on_error=on_error), []) if columns else []
    for column in [
        column for column, own in zip(columns, forms, strict=False) if own.present - {0, NONE, LOST} == {MAP}
    ]:
        [own] = next(cells(first, [Ask(column.ask.field)], seed=0, on_error=on_error))
        own = _sound(own)
        keys = {key: None for value in own.values() if value is not None for key in fields_of(value)}
        for key in [key for key in keys if type(key) is str][:_MOST_KEYS]:
            columns.append(_Column(Ask(column.ask.field, (key,), wanted, short_values=True), "", ()))
    return columns


def describe(
    dataset: Dataset[Any], *, copies: bool = True, on_error: OnError = "raise", memory: str | None = None
) -> Description:
    """Without `copies`, no large values are compared. That takes `memory`, such as "200MB", and then disk.

    With `on_error="warn"`, a value that can't be read counts as `damaged`.
    """
    plan = views.settled(plan_of(dataset))
    columns = _columns(plan, _WANTED if copies else _WANTED - {"hash"}, on_error)
    seed, rows = plan_seed(plan), 0
    for found in cells(plan, [own.ask for own in columns], seed=seed, on_error=on_error) if columns else ():
        rows += len(found[0])
        for column, own in zip(columns, found, strict=True):
            column.add(own)
    if again := [column for column in columns if column.needs_second_pass]:
        _second_pass(plan, again, seed, on_error, memory)
    results = {column.ask: column.result(rows) for column in columns}
    fields = {ask.field: found for ask, found in results.items() if not ask.keys}
    for ask, statistics in results.items():
        if ask.keys:
            fields[ask.field].details[ask.keys[0]] = statistics
    return Description(rows, list(fields.values()))


def _second_pass(
    plan: Plan, columns: list[_Column], seed: int, on_error: OnError, memory: str | None
) -> None:
    def batches() -> Iterator[Any]:
        start = 0
        for found in cells(plan, [column.ask for column in columns], seed=seed, on_error=on_error):
            for number, (column, own) in enumerate(zip(columns, found, strict=True)):
                column.add_to_bins(own)
                if column.needs_hashes:
                    rows = np.flatnonzero(~own.missing & (own.forms != LOST))
                    bits, tags = (own if len(rows) == len(own) else own.take(rows)).identity()
                    yield pa.record_batch(
                        [np.full(len(rows), number, np.int32), start + rows, bits, tags], _HASHES
                    )
            start += len(found[0])

    if not any(column.needs_hashes for column in columns):
        next(batches(), None)  # It fills the bins, and yields nothing.
        return
    with workshop(memory, own=Stream(_HASHES, batches)) as database:
        database.execute(
            "CREATE TABLE repeats AS SELECT field, min(n) AS n, count(*) AS rows FROM own "
            "GROUP BY field, bits, tag HAVING count(*) > 1"
        )
        for number, column in enumerate(columns):
            if column.needs_hashes:
                mine = f"FROM repeats WHERE field = {number}"
                [[copies]] = database.execute(f"SELECT coalesce(sum(rows - 1), 0) {mine}").fetchall()
                column.tally.found.copies = int(copies)
                if copies and column.tally.forms <= {0, NONE, TEXT}:
                    top = database.execute(
                        f"SELECT n, rows {mine} ORDER BY rows DESC, n LIMIT {_COMMONEST}"
                    ).fetchall()
                    column.tally.found.counts = _texts_at(plan, column.ask, top)


def _texts_at(plan: Plan, ask: Ask, top: list[tuple[int, int]]) -> dict[Any, int]:
    chosen = views.picked(plan, "select", rows=np.array([position for position, _ in top]))
    texts = (text for [own] in cells(chosen, [Ask(ask.field, ask.keys)], seed=0) for text in own.values())
    return dict(zip(texts, (rows for _, rows in top), strict=True))
