"""From many records to columns at once: the fast path."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from atdata._samples import extensions
from atdata._samples.batch import SampleBatch, from_columns
from atdata._samples.columns import DECLINED, Transposer, array_type, values
from atdata._samples.extensions import Extensions
from atdata._samples.kinds import required
from atdata._samples.layout import SampleLayout, is_sample_type, layout_of
from atdata._samples.media import Draws, Linked, Media, media_in
from atdata._samples.member_columns import Opened, StoredColumn, columns_of
from atdata._samples.members import MEMBERS, MemberReader
from atdata._samples.mismatch import Mismatch
from atdata._samples.sample import DictSample
from atdata._samples.spans import Spans
from atdata._samples.stacking import Allocate, stack
from atdata._samples.stored_schema import schema_of
from atdata._samples.written import reading
from atdata.errors import ArgumentError

_Find = Callable[[SampleLayout], list[StoredColumn]]


class Decoder:
    """Reads samples as one type. `batch` and `samples` take records that each hold a msgpack map, from
    `skip` bytes in. They return None where they can't vouch for the result, and then `members` reads the
    samples one by one. `member_batch` and `member_samples` do the same for records of ordinary members.
    """

    def __init__(
        self, layout: SampleLayout | None, known: Extensions, codec: str | None, written: type | None = None
    ) -> None:
        """`written` is what `written_type` gives for the schema that the samples were stored with."""
        layout = reading(layout, layout_of(written, known)) if layout and written else layout
        self.layout, self.known, self.codec, self.written = layout, known, codec, written
        self.members = MemberReader(layout, known, codec)
        self.sample_type: type = layout.cls if layout else DictSample
        self.needs_keys = layout is None or any(field.is_key for field in layout.fields)
        self._fields = layout.fields if layout else []
        self.media = list(media_in(layout))
        self.needs_draws = any(marker.random for marker in self.media)
        """Whether samples depend on their random numbers, as random crops do."""
        self.releases_gil = bool(layout and layout.inert and self.media) and all(
            marker.releases_gil for marker in self.media
        )
        """Whether the heavy work runs without the GIL, and none of it is the user's Python."""
        # Only a field that is a file itself is given its draws by column.
        deep = [field.kind for field in self._fields if not isinstance(field.kind, Media)]
        self.takes_members = bool(self._fields) and not any(m.random for kind in deep for m in media_in(kind))
        stored = [field for field in self._fields if not field.is_key]
        self.transposer = Transposer.of(stored) if self.takes_members and self._msgpack_is_ours() else None

    @classmethod
    def of(cls, sample_type: Any, codec: str | None = None, known: Extensions | None = None) -> Decoder:
        """Plan the reading of a type; `codec` is the one that the manifest names, if any."""
        known = known or extensions.current()
        if codec and codec != MEMBERS:
            known.sample_codec(codec)
        if sample_type in (None, DictSample, dict):
            return cls(None, known, codec)
        if not is_sample_type(sample_type):
            raise ArgumentError(f"sample_type must be a class under @atdata.packable, not {sample_type!r}.")
        layout = layout_of(sample_type, known)
        schema_of(layout)  # Refuses a field that can't be stored now, not at the first sample.
        return cls(layout, known, codec)

    def over(self, written: type | None) -> Decoder:
        """Return the decoder of the same type, for samples that were `written` as another."""
        return Decoder(self.layout, self.known, self.codec, written) if written else self

    @property
    def restores(self) -> bool:
        """Whether it reads a field that was stored detached, so that its own schema would misread that."""
        own = [required(field.kind) for field in self._fields]
        return any(isinstance(kind, Linked) and kind.written and kind.written.is_detached for kind in own)

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.layout, self.known, self.codec, self.written)

    def _msgpack_is_ours(self) -> bool:
        module = type(self.known.codecs["msgpack"]).__module__
        return module.startswith("atdata.") and "msgpack" not in self.known.conflicts

    def batch(
        self,
        records: Spans,
        keys: Sequence[str],
        skip: int = 0,
        allocate: Allocate = np.empty,
        draws: Draws = None,
    ) -> SampleBatch[Any] | None:
        return self._batch(partial(self._transposed, records, keys, skip), len(records), allocate, draws)

    def samples(
        self, records: Spans, keys: Sequence[str], skip: int = 0, draws: Draws = None
    ) -> list[Any] | None:
        return self._samples(partial(self._transposed, records, keys, skip), draws)

    def member_batch(
        self, opened: Opened, allocate: Allocate = np.empty, draws: Draws = None
    ) -> SampleBatch[Any] | None:
        return self._batch(partial(columns_of, opened, reader=self.members), len(opened), allocate, draws)

    def member_samples(self, opened: Opened, draws: Draws = None) -> list[Any] | None:
        return self._samples(partial(columns_of, opened, reader=self.members), draws)

    def _batch(self, find: _Find, count: int, allocate: Allocate, draws: Draws) -> SampleBatch[Any] | None:
        if self.layout is None or not self.layout.inert:
            return None
        columns: dict[str, Any] = {}
        shapes = {}
        try:
            for column in find(self.layout):
                field, stored, name = column.field, column.stored, column.field.attribute
                if not field.stacks:
                    columns[name] = _values(column, draws)
                elif isinstance(field.kind, Media) and field.kind.form and isinstance(stored, Spans):
                    shape, dtype = field.kind.form
                    columns[name] = allocate((count, *shape), dtype)
                    for file, draw, out in zip(stored.views(), _each(draws), columns[name], strict=False):
                        field.kind.read(file, draw, out)
                elif (array := array_type(field)) and isinstance(stored, Spans):
                    stacked, shapes[name] = stack(name, stored, field.batching, allocate)
                    columns[name] = array.check(stacked)
                else:
                    columns[name], shapes[name] = stack(
                        name, _values(column, draws), field.batching, allocate
                    )
        except DECLINED:
            return None
        return from_columns(self.layout, columns, count, shapes)

    def _samples(self, find: _Find, draws: Draws) -> list[Any] | None:
        # Files take so long that columns gain nothing, and one that is broken would waste the others.
        if self.layout is None or self.media:
            return None
        try:
            found = find(self.layout)
            columns = [_values(column, draws) for column in found]
        except DECLINED:
            return None
        if self.layout.plain_init:
            return list(map(self.layout.cls, *columns))
        build = partial(self.layout.build, raw=[column.field.attribute for column in found if column.raw])
        try:
            return list(map(build, zip(*columns, strict=True)))
        except Mismatch:
            return None

    def _transposed(
        self, records: Spans, keys: Sequence[str], skip: int, layout: SampleLayout
    ) -> list[StoredColumn]:
        if self.transposer is None or not len(records):
            raise Mismatch("is left to the reference")
        transposed = iter(self.transposer.columns(records, skip))
        columns = []
        for field in layout.fields:
            stored = keys if field.is_key else next(transposed)
            if not isinstance(stored, Spans):
                if isinstance(field.kind, Media):
                    raise Mismatch("is not in every record")
                stored = values(field, stored)
            columns.append(StoredColumn(field, stored, False))
        return columns


def _each(draws: Draws) -> Iterable[int]:
    return repeat(0) if draws is None else draws.tolist()


def _values(column: StoredColumn, draws: Draws) -> list[Any]:
    kind, stored = column.field.kind, column.stored
    if not isinstance(stored, Spans):
        return stored
    if isinstance(kind, Media):
        pairs = zip(stored.views(), _each(draws), strict=False)
        return [kind.read(file, draw, np.empty(*kind.form) if kind.form else None) for file, draw in pairs]
    return list(map((array_type(column.field) or kind).decode, stored.views()))
