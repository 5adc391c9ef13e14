"""Packed rows that have been read: filling them with the pieces of their documents."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata import SampleBatch
from atdata.errors import AtdataError, SchemaError, ShardError
from atdata.kit import Block
from atdata.kit.reading import ViewBlock, place
from atdata.kit.samples import (
    BUFFER,
    DECLINED,
    START,
    STOP,
    Allocate,
    Decoder,
    Draws,
    Mismatch,
    Spans,
    describe,
    from_columns,
    layout_of,
    npy,
)
from atdata.kit.shards import Failed, Ints, Records, ranges, sample_from

_SIZE, _START, _LENGTH = range(3)


def exactly(values: Any, dtype: np.dtype[Any] | None) -> NDArray[Any] | None:
    """Return numbers as an array, or None if that would change one."""
    try:
        array = np.asarray(values)
    except ValueError:
        return None
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        return None
    if (
        array.dtype.kind == "f"
        and type(values) is not np.ndarray
        and any(type(v) is int and v != float(v) for v in values)
    ):
        return None
    if dtype is None or array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype)
        # NumPy would compare an int with a float as two floats.
        back = cast.astype(array.dtype)
    return (
        cast
        if np.array_equal(cast, array, equal_nan=True) and np.array_equal(back, array, equal_nan=True)
        else None
    )


@cache
def _header_by_size(dtype: np.dtype[Any]) -> Callable[[int], bytes]:
    return lru_cache(1 << 14)(lambda size: npy.header_bytes(dtype, (size,)))


def _without_headers(stored: Spans, dtype: np.dtype[Any], sizes: Ints) -> Spans:
    """Knowing each array's header beforehand is many times quicker than parsing it."""
    headers = list(map(_header_by_size(dtype), sizes.tolist()))
    cuts = np.zeros((len(sizes), 3), np.int64)
    cuts[:, 1], cuts[:, 2] = list(map(len, headers)), stored.lengths
    if (cuts[:, 2] - cuts[:, 1] == sizes * dtype.itemsize).all():
        stored.within(cuts[:, :2]).join_into(found := np.empty(cuts[:, 1].sum(), np.uint8))
        if found.tobytes() == b"".join(headers):
            return stored.within(cuts[:, 1:])
    raise Mismatch("is another array")


