"""Documents packed into rows of one length."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata import _kernel
from atdata._ints import Ints, ranges
from atdata._orders.packing import SplitDocuments, WholeDocuments
from atdata._reading import columns, measures
from atdata._reading.composite import Composite
from atdata._reading.decoding import Failed, place, samples_of
from atdata._reading.options import whole_number
from atdata._reading.plan import Plan
from atdata._samples import npy
from atdata._samples.batch import SampleBatch, from_columns
from atdata._samples.columns import DECLINED
from atdata._samples.decoder import Decoder
from atdata._samples.kinds import as_python
from atdata._samples.layout import layout_of
from atdata._samples.media import Draws
from atdata._samples.mismatch import Mismatch, describe
from atdata._samples.rebuild import rebuild
from atdata._samples.sample import DictSample
from atdata._samples.spans import BUFFER, START, STOP, Spans
from atdata._samples.stacking import Allocate
from atdata._shards.records import Block, Records
from atdata._shards.table import Fields
from atdata.errors import ArgumentError, AtdataError, SchemaError, ShardError, _suggest

_IDS = ("position_ids", "segment_ids")
LONGEST_ROW = 1 << 28
_SIZE, _START, _LENGTH = range(3)


def packed(plan: Plan, fields: Any, length: int, split: bool, pad: Any, truncate: bool) -> Plan:
    names = [fields] if isinstance(fields, str) else list(fields) if isinstance(fields, Sequence) else []
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ArgumentError(f"pack takes a field's name, or a list of different names, not {fields!r}.")
    if taken := set(names).intersection(_IDS):
        raise ArgumentError(f"pack makes {taken.pop()!r} itself. Leave it out of the fields.")
    for name in pad if isinstance(pad, Mapping) else ():
        if name not in names:
            raise ArgumentError(f"pad names {name!r}, which is not packed.{_suggest(str(name), names)}")
    length = whole_number("length", length, 1, LONGEST_ROW)
    measures.check_measurable(plan, "pack")
    plan.check_seekable("pack")
    part = columns.narrowed(plan, names, tokens=True)
    sizes = measures.measured(part, measures.length_of(tuple(names)))
    dtypes = _dtypes(part, names, sizes)
    pads = [as_python(pad.get(name, 0) if isinstance(pad, Mapping) else pad) for name in names]
    for name, value, dtype in zip(names, pads, dtypes, strict=True):
        if type(value) not in (bool, int, float) or _exactly([value], np.dtype(dtype)) is None:
            raise ArgumentError(
                f"{name!r} is of {dtype}, which can't be padded with {value!r}. Pad it with another number."
            )
    pads = [
        np.array([value], dtype).tobytes().hex() for value, dtype in zip(pads, dtypes, strict=True)
    ]  # JSON has no NaN.
    options = {"length": length, "split": bool(split), "truncate": bool(truncate)}
    table = Packed([part], fields=names, dtypes=dtypes, pads=pads, **options)  # type: ignore[arg-type]
    table.sizes = sizes
    table.count()
    described = [{"name": name, "type": f"array[{dtype}]"} for name, dtype in table.dtypes.items()]
    return Plan.of(
        [table], Decoder.of(rebuild({"version": 1, "types": [{"name": "Packed", "fields": described}]}))
    )


def _dtypes(plan: Plan, names: list[str], sizes: NDArray[Any]) -> list[str]:
    """Those of the first document that isn't empty."""
    if not sizes.any():
        return ["int64"] * len(names)
    records = measures.records_at(plan, np.array([np.argmax(sizes > 0)]))
    [sample] = samples_of(plan, records, True, None)
    if type(sample) is Failed:
        raise sample.error
    for name in names:
        if _exactly(sample[name], None) is None:
            problem = f"field {name!r} is {describe(sample[name])}, and only numbers are packed"
            raise SchemaError(f"{place(plan, records, 0)}: {problem}.")
    return [np.asarray(sample[name]).dtype.name for name in names]


def _exactly(values: Any, dtype: np.dtype[Any] | None) -> NDArray[Any] | None:
    """Return numbers as an array, or None if that would change one."""
    try:
        array = np.asarray(values)
    except ValueError:
        return None
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        return None
    if dtype is None or array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype)
    return cast if np.array_equal(cast, array, equal_nan=True) else None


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
class _Rows(Block):
    counts: Ints
    records: Records
    """One for each piece, row after row."""
    pieces: Ints

    def take(self, places: Ints) -> _Rows:
        counts = self.counts[places]
        used = ranges(self._firsts[places], counts)
        return _Rows(counts, self.records.take(used), self.pieces[used])

    @cached_property
    def _firsts(self) -> Ints:
        return np.cumsum(self.counts) - self.counts


