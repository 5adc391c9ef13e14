"""From many msgpack payloads to columns at once: the fast path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np

from atdata import _kernel
from atdata._samples import extensions, kinds
from atdata._samples.arrays import ArrayType
from atdata._samples.batch import SampleBatch, from_columns
from atdata._samples.extensions import Extensions
from atdata._samples.kinds import Mismatch
from atdata._samples.layout import Field, Layout, is_sample_type, layout_of
from atdata._samples.members import MemberReader
from atdata._samples.sample import DictSample
from atdata._samples.schema import schema_of
from atdata._samples.spans import Spans
from atdata._samples.stacking import Allocate, stack
from atdata.errors import ArgumentError, SchemaError

_CODES: dict[Any, str] = {str: "s", bytes: "y", int: "i", float: "f", bool: "b"}
_CODES |= {cls | None: code.upper() for cls, code in _CODES.items()}
_ARRAY, _PACKED = "a", "p"
_DECLINED = (msgspec.DecodeError, Mismatch, SchemaError, RecursionError, ValueError, TypeError, OverflowError)


class Decoder:
    """Reads samples as one type. `batch` and `samples` take records that each hold a msgpack map, from
    `skip` bytes in. They return None where they can't vouch for the result, and then `members` reads the
    samples one by one.
    """

    def __init__(self, layout: Layout | None, known: Extensions, codec: str | None) -> None:
        self.layout, self.known, self.codec = layout, known, codec
        self.members = MemberReader(layout, known, codec)
        self.sample_type: type = layout.cls if layout else DictSample
        self.needs_keys = layout is None or any(field.is_key for field in layout.fields)
        self._fields = layout.fields if layout else []
        self._arrays = [_array_type(field) for field in self._fields]
        stored = [field for field in self._fields if not field.is_key]
        self._transposer = _Transposer.of(stored) if self._fields and self._msgpack_is_ours() else None

    @classmethod
    def of(cls, sample_type: Any, codec: str | None = None, known: Extensions | None = None) -> Decoder:
        """Plan the reading of a type; `codec` is the one that the manifest names, if any."""
        known = known or extensions.current()
        if codec:
            known.sample_codec(codec)
        if sample_type in (None, DictSample, dict):
            return cls(None, known, codec)
        if not is_sample_type(sample_type):
            raise ArgumentError(f"sample_type must be a class under @atdata.packable, not {sample_type!r}.")
        layout = layout_of(sample_type, known)
        schema_of(layout)  # Refuses a field that can't be stored now, not at the first sample.
        return cls(layout, known, codec)

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.layout, self.known, self.codec)

    def _msgpack_is_ours(self) -> bool:
        module = type(self.known.codecs["msgpack"]).__module__
        return module.startswith("atdata.") and "msgpack" not in self.known.conflicts

    def batch(
        self, records: Spans, keys: Sequence[str], skip: int = 0, allocate: Allocate = np.empty
    ) -> SampleBatch[Any] | None:
        if self.layout is None or not self.layout.inert:
            return None
        columns: dict[str, Any] = {}
        shapes = {}
        try:
            for field, array, stored in self._stored(records, keys, skip):
                name = field.attribute
                if not field.stacks:
                    columns[name] = _values(field, array, stored)
                elif array and isinstance(stored, Spans):
                    stacked, shapes[name] = stack(name, stored, field.batching, allocate)
                    columns[name] = array.check(stacked)
                else:
                    return None
        except _DECLINED:
            return None
        return from_columns(self.layout, columns, len(records), shapes)

    def samples(self, records: Spans, keys: Sequence[str], skip: int = 0) -> list[Any] | None:
        if self.layout is None:
            return None
        try:
            columns = [_values(*stored) for stored in self._stored(records, keys, skip)]
        except _DECLINED:
            return None
        if self.layout.plain_init:
            return list(map(self.layout.cls, *columns))
        try:
            return list(map(self.layout.build, zip(*columns, strict=True)))
        except Mismatch:
            return None

    def _stored(
        self, records: Spans, keys: Sequence[str], skip: int
    ) -> list[tuple[Field, ArrayType | None, Any]]:
        if self._transposer is None or not len(records):
            raise Mismatch("is left to the reference")
        columns = iter(self._transposer.columns(records, skip))
        return [
            (field, array, keys if field.is_key else next(columns))
            for field, array in zip(self._fields, self._arrays, strict=True)
        ]


class _Transposer:
    """Gives each field's stored values, checked against its `wire` type: a list, or for arrays `Spans`."""

    def __init__(self, fields: list[Field]) -> None:
        self._names = tuple(field.name for field in fields)
        self._codes = "".join(_ARRAY if _array_type(f) else _CODES.get(f.kind.wire, _PACKED) for f in fields)
        wires = [memoryview if _array_type(field) else field.kind.wire for field in fields]
        self._unpackers = [msgspec.msgpack.Decoder(list[wire]).decode for wire in wires]  # type: ignore[valid-type]
        specs = []
        for number, (field, wire) in enumerate(zip(fields, wires, strict=True)):
            default = msgspec.NODEFAULT if field.default is None else msgspec.UNSET
            specs.append((f"f{number}", wire, msgspec.field(name=field.name, default=default)))
        self._row = msgspec.msgpack.Decoder(msgspec.defstruct("Row", specs, kw_only=True, gc=False)).decode

    @staticmethod
    def of(fields: list[Field]) -> _Transposer | None:
        try:
            return _Transposer(fields)
        except ValueError:  # msgspec takes no quotes or control codes in a name.
            return None

    def columns(self, records: Spans, skip: int) -> list[Any]:
        native = _kernel.native
        columns = native and native.columns(records.buffers, records.table, skip, self._names, self._codes)
        if columns is None:
            return self._twin(records, skip)
        for number, code in enumerate(self._codes):
            if code == _ARRAY:
                columns[number] = records.within(np.ndarray((len(records), 2), np.int64, columns[number]))
            elif code == _PACKED:
                columns[number] = self._unpackers[number](columns[number])
        return columns

    def _twin(self, records: Spans, skip: int) -> list[Any]:
        rows = list(map(self._row, records.views(skip)))
        columns = [_getter(number)(rows) for number in range(len(self._codes))]
        return [
            Spans.of(column) if code == _ARRAY and msgspec.UNSET not in column else column
            for code, column in zip(self._codes, columns, strict=True)
        ]


@cache
def _getter(number: int) -> Callable[[list[Any]], list[Any]]:
    """Return what takes one column from rows. Python specialises a comprehension, but not `attrgetter`."""
    return eval(f"lambda rows: [row.f{number:d} for row in rows]")


def _array_type(field: Field) -> ArrayType | None:
    kind = field.kind
    return kind.field_type if isinstance(kind, kinds.Plugged) and type(kind.field_type) is ArrayType else None


def _values(field: Field, array: ArrayType | None, stored: Any) -> list[Any]:
    decode = field.kind.decode
    if array and isinstance(stored, Spans):
        return list(map(array.decode, stored.views()))
    if field.is_key:
        return list(map(decode, stored))
    if field.default is not None and msgspec.UNSET in stored:
        if field.members or field.name == "msgpack":
            raise Mismatch("may be there under another name")
        return [field.when_absent() if value is msgspec.UNSET else decode(value) for value in stored]
    return stored if field.kind.wire is not Any else list(map(decode, stored))
