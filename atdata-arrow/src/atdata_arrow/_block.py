"""Rows of tables that have been read as Arrow, and are not yet Python values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from atdata import DictSample, SampleBatch
from atdata.errors import AtdataError, SchemaError, ShardError
from atdata.kit import Block
from atdata.kit.samples import (
    KEY,
    TOO_DEEP,
    UNTYPED,
    Allocate,
    Decoder,
    Draws,
    Field,
    Mismatch,
    Unreadable,
    from_columns,
    stack,
)
from atdata.kit.shards import Failed, Ints, Lost, grouped, keyed
from atdata_arrow import _fields as arrow_fields
from atdata_arrow import _values as arrow

_SLOT, _FILE, _ROW = range(3)
_REFUSED = (Mismatch, Unreadable, RecursionError)
_ROWS_AHEAD, _BYTES_AHEAD = 4096, 1 << 20
_MOST_MERGED = 1 << 30
"""Arrow's columns of text end at 2 GiB."""


@dataclass(frozen=True, eq=False)
class ArrowBlock(Block):
    table: Any
    index: Ints
    """For each place: its row of `table`, or ~n for the nth problem; its file; and its row there."""
    files: Sequence[str]
    problems: Sequence[str]
    features: Mapping[str, arrow.Feature]
    names: Sequence[str]
    """Of all the file's columns, read or not."""

    @staticmethod
    def of_pieces(
        file: str,
        rows: Ints,
        pieces: Sequence[tuple[Any, int]],
        constants: Mapping[str, str | None],
        features: Mapping[str, arrow.Feature],
        names: Sequence[str],
    ) -> ArrowBlock:
        """Join consecutive pieces, each a table or a `Lost`, with its number of rows."""
        pa, index = arrow.library(), np.zeros((len(rows), 3), np.int64)
        problems: list[str] = []
        tables, at, filled = [], 0, 0
        for piece, count in pieces:
            if isinstance(piece, Lost):
                index[at : at + count, _SLOT] = ~len(problems)
                problems.append(piece.problem)
            else:
                index[at : at + count, _SLOT] = np.arange(filled, filled + count)
                tables.append(piece)
                filled += count
            at += count
        index[:, _ROW] = rows
        table = pa.concat_tables(tables) if tables else pa.table({})
        if constants:
            given = {
                name: pa.repeat(pa.scalar(text, pa.string()), filled) for name, text in constants.items()
            }
            table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | given)
        return ArrowBlock(table, index, [file], problems, features, names)

    def take(self, places: Ints) -> ArrowBlock:
        index = self.index[places]
        sound = index[:, _SLOT] >= 0
        table = taken(self.table, index[sound, _SLOT])
        index[sound, _SLOT] = np.arange(sound.sum())
        return replace(self, table=table, index=index)

    def merge(self, blocks: Sequence[Any], numbers: Ints, places: Ints) -> Block | None:
        return _merged(blocks, numbers, places)

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice would pickle with all of its group.
        pa = arrow.library()
        out = pa.BufferOutputStream()
        with pa.ipc.new_stream(out, self.table.schema.remove_metadata()) as writer:
            writer.write_table(self.table)
        return _restore, (out.getvalue(), self.index, self.files, self.problems, self.features, self.names)

    def __len__(self) -> int:
        return len(self.index)

    def field_names(self) -> list[str]:
        return list(self.names)

    def keys_at(self, places: Ints) -> list[str | None]:
        given: list[Any] = [None] * len(places)
        if KEY in self.table.column_names and not self._has_lost(places):
            given = taken(self.table.select([KEY]), self.index[places, _SLOT]).column(0).to_pylist()
        rows = self.index[places, _ROW].tolist()
        return [key if type(key) is str else f"{row:06d}" for key, row in zip(given, rows, strict=True)]

    def decode_batch(
        self, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        layout, draws = decoder.layout, draws if decoder.media else None
        if layout is None or not layout.inert or self._has_lost(places):
            return None
        columns: dict[str, Any] = {}
        slots, table, shapes = self.index[places, _SLOT], None, {}
        start = int(slots[0]) if _is_run(slots) else None
        try:
            for field in layout.fields:
                if start is not None and (values := self._scalars(field, start, len(slots))) is not None:
                    columns[field.attribute] = values
                    continue
                table = taken(self.table, slots) if table is None else table
                name, column = field.attribute, self._column(table, places, field, decoder, draws)
                if isinstance(column, np.ndarray) and field.stacks and not field.batching:
                    columns[name] = allocate(column.shape, column.dtype)
                    columns[name][...] = column
                elif field.stacks:
                    columns[name], shapes[name] = stack(name, list(column), field.batching, allocate)
                else:
                    columns[name] = _each(column)
        except (*_REFUSED, SchemaError):
            return None
        return from_columns(layout, columns, len(places), shapes)

    @cached_property
    def _ahead(self) -> dict[tuple[str, Any], tuple[int, int, list[Any] | None]]:
        """For a column and a kind, the start and stop of the rows that were last converted, and those."""
        return {}

    def _scalars(self, field: Field, start: int, count: int) -> list[Any] | None:
        """Return consecutive plain values. A call into Arrow costs as much as a batch, so one serves many."""
        if field.name not in self.names or field.name in self.features:
            return None
        first, stop, values = self._ahead.get((field.name, field.kind), (0, 0, None))
        if start < first or start + count > stop:
            column = self.table.column(field.name)
            batches = min(_ROWS_AHEAD, len(column) * _BYTES_AHEAD // (column.nbytes + 1)) // count
            first, stop = start, start + count * max(batches, 1)
            plain = arrow.scalar_of(column.type)
            some = column.slice(first, stop - first)
            values = arrow_fields.scalars(field.kind, some.combine_chunks()) if plain else None
            stop = stop if plain else len(column)
            self._ahead[field.name, field.kind] = first, stop, values
        return None if values is None else values[start - first : start - first + count]

    def decode(self, places: Ints, decoder: Decoder | None, draws: Draws) -> list[Any]:
        decoder = decoder or Decoder.of(None)
        draws = draws if decoder.media else None
        try:
            if not self._has_lost(places):
                return self._samples(places, decoder, draws)
        except _REFUSED as refusal:
            if len(places) == 1:
                return [Failed(self._error(places[0], refusal, decoder))]
        if len(places) == 1:
            return [Failed(ShardError(self.problems[~self.index[places[0], _SLOT]]))]
        halves = (slice(len(places) // 2), slice(len(places) // 2, None))
        return [
            sample
            for half in halves
            for sample in self.decode(places[half], decoder, None if draws is None else draws[half])
        ]

    def _has_lost(self, places: Ints) -> bool:
        return bool(self.problems) and bool((self.index[places, _SLOT] < 0).any())

    def _samples(self, places: Ints, decoder: Decoder, draws: Draws) -> list[Any]:
        layout, table = decoder.layout, taken(self.table, self.index[places, _SLOT])
        if layout is None:
            samples = [DictSample() for _ in places]
            for name in filter(self.names.__contains__, table.column_names):
                values = self._decoded(table, name, UNTYPED, decoder, None)
                for sample, value in zip(samples, values, strict=True):
                    sample[name] = value
            return list(map(keyed, samples, self.keys_at(places)))
        columns = [_each(self._column(table, places, field, decoder, draws)) for field in layout.fields]
        if layout.plain_init and columns:
            return list(map(layout.cls, *columns))
        # No constructor has seen these values, so what it does to them counts.
        raw = [field.attribute for field in layout.fields]
        return [layout.build([column[n] for column in columns], raw) for n in range(len(places))]

    def _column(self, table: Any, places: Ints, field: Field, decoder: Decoder, draws: Draws) -> Any:
        for name in (field.name, *field.members):
            if name in self.names:
                return self._decoded(table, name, field.kind, decoder, draws)
        assert decoder.layout is not None
        if field.is_key:
            return [decoder.layout.read_field(field, {KEY: key}) for key in self.keys_at(places)]
        others = dict.fromkeys(self.names)
        return [decoder.layout.read_field(field, others) for _ in places]

    def _decoded(self, table: Any, name: str, kind: Any, decoder: Decoder, draws: Draws) -> Any:
        column = table.column(name)
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        try:
            return arrow_fields.decoded(kind, array, self.features.get(name), decoder.known, draws)
        except Mismatch as mismatch:
            raise mismatch.within(f".{name}") from mismatch.__cause__
        except Unreadable as unreadable:
            raise Unreadable(f"column {name!r}: {unreadable}") from unreadable.__cause__

    def _error(self, place: Any, refusal: Exception, decoder: Decoder) -> AtdataError:
        where = f"{self.files[self.index[place, _FILE]]}, row {self.index[place, _ROW]:,}"
        if isinstance(refusal, Mismatch):
            return SchemaError(f"{where}: {refusal.explain(decoder.sample_type.__name__)}")
        if isinstance(refusal, RecursionError):
            return SchemaError(f"{where} {TOO_DEEP}.")
        return ShardError(f"{where}: {refusal}. Restore the file, or skip such rows with on_error='warn'.")


def _restore(data: Any, *rest: Any) -> ArrowBlock:
    return ArrowBlock(arrow.library().ipc.open_stream(data).read_all(), *rest)


def _each(column: Any) -> list[Any]:
    return [row.copy() for row in column] if isinstance(column, np.ndarray) else column


def _is_run(rows: Ints) -> bool:
    return bool(len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all())


def taken(table: Any, rows: Ints) -> Any:
    """Return these rows of an Arrow table."""
    if not table.num_columns or not len(rows):
        return table.slice(0, 0)
    if _is_run(rows):
        return table.slice(int(rows[0]), len(rows))
    batches = table.to_batches()
    if len(batches) == 1:
        return table.take(arrow.indices(rows))
    # Arrow itself would first copy the whole table into one piece.
    starts = np.cumsum([0, *map(len, batches)])
    parts = grouped(np.searchsorted(starts, rows, "right") - 1)
    pieces = [batches[n].take(arrow.indices(rows[places] - starts[n])) for n, places in parts.items()]
    table, order = arrow.library().Table.from_batches(pieces), np.concatenate(list(parts.values()))
    return table if (order[1:] > order[:-1]).all() else table.take(arrow.indices(np.argsort(order)))


def _merged(blocks: Sequence[Any], numbers: Ints, places: Ints) -> Block | None:
    if not all(type(block) is ArrowBlock and not block.problems for block in blocks):
        return None
    first = blocks[0]
    if sum(block.table.nbytes for block in blocks) > _MOST_MERGED or not all(
        (block.table.schema, block.features, block.names) == (first.table.schema, first.features, first.names)
        for block in blocks
    ):
        return None
    files: list[str] = []
    indexes, rows = [], 0
    for block in blocks:
        indexes.append(block.index + np.array([rows, len(files), 0]))
        files += block.files
        rows += len(block.table)
    starts = np.cumsum([0, *map(len, indexes)])
    table = arrow.library().concat_tables([block.table for block in blocks]).combine_chunks()
    whole = replace(first, table=table, index=np.concatenate(indexes), files=files)
    return whole.take(starts[numbers] + places)
