"""From msgpack maps to the stored values of each field: by the kernel, or by msgspec as its twin."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
import numpy as np

from atdata import _kernel
from atdata._samples import kinds
from atdata._samples.arrays import ArrayType
from atdata._samples.layout import Field
from atdata._samples.media import Media
from atdata._samples.mismatch import Mismatch, Unreadable
from atdata._samples.spans import Spans
from atdata.errors import SchemaError

_CODES: dict[Any, str] = {str: "s", bytes: "y", int: "i", float: "f", bool: "b"}
_CODES |= {cls | None: code.upper() for cls, code in _CODES.items()}
SCALAR_CODES = frozenset(_CODES.values())
ARRAY, _PACKED = "a", "p"
DECLINED = (
    msgspec.DecodeError, Mismatch, Unreadable, SchemaError, RecursionError, ValueError, TypeError,
    OverflowError,
)  # fmt: skip
"""What the fast path raises where it can't vouch for the result."""


class Transposer:
    """Gives each field's stored values, checked by its `wire` type: a list, or `Spans` of arrays or files."""

    def __init__(self, fields: list[Field]) -> None:
        self.names = tuple(field.name for field in fields)
        self.codes = "".join(ARRAY if _spanned(f) else _CODES.get(f.kind.wire, _PACKED) for f in fields)
        wires = [memoryview if _spanned(field) else field.kind.wire for field in fields]
        self._unpackers = [msgspec.msgpack.Decoder(list[wire]).decode for wire in wires]  # type: ignore[valid-type]
        specs = []
        for number, (field, wire) in enumerate(zip(fields, wires, strict=True)):
            default = msgspec.NODEFAULT if field.default is None else msgspec.UNSET
            specs.append((f"f{number}", wire, msgspec.field(name=field.name, default=default)))
        self._row = msgspec.msgpack.Decoder(msgspec.defstruct("Row", specs, kw_only=True, gc=False)).decode

    @staticmethod
    def of(fields: list[Field]) -> Transposer | None:
        try:
            return Transposer(fields)
        except ValueError:  # msgspec takes no quotes or control codes in a name.
            return None

    def columns(self, records: Spans, skip: int) -> list[Any]:
        native = _kernel.native
        columns = native and native.columns(records.buffers, records.table, skip, self.names, self.codes)
        if columns is None:
            return self._twin(records, skip)
        for number, code in enumerate(self.codes):
            if code == ARRAY:
                columns[number] = records.within(np.ndarray((len(records), 2), np.int64, columns[number]))
            else:
                columns[number] = self.unpacked(number, columns[number])
        return columns

    def unpacked(self, number: int, column: Any) -> Any:
        """Finish a column of the kernel's, which leaves all but scalars and arrays to msgspec."""
        return self._unpackers[number](column) if self.codes[number] == _PACKED else column

    def _twin(self, records: Spans, skip: int) -> list[Any]:
        rows = list(map(self._row, records.views(skip)))
        columns = [_getter(number)(rows) for number in range(len(self.codes))]
        return [
            Spans.of(column) if code == ARRAY and msgspec.UNSET not in column else column
            for code, column in zip(self.codes, columns, strict=True)
        ]


@cache
def _getter(number: int) -> Callable[[list[Any]], list[Any]]:
    """Return what takes one column from rows. Python specialises a comprehension, but not `attrgetter`."""
    return eval(f"lambda rows: [row.f{number:d} for row in rows]")


def array_type(field: Field) -> ArrayType | None:
    kind = field.kind
    return kind.field_type if isinstance(kind, kinds.Plugged) and type(kind.field_type) is ArrayType else None


def _spanned(field: Field) -> bool:
    return bool(array_type(field)) or isinstance(field.kind, Media)


def values(field: Field, stored: Any) -> list[Any]:
    decode = field.kind.decode
    if field.is_key:
        return list(map(decode, stored))
    if field.default is not None and msgspec.UNSET in stored:
        if field.members or field.name == "msgpack":
            raise Mismatch("may be there under another name")
        return [field.when_absent() if value is msgspec.UNSET else decode(value) for value in stored]
    return stored if field.kind.wire is not Any else list(map(decode, stored))