class Packed(Composite):
    op = "pack"

    def __init__(
        self,
        parts: Sequence[Plan],
        *,
        fields: list[str],
        dtypes: list[str],
        pads: list[str],
        length: int,
        split: bool,
        truncate: bool,
    ) -> None:
        given = {"fields": fields, "dtypes": dtypes, "pads": pads}
        super().__init__(parts, given | {"length": length, "split": split, "truncate": truncate})
        [self._part], self._length, self._split, self._truncate = parts, length, split, truncate
        self._pads = {
            name: np.frombuffer(bytes.fromhex(pad), dtype)[0]
            for name, pad, dtype in zip(fields, pads, dtypes, strict=True)
        }
        self.dtypes = {name: pad.dtype for name, pad in self._pads.items()} | dict.fromkeys(
            _IDS, np.dtype(np.int32)
        )

    @cached_property
    def sizes(self) -> NDArray[Any]:
        return measures.measured(self._part, measures.length_of(tuple(self._pads)))

    @cached_property
    def _rows(self) -> SplitDocuments | WholeDocuments:
        if self._split:
            return SplitDocuments(self.sizes, self._length)
        if not self._truncate and len(over := np.flatnonzero(self.sizes > self._length)):
            raise ArgumentError(
                f"{measures.sample_at(self._part, over[0])} has {self.sizes[over[0]]:,} tokens, and a row "
                f"holds {self._length:,} ({len(over):,} of the samples are too long). Pass split=True to go "
                "on in the next row, or truncate=True to drop the rest."
            )
        return WholeDocuments(self.sizes, self._length, _kernel.native)

    def count(self) -> int:
        return len(self._rows)

    def data_size(self) -> int:
        return max(len(self.sizes) * self._part.sample_size, self.count())

    def read(self, rows: Ints, fields: Fields, strict: bool) -> Block:
        pieces = self._rows.pieces(rows)
        documents, again = np.unique(pieces.documents, return_inverse=True)
        records = self.records_of(self._part, documents, strict, None).take(again)
        table = np.stack([self.sizes[pieces.documents], pieces.starts, pieces.lengths], axis=1)
        return _Rows(pieces.counts, records, table)

    def _filled(
        self, block: _Rows, allocate: Allocate
    ) -> tuple[dict[str, NDArray[Any]], dict[int, AtdataError]]:
        """Return the columns, and why some rows are spoiled."""
        pieces, records, firsts = block.pieces, block.records, block._firsts
        # A long document may have a piece in many of the rows.
        _, distinct, again = np.unique(records.shards << 42 | records.rows, True, True)
        documents, sizes, problems = records.take(distinct), pieces[distinct, _SIZE], {}
        fields = self._in_place(documents, sizes)
        if fields is None:
            samples = samples_of(self._part, documents, False, None)
            problems = {at: sample.error for at, sample in enumerate(samples) if type(sample) is Failed}
            fields = [self._arrays(name, samples, documents, sizes.tolist(), problems) for name in self._pads]

        # Each row is its pieces and then its padding.
        rows, lengths = np.repeat(np.arange(len(firsts)), block.counts), pieces[:, _LENGTH]
        own = np.arange(len(rows)) + rows
        widths = np.empty(len(rows) + len(firsts), np.int64)
        paddings = firsts + block.counts + np.arange(len(firsts))
        widths[own], widths[paddings] = lengths, self._length - np.add.reduceat(lengths, firsts)
        out = {name: allocate((len(firsts), self._length), dtype) for name, dtype in self.dtypes.items()}

        def fill(name: str, buffers: list[Any], numbers: Ints | int, starts: Ints | int) -> None:
            padding = np.full(widths[paddings].max(), self._pads.get(name, 0), self.dtypes[name])
            table = np.zeros((len(widths), 3), np.int64)
            table[own, BUFFER], table[own, START], table[paddings, BUFFER] = numbers, starts, len(buffers)
            table[:, STOP] = table[:, START] + widths * padding.itemsize
            Spans([*buffers, padding.view(np.uint8)], table).join_into(out[name])

        for name, spans in zip(self._pads, fields, strict=True):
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
        [branch, *others], single = self._part.branches, records.single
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
            for name, stored in zip(self._pads, transposer.columns(records, single.skip), strict=True):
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
            arrays[at] = None if at in problems else _exactly(value, dtype)
            if arrays[at] is None or len(arrays[at]) != size:
                where = place(self._part, records, at)
                unfit = f"field {name!r} is {describe(value)}, and the first sample's is of {dtype}"
                changed = ShardError(f"{where} has changed since it was packed. Pack it again.")
                problems.setdefault(
                    at, SchemaError(f"{where}: {unfit}. Store one type.") if arrays[at] is None else changed
                )
                arrays[at] = np.zeros(size, dtype)
        return Spans.of([np.ascontiguousarray(array).view(np.uint8).data for array in arrays])

    @cached_property
    def _attributes(self) -> dict[str, str]:
        return {field.name: field.attribute for field in layout_of(self._part.sample_type).fields}

    def batch(
        self, block: Any, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        layout = decoder.layout
        if (
            layout is None
            or not layout.inert
            or not all(f.stacks and f.name in self.dtypes for f in layout.fields)
        ):
            return None
        out, errors = self._filled(block.take(places), allocate)
        try:
            values = {field.attribute: field.kind.decode(out[field.name]) for field in layout.fields}
        except Mismatch:
            return None
        return None if errors else from_columns(layout, values, len(places), {})

    def samples(self, block: Any, places: Ints, decoder: Decoder, draws: Draws) -> list[Any]:
        out, errors = self._filled(block.take(places), np.empty)
        rows = ({name: column[row].copy() for name, column in out.items()} for row in range(len(places)))
        return [errors.get(number) or self._sample(row, decoder) for number, row in enumerate(rows)]

    def _sample(self, row: dict[str, Any], decoder: Decoder) -> Any:
        try:
            return decoder.layout.decode(row) if decoder.layout else DictSample(row)
        except Mismatch as mismatch:
            return SchemaError(f"{self}: {mismatch.explain(decoder.sample_type.__name__)}")
