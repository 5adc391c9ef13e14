"""From many msgpack payloads to columns at once: the fast path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import msgspec

from atdata._samples import extensions, kinds, npy
from atdata._samples.arrays import ArrayType
from atdata._samples.batch import SampleBatch, from_columns
from atdata._samples.extensions import Extensions
from atdata._samples.kinds import Mismatch
from atdata._samples.layout import Field, Layout, is_sample_type, layout_of
from atdata._samples.members import MemberReader
from atdata._samples.sample import DictSample
from atdata._samples.schema import schema_of
from atdata.errors import ArgumentError

Payloads = Sequence[bytes | memoryview]
"""Each holds a msgpack map, from `skip` bytes in."""

_SHORT = 4096


class Decoder:
    """Reads samples as one type. `batch` and `samples` return None where they can't vouch for the
    result, and then `members` reads the samples one by one.
    """

    def __init__(self, layout: Layout | None, known: Extensions, codec: str | None) -> None:
        self.layout, self.known, self.codec = layout, known, codec
        self.members = MemberReader(layout, known, codec)
        self.sample_type: type = layout.cls if layout else DictSample
        self.needs_keys = layout is None or any(field.is_key for field in layout.fields)
        self._fields = layout.fields if layout else []
        self._arrays = [_array_type(field) for field in self._fields]
        self._getters = list(map(_getter, range(len(self._fields))))
        self._decode = self._compile() if self._fields and self._msgpack_is_ours() else None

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

    def _compile(self) -> Any:
        specs: list[Any] = []
        for number, (field, array) in enumerate(zip(self._fields, self._arrays, strict=True)):
            optional = field.default is not None or field.is_key
            default = msgspec.UNSET if optional else msgspec.NODEFAULT
            spec = msgspec.field(name=field.name, default=default)
            specs.append((f"f{number}", memoryview if array else field.kind.wire, spec))
        try:
            return msgspec.msgpack.Decoder(msgspec.defstruct("Row", specs, kw_only=True, gc=False)).decode
        except ValueError:  # msgspec takes no quotes or control codes in a name.
            return None

    def batch(self, records: Payloads, keys: Sequence[str], skip: int = 0) -> SampleBatch[Any] | None:
        if self.layout is None or not self.layout.inert:
            return None
        columns = self._columns(records, keys, skip, stack=True)
        if columns is None:
            return None
        named = {field.attribute: column for field, column in zip(self._fields, columns, strict=True)}
        return from_columns(self.layout, named, len(records))

    def samples(self, records: Payloads, keys: Sequence[str], skip: int = 0) -> list[Any] | None:
        columns = self._columns(records, keys, skip, stack=False)
        if columns is None or self.layout is None:
            return None
        if self.layout.plain_init:
            return list(map(self.layout.cls, *columns))
        try:
            return list(map(self.layout.build, zip(*columns, strict=True)))
        except Mismatch:
            return None

    def _columns(self, records: Payloads, keys: Sequence[str], skip: int, stack: bool) -> list[Any] | None:
        if self._decode is None or not records:
            return None
        # Cut one at a time, since views that pile up set off the garbage collector. Short bytes are copied.
        if type(records[0]) is bytes and len(records[0]) > _SHORT:
            payloads: Any = (memoryview(record)[skip:] for record in records)
        else:
            payloads = map(itemgetter(slice(skip, None)), records)
        columns = []
        try:
            rows = list(map(self._decode, payloads))
            for field, array, getter in zip(self._fields, self._arrays, self._getters, strict=True):
                if field.is_key:
                    columns.append(list(map(field.kind.decode, keys)))
                    continue
                column = _column(field, array, getter(rows), stack and field.stacks)
                if column is None:
                    return None
                columns.append(column)
        except (msgspec.DecodeError, Mismatch, RecursionError, ValueError, TypeError, OverflowError):
            return None
        return columns


@cache
def _getter(number: int) -> Callable[[list[Any]], list[Any]]:
    """Return what takes one column from rows. Python specialises a comprehension, but not `attrgetter`."""
    return eval(f"lambda rows: [row.f{number:d} for row in rows]")


def _array_type(field: Field) -> ArrayType | None:
    kind = field.kind
    return kind.field_type if isinstance(kind, kinds.Plugged) and type(kind.field_type) is ArrayType else None


def _column(field: Field, array: ArrayType | None, stored: list[Any], stack: bool) -> Any:
    if field.default is not None and msgspec.UNSET in stored:
        if stack or field.members or field.name == "msgpack":  # It may be there under another name.
            return None
        decode = field.kind.decode
        return [field.when_absent() if value is msgspec.UNSET else decode(value) for value in stored]
    if stack:
        stacked = npy.load_stacked(stored) if array else None
        return array.check(stacked) if array and stacked is not None else None
    if array:
        return list(map(array.decode, stored))
    return stored if field.kind.wire is not Any else list(map(field.kind.decode, stored))
