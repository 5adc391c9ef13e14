"""From many msgpack payloads to columns at once: the fast path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from atdata._samples import extensions
from atdata._samples.arrays import ArrayType
from atdata._samples.batch import SampleBatch, from_columns
from atdata._samples.columns import DECLINED, Transposer, array_type, values
from atdata._samples.extensions import Extensions
from atdata._samples.kinds import Mismatch
from atdata._samples.layout import Field, Layout, is_sample_type, layout_of
from atdata._samples.members import MemberReader
from atdata._samples.sample import DictSample
from atdata._samples.schema import schema_of
from atdata._samples.spans import Spans
from atdata._samples.stacking import Allocate, stack
from atdata.errors import ArgumentError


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
        self._arrays = [array_type(field) for field in self._fields]
        stored = [field for field in self._fields if not field.is_key]
        self.transposer = Transposer.of(stored) if self._fields and self._msgpack_is_ours() else None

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
                    columns[name] = values(field, array, stored)
                elif array and isinstance(stored, Spans):
                    stacked, shapes[name] = stack(name, stored, field.batching, allocate)
                    columns[name] = array.check(stacked)
                else:
                    return None
        except DECLINED:
            return None
        return from_columns(self.layout, columns, len(records), shapes)

    def samples(self, records: Spans, keys: Sequence[str], skip: int = 0) -> list[Any] | None:
        if self.layout is None:
            return None
        try:
            columns = [values(*stored) for stored in self._stored(records, keys, skip)]
        except DECLINED:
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
        if self.transposer is None or not len(records):
            raise Mismatch("is left to the reference")
        columns = iter(self.transposer.columns(records, skip))
        return [
            (field, array, keys if field.is_key else next(columns))
            for field, array in zip(self._fields, self._arrays, strict=True)
        ]
