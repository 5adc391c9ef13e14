"""From rows to shards, under the type that the whole input was given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from atdata.errors import ArgumentError, AtdataError, FormatError, SchemaError
from atdata.kit.samples import (
    MEMBERS,
    TOO_DEEP,
    ArrayType,
    Decoder,
    Field,
    Kind,
    Media,
    Mismatch,
    Msgpack,
    extensions,
    kinds,
    layout_of,
    required,
)
from atdata.kit.shards import ShardsWriter, tar
from atdata.kit.writing import Packer, SplitEncoder, checked_key, member_of
from atdata_convert._boxes import decoder_over
from atdata_convert._cells import SPELLINGS
from atdata_convert._declared import as_stored, cell_reader
from atdata_convert._picture import Picture
from atdata_convert._shape import Shape
from atdata_convert._survey import Survey

LARGEST = tar.MAX_DATA
_FEW = 32
_ARRAY = kinds.Plugged(ArrayType())

Row = dict[str, Any]
Place = Callable[[int], str]
"""Names the file and the line or row of a batch's nth row."""


class Receiver(Protocol):
    """What a part writes its rows to."""

    def reader_of(self, name: str) -> Callable[[Sequence[str]], list[Any]]: ...
    def classes_of(self, name: str) -> list[str]:
        """Return the names of a column's classes, as the whole result numbers them."""

    def add(self, rows: Sequence[Row], place: Place) -> None: ...


@dataclass(frozen=True)
class Target:
    """What the input becomes."""

    survey: Survey
    sample_type: type | None
    declared: bool
    """False if the type was made from the survey, so that all rows are known to fit it."""
    codec: str | None
    remedy: str = ""
    """For a row that doesn't fit."""

    @property
    def keyed(self) -> bool:
        """Whether the samples bring their own keys, as copied ones do."""
        if self.sample_type is None or not self.survey.columns:
            return True
        return any(field.is_key for field in layout_of(self.sample_type).fields)


def too_large(where: str) -> FormatError:
    return FormatError(f"{where} is over {LARGEST:,} bytes, the limit for one sample. Cut it into several.")


