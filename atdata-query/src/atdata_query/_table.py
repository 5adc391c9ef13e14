"""A dataset as the table `ds`, with just the columns that a query names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from atdata.errors import ArgumentError, SchemaError
from atdata.kit import Plan
from atdata.kit.columns import (
    ARRAY,
    BOOL,
    BYTES,
    FILE,
    FLOAT,
    INT,
    LIST,
    MEDIA,
    NONE,
    NUMBER,
    TEXT,
    Ask,
    Cells,
    cells,
    nothing_within,
)
from atdata.kit.reading import plan_seed, views
from atdata.kit.samples import KEY, Mismatch, kinds_of
from atdata_arrow.arrays import ArrowColumn
from atdata_query._engine import Stream

ROW = "__row__"
Path = tuple[str, ...]
_EXAMPLES = {BOOL: False, INT: 0, FLOAT: 0.0}
_PICTURE, _SOUND = ("width", "height", "channels", "bytes"), ("seconds", "rate", "channels", "bytes")


class Widened(Exception):
    """A late value needs a wider type than the query began with. The table has learned all types since."""


def facts_of(plan: Plan, field: str) -> tuple[str, ...]:
    """Return the facts that stand for a field's files in SQL. A field without media has none."""
    declared = plan.layout and kinds_of(plan.layout)[field]
    if declared and declared.wire not in (Any, bytes, bytes | None) and not declared.name.startswith("dict"):
        return ()
    first = views.picked(plan, "slice", start=None, stop=4, step=None)
    for [own] in cells(first, [Ask(field, (), MEDIA)], seed=0):
        files = np.isin(own.forms, (BYTES, FILE))
        pictures, sounds = (bool((own[fact][files] > 0).any()) for fact in ("width", "seconds"))
        pictures |= ARRAY in own.present and bool(own["width"].any())
        return tuple(dict.fromkeys(_PICTURE * pictures + _SOUND * sounds))
    return ()


@dataclass
class _Leaf:
    """Turns one column's cells into Arrow arrays, of a type that widens as they demand."""

    ask: Ask
    column: ArrowColumn
    filled: bool = False

    def array(self, own: Cells) -> Any:
        forms, missing = {form for form in own.present if form > NONE}, own.missing
        self.filled |= bool(forms)
        mask = missing if missing.any() else None
        if self.ask.field == KEY and forms == {INT}:
            return _coded(
                pc.utf8_lpad(pa.array(own["int"]).cast(pa.large_string()), 6, "0"), np.arange(len(own))
            )
        if "size" in self.ask.wanted:
            if not forms <= {TEXT, LIST, ARRAY} or ((own.forms == ARRAY) & (own["axes"] == 0)).any():
                raise ArgumentError(
                    f"len takes an array, a text or a list, and {self.ask.field!r} holds other values."
                )
            return pa.array(own["size"], mask=mask)
        if len(forms) == 1 and forms <= _EXAMPLES.keys() and own.objects is None and own.kind is None:
            [form] = forms
            numbers = (
                own["float"] if form == FLOAT else own["int"].astype(bool) if form == BOOL else own["int"]
            )
            return pa.array(numbers, mask=mask).cast(self.column.take([_EXAMPLES[form]]).type, safe=False)
        if forms == {TEXT} and own.objects is None and own.kind is None:
            own = own.trimmed()
            return _coded(self.column.take(own.texts or []), own["code"], mask)
        codes, values = own.distinct()
        array = self.column.take(values)
        if array.type == pa.large_string():
            return _coded(array.fill_null(""), codes, mask)
        return array if own.objects is not None else array.take(codes)


def _coded(texts: Any, codes: Any, mask: Any = None) -> Any:
    return pa.DictionaryArray.from_arrays(pa.array(codes.astype(np.int32), mask=mask), texts, safe=False)


class Table:
    def __init__(self, plan: Plan, columns: Mapping[Path, Ask], *, rows: bool) -> None:
        """A path of several names is a field of a struct. With `rows`, rows will be chosen by the result."""
        declared = kinds_of(plan.layout)
        self._plan, self._rows, self._seed = plan, rows, plan_seed(plan)
        self._leaves = {
            path: _Leaf(ask, ArrowColumn(None if ask.keys else declared.get(ask.field)))
            for path, ask in columns.items()
        }
        # A struct is null where its value is missing.
        above = {path[:n]: ask for path, ask in columns.items() for n in range(1, len(path))}
        self._above = {
            path: Ask(ask.field, ask.keys[: len(path) - 1], frozenset()) for path, ask in above.items()
        }

    def stream(self) -> Stream:
        first = next(rest := self._batches(), None)
        begun = [rest if first is None else chain([first], rest)]
        schema = (
            self._batch(dict.fromkeys(self._asks, Cells.blank(0)), 0) if first is None else first
        ).schema

        def batches() -> Iterator[Any]:
            for batch in (own := begun.pop() if begun else self._batches()):
                if batch.schema != schema:
                    for _ in own:
                        pass
                    raise Widened
                yield batch

        return Stream(schema, batches)

    @property
    def _asks(self) -> list[Ask]:
        asks = [*(leaf.ask for leaf in self._leaves.values()), *self._above.values()]
        return list(dict.fromkeys(asks)) or [Ask(KEY, (), NUMBER)]

    def _batches(self) -> Iterator[Any]:
        start, asks = 0, self._asks
        for found in cells(self._plan, asks, seed=self._seed, steady=self._rows):
            yield self._batch(dict(zip(asks, found, strict=True)), start)
            start += len(found[0])
        for leaf in self._leaves.values():
            if leaf.ask.keys and not leaf.ask.fact and start and not leaf.filled:
                raise nothing_within(leaf.ask)

    def _batch(self, found: Mapping[Ask, Cells], start: int) -> Any:
        count, columns = len(next(iter(found.values()))), self._within(found, ())
        return pa.record_batch(
            columns | ({ROW: np.arange(start, start + count)} if self._rows or not columns else {})
        )

    # As closures, these two would form a cycle that keeps each batch's cells until a collection.

    def _within(self, found: Mapping[Ask, Cells], path: Path) -> dict[str, Any]:
        below = (own[: len(path) + 1] for own in self._leaves if own[: len(path)] == path)
        return {own[-1]: self._array(found, own) for own in dict.fromkeys(below)}

    def _array(self, found: Mapping[Ask, Cells], path: Path) -> Any:
        if path not in self._leaves:
            fields, mask = self._within(found, path), pa.array(found[self._above[path]].missing)
            return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=mask)
        try:
            return self._leaves[path].array(found[self._leaves[path].ask])
        except Mismatch as mismatch:
            problem = mismatch.within(f".{'.'.join(path)}").explain("").removesuffix(".")
            raise SchemaError(f"A query can't use it: {problem}. Give it one type, with map.") from None