@dataclass
class PackedBlock(Block):
    counts: Ints
    """How many pieces each row has."""
    documents: ViewBlock
    """One for each piece, row after row."""
    pieces: Ints
    """For each: its document's size, its start there, and its length."""
    length: int
    pads: dict[str, Any]
    dtypes: dict[str, np.dtype[Any]]

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, rows: Ints) -> PackedBlock:
        counts = self.counts[rows]
        used: Any = ranges(self._firsts[rows], counts)
        documents: Any = self.documents.take(used)
        return replace(self, counts=counts, documents=documents, pieces=self.pieces[used])

    @property
    def _firsts(self) -> Ints:
        return np.cumsum(self.counts) - self.counts

    def field_names(self) -> list[str]:
        return list(self.dtypes)

    def decode_batch(
        self, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        layout = decoder.layout
        if not (layout and layout.inert and all(f.stacks and f.name in self.dtypes for f in layout.fields)):
            return None
        out, errors = self.take(places)._filled(allocate)
        try:
            values = {field.attribute: field.kind.decode(out[field.name]) for field in layout.fields}
        except Mismatch:
            return None
        return None if errors else from_columns(layout, values, len(places), {})

    def decode(self, places: Ints, decoder: Decoder | None, draws: Draws) -> list[Any]:
        out, errors = self.take(places)._filled(np.empty)
        rows = ({name: column[row].copy() for name, column in out.items()} for row in range(len(places)))
        return [
            Failed(errors[n]) if n in errors else sample_from(row, None, decoder)
            for n, row in enumerate(rows)
        ]

    def _filled(self, allocate: Allocate) -> tuple[dict[str, NDArray[Any]], dict[int, AtdataError]]:
        """Return the columns, and why some rows are spoiled."""
        pieces, records, firsts = self.pieces, self.documents.step.records, self._firsts
        # A long document may have a piece in many of the rows.
        _, distinct, again = np.unique(records.shards << 42 | records.rows, True, True)
        documents, sizes, problems = records.take(distinct), pieces[distinct, _SIZE], {}
        fields = self._in_place(documents, sizes)
        if fields is None:
            samples = self.documents.decode(distinct, None, None)
            problems = {at: sample.error for at, sample in enumerate(samples) if type(sample) is Failed}
            fields = [self._arrays(name, samples, documents, sizes.tolist(), problems) for name in self.pads]

        # Each row is its pieces and then its padding.
        rows, lengths = np.repeat(np.arange(len(firsts)), self.counts), pieces[:, _LENGTH]
        own = np.arange(len(rows)) + rows
        widths = np.empty(len(rows) + len(firsts), np.int64)
        paddings = firsts + self.counts + np.arange(len(firsts))
        widths[own], widths[paddings] = lengths, self.length - np.add.reduceat(lengths, firsts)
        out = {name: allocate((len(firsts), self.length), dtype) for name, dtype in self.dtypes.items()}

        def fill(name: str, buffers: list[Any], numbers: Ints | int, starts: Ints | int) -> None:
            padding = np.full(widths[paddings].max(), self.pads.get(name, 0), self.dtypes[name])
            table = np.zeros((len(widths), 3), np.int64)
            table[own, BUFFER], table[own, START], table[paddings, BUFFER] = numbers, starts, len(buffers)
            table[:, STOP] = table[:, START] + widths * padding.itemsize
            Spans([*buffers, padding.view(np.uint8)], table).join_into(out[name])

        for name, spans in zip(self.pads, fields, strict=True):
            starts = spans.table[again, START] + pieces[:, _START] * self.dtypes[name].itemsize
            fill(name, spans.buffers, spans.table[again, BUFFER], starts)
        fill("position_ids", [np.arange(lengths.max(), dtype=np.int32).view(np.uint8)], 0, 0)
        segments = np.zeros(len(widths), np.int32)
        segments[own] = np.arange(1, len(rows) + 1) - firsts[rows]
        out["segment_ids"].reshape(-1)[:] = np.repeat(segments, widths)
        spoiled = {row: error for at, error in problems.items() for row in rows[again == at].tolist()}
        return out, {
            row: type(e)(f"{e} It spoils the packed row that it is in.") for row, e in spoiled.items()
        }

    def _in_place(self, records: Records, sizes: Ints) -> list[Spans] | None:
        """Return where each field's numbers lie in the records, if all are stored just as was planned."""
        [branch, *others], single = self.documents.plan.branches, records.single
        transposer = branch.decoder.transposer
        if (
            others
            or single is None
            or single.extension != "msgpack"
            or not transposer
            or branch.decoder.media
        ):
            return None
        with suppress(*DECLINED):
            fields = []
            for name, stored in zip(self.pads, transposer.columns(records, single.skip), strict=True):
                if not isinstance(stored, Spans):
                    return None
                fields.append(_without_headers(stored, self.dtypes[name], sizes))
            return fields
        return None

    def _arrays(
        self,
        name: str,
        samples: list[Any],
        records: Records,
        sizes: list[int],
        problems: dict[int, AtdataError],
    ) -> Spans:
        """Return each document's field. Zeros stand in for one that has a problem, which is noted."""
        dtype, attribute = self.dtypes[name], self._attributes[name]
        arrays: list[Any] = [getattr(sample, attribute, None) for sample in samples]
        for at, (value, size) in enumerate(zip(arrays, sizes, strict=True)):
            if type(value) is np.ndarray and value.dtype == dtype and value.shape == (size,):
                continue
            arrays[at] = None if at in problems else exactly(value, dtype)
            if arrays[at] is None or len(arrays[at]) != size:
                where = place(self.documents.plan, records, at)
                unfit = f"field {name!r} is {describe(value)}, and the first sample's is of {dtype}"
                changed = ShardError(f"{where} has changed since it was packed. Pack it again.")
                problems.setdefault(
                    at, SchemaError(f"{where}: {unfit}. Store one type.") if arrays[at] is None else changed
                )
                arrays[at] = np.zeros(size, dtype)
        return Spans.of([np.ascontiguousarray(array).view(np.uint8).data for array in arrays])

    @property
    def _attributes(self) -> dict[str, str]:
        return {field.name: field.attribute for field in layout_of(self.documents.plan.sample_type).fields}