class Sink:
    """Writes consecutive rows of one split, numbered from `first`."""

    def __init__(self, target: Target, shards: ShardsWriter, first: int) -> None:
        assert target.sample_type is not None and target.codec is not None
        self._target, self._layout = target, layout_of(target.sample_type)
        for stated in filter(None, target.survey.stated):
            decoder_over(Decoder.of(target.sample_type), stated, "The input")
        self._encoder = SplitEncoder(shards, target.codec, "The input", first=first)
        self._encode: Callable[..., Any]
        if target.codec == MEMBERS:
            self._encode = Packer(self._layout, MEMBERS).pack
        else:
            codec = extensions.current().sample_codec(target.codec)
            # The same bytes, several times sooner.
            self._encode = msgspec.msgpack.Encoder().encode if type(codec) is Msgpack else codec.encode
        self._fields = {name: f for f in self._layout.fields for name in (*f.members, f.name)}
        self._fields |= {field.name: field for field in self._layout.fields}
        self._key = next((field.name for field in self._layout.fields if field.is_key), None)
        self._odd: dict[str, Shape] = {}
        self._nested: set[str] = set()
        self._pictures: dict[str, Field] = {}
        for name, column in target.survey.columns.items():
            if name not in self._fields:
                continue
            if Picture in column.shape.types and required(self._fields[name].kind).wire is not bytes:
                self._pictures[name] = self._fields[name]
            shape = column.whole()
            if any(Picture in inner.types for inner in shape.within()[1:]):
                self._nested.add(name)
            if any(inner.odd for inner in shape.within()):
                self._odd[name] = shape

    def reader_of(self, name: str) -> Callable[[Sequence[str]], list[Any]]:
        """Return the way from a column's text cells to the values that `add` takes."""
        cells, field = self._target.survey.columns[name].cells, self._fields.get(name)
        kind: Kind | None = field.kind if field and self._target.declared else None
        spelling = cells.verdict()[0] if cells else None
        read = cell_reader(kind, spelling)
        # The survey has checked every cell, so Python's own parsers are enough for those they take.
        plain = kind is None and spelling in (SPELLINGS["int"], SPELLINGS["float"])
        quick = spelling.type if spelling and plain else None

        def read_all(column: Sequence[str]) -> list[Any]:
            if quick:
                with suppress(ValueError):
                    return list(map(quick, column))
            return list(map(read, column))

        return read_all

    def classes_of(self, name: str) -> list[str]:
        return self._target.survey.columns[name].classes or []

    def add(self, rows: Sequence[Row], place: Place) -> None:
        first = self._encoder.count
        try:
            if not self._added_at_once(rows):
                for row in rows:
                    self._add(row)
        except _TooLarge:
            raise too_large(place(self._encoder.count - first)) from None
        except Mismatch as mismatch:
            problem = mismatch.explain(self._layout.name) + self._target.remedy
            raise SchemaError(f"{place(self._encoder.count - first)}: {problem}") from mismatch.__cause__
        except RecursionError:
            raise SchemaError(f"{place(self._encoder.count - first)} {TOO_DEEP}.") from None
        except ArgumentError as error:  # About its key.
            problem = str(error).removeprefix("The input: ")
            raise SchemaError(f"{place(self._encoder.count - first)}: {problem}") from None
        except AtdataError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise SchemaError(
                f"{place(self._encoder.count - first)}: the codec '{self._target.codec}' "
                f"can't write it: {error}."
            ) from error

    def _added_at_once(self, rows: Sequence[Row]) -> bool:
        """Write rows that need no change. Whatever goes wrong is explained when they are added one by one."""
        codec = str(self._target.codec)
        if self._target.declared or self._odd or codec == MEMBERS or len(rows) < _FEW:
            return False
        try:
            payloads = list(map(self._encode, rows))
        except (TypeError, ValueError, OverflowError, RecursionError):
            return False
        return self._encoder.add_numbered(payloads)

    def _add(self, row: Row) -> None:
        row = {
            **row,
            **{name: shape.conformed(row[name]) for name, shape in self._odd.items() if name in row},
        }
        pictures = {f: row[name] for name, f in self._pictures.items() if type(row.get(name)) is Picture}
        if self._target.declared:
            row = self._as_declared(as_stored(self._layout, row))
        else:
            for name in self._odd.keys() & row.keys():
                if self._fields[name] not in pictures:
                    kind = self._fields[name].kind
                    try:
                        row[name] = (
                            as_stored(kind, row[name]) if name in self._nested else kind.encode(row[name])
                        )
                    except Mismatch as mismatch:
                        raise mismatch.within(f".{name}") from None
        key = checked_key(row[self._key]) if self._key else None
        for field in pictures:
            del row[field.name]
        if self._target.codec == MEMBERS:
            payload = self._encode(
                row, {f.name: (member_of(f, one.extension), one.data) for f, one in pictures.items()}
            )
        elif pictures:
            if self._target.codec != "msgpack":
                raise ArgumentError("A sample with a picture needs the codec msgpack, or members.")
            payload = {
                member_of(field, picture.extension): picture.data for field, picture in pictures.items()
            }
            payload["msgpack"] = self._encode(row)
        else:
            payload = self._encode(row)
        if (sum(map(len, payload.values())) if type(payload) is dict else len(payload)) > LARGEST:
            raise _TooLarge
        self._encoder.add(key, payload)

    def _as_declared(self, row: Row) -> Row:
        """A marker crops and cuts at each reading, so what it will read is stored, and not its result."""
        stored = {}
        for field in (field for field in self._layout.fields if isinstance(required(field.kind), Media)):
            name = next((name for name in (field.name, *field.members) if name in row), None)
            if name is not None and row[name] is not None:
                value = as_stored(_ARRAY, row[name]) if type(row[name]) is list else row[name]
                try:
                    stored[field.name] = field.kind.encode(value)
                except Mismatch as mismatch:
                    raise mismatch.within(f".{field.name}") from mismatch.__cause__
        sample = self._layout.decode(row | stored)
        return self._layout.encode(sample, stored)

    @property
    def next_key(self) -> int:
        return self._encoder.progress

    @property
    def count(self) -> int:
        return self._encoder.count


class _TooLarge(Exception):
    pass
