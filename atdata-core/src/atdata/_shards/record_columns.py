"""The columns of a shard's records: its keys, its members, and the fields within those."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from atdata import _kernel
from atdata._ints import Ints
from atdata._samples import cells, extensions
from atdata._samples.cells import Cells
from atdata._samples.files import PICTURES
from atdata._samples.members import MemberReader
from atdata._samples.spans import Spans
from atdata._samples.summary import Column, Path, limit_columns
from atdata._shards import tar
from atdata._shards.grouping import open_record, text
from atdata._shards.opening import members_of
from atdata._shards.records import Lost, Records

KEYS: Path = ()
PATTERN: Path = ("",)
"""Of each row: the place of its members' extensions among `patterns`."""
_MOST_PATTERNS = 64
_TEXT_SHARE, _ANY_TEXT = 0.03, 4096
"""A column's different texts are kept if they take at most this share of the tar, or this many bytes."""
_TRIAL = 1024
"""Rows after which texts that are far too long are given up, to save time."""
_CODES = {str: "S", int: "I", float: "F", bool: "B", bytes: "a"}
_FILES = frozenset((*PICTURES, "npy"))


def is_number(key: str) -> bool:
    return key.isascii() and key.isdigit() and (len(key) == 6 or (6 < len(key) <= 18 and key[0] != "0"))


def add_keys(column: Column, rows: Ints, keys: Sequence[str | None]) -> None:
    """A key that is spelled like a number of ours is kept as that number."""
    column.add(rows, [int(key) if key and is_number(key) else key for key in keys])


def key_cells(keys: Sequence[str | None]) -> Cells:
    add_keys(column := Column(most_text=np.inf), np.arange(len(keys)), keys)
    return column.cells(len(keys))


class RecordColumns:
    """It never raises. What can't be decoded is noted as lost, and reading that row will say why."""

    def __init__(self) -> None:
        self.count, self.lost, self._size = 0, False, 0
        self.patterns: dict[tuple[str, ...], int] | None = {}
        self._keys, self._pattern = Column(most_text=np.inf), Column()
        self._members: dict[str, Column] = {}
        self._reader = MemberReader(None, extensions.current(), None)

    def add(self, records: Records) -> None:
        if 0 < (room := _TRIAL - self.count) <= len(records):
            self._add(records[:room])
            self._drop_texts(4 * _TEXT_SHARE)
            records = records[room:]
        if len(records):
            self._add(records)

    def _drop_texts(self, share: float) -> None:
        for _, column in (found for member in self._members.values() for found in member.tree(())):
            if column.text_size > max(share * self._size, _ANY_TEXT):
                column.drop_texts()

    def _add(self, records: Records) -> None:
        rows = np.arange(self.count, self.count + len(records))
        self.count += len(records)
        self._size += int((records.lengths + (tar.BLOCK - 1) & -tar.BLOCK).sum())
        found = None if records.problems() else members_of(records)
        if found is None:
            for place, record in enumerate(records.each()):
                self._add_one(rows[place : place + 1], record)
            return
        keys, members, present = found
        self._add_keys(rows, keys)
        patterns, which = (
            (present[:1], 0) if present.all() else np.unique(present, axis=0, return_inverse=True)
        )
        self._add_patterns(rows, [tuple(np.array(list(members), object)[own]) for own in patterns], which)
        for (extension, spans), here in zip(members.items(), present.T, strict=True):
            self._add_member(extension, rows[here], spans if here.all() else spans.take(np.flatnonzero(here)))
        limit_columns(self._members.values())

    def _add_one(self, row: Ints, record: memoryview | Lost) -> None:
        try:
            key, members = ("", {}) if isinstance(record, Lost) else open_record(record)
        except (EOFError, tar.BadHeader):
            members = {}
        if not members:
            self.lost = True
            return self._keys.note(row, cells.LOST)
        add_keys(self._keys, row, [key])
        self._add_patterns(row, [tuple(members)], 0)
        for extension, data in members.items():
            self._add_member(extension, row, Spans.of([data]))

    def _add_keys(self, rows: Ints, keys: Spans) -> None:
        length = int(keys.lengths[0])
        if 6 <= length <= 18 and (keys.lengths == length).all():
            digits = keys.heads(length) - np.uint8(ord("0"))
            if digits.max() <= 9 and (length == 6 or digits[:, 0].all()):
                return self._keys.note(rows, cells.INT, int=digits @ 10 ** np.arange(length)[::-1])
        add_keys(self._keys, rows, [text(bytes(key)) for key in keys.views()])

    def _add_patterns(self, rows: Ints, patterns: list[tuple[str, ...]], which: Any) -> None:
        if self.patterns is not None:
            codes = [self.patterns.setdefault(tuple(sorted(own)), len(self.patterns)) for own in patterns]
            self._pattern.note(rows, cells.INT, int=np.array(codes)[np.ravel(which)])
            plain = all(name.isprintable() for own in patterns for name in own)
            if len(self.patterns) > _MOST_PATTERNS or not plain:
                self.patterns, self._members = None, {}

    def _add_member(self, extension: str, rows: Ints, spans: Spans) -> None:
        if self.patterns is None or not len(rows):
            return
        if extension not in self._members:
            self._members[extension] = Column.of_member(hashed=extension != "msgpack")
        column = self._members[extension]
        if extension.rpartition(".")[2] in _FILES:
            return column.add_spans(rows, spans)
        if extension == "msgpack" and _add_documents(column, rows, spans):
            return
        try:
            values = self._reader.decode_each(extension, spans.views())
        except Exception:
            if len(rows) == 1:
                return column.note(rows, cells.LOST)
            for half in np.array_split(np.arange(len(rows)), 2):
                self._add_member(extension, rows[half], spans.take(half))
            return
        column.add(rows, values)

    def columns(self) -> Iterator[tuple[Path, Cells, bool]]:
        """Yield each column, and whether all that lies within its maps has columns too."""
        self._drop_texts(_TEXT_SHARE)
        yield KEYS, self._keys.cells(self.count), False
        yield PATTERN, self._pattern.cells(self.count), False
        for extension in sorted(self._members):
            for path, column in self._members[extension].tree((extension,)):
                yield path, column.cells(self.count), column.children is not None


def _add_documents(column: Column, rows: Ints, spans: Spans) -> bool:
    """The quick way for maps that are all like the first. Decoding them whole is its twin."""
    first: Any = None
    with suppress(msgspec.DecodeError, RecursionError, TypeError, ValueError):
        first = msgspec.msgpack.decode(spans.view(0), type=dict[str, Any])
    if not (_kernel.native and first) or first.keys() & {"__atdata__", "bytes"} or spans.lengths.min() < 3:
        return False
    heads = spans.heads(1 if len(first) < 16 else 3)  # They hold the number of fields.
    plain = "".join(_CODES.get(type(value), "r") for value in first.values())
    long = [(column.children or {}).get(name) for name in first]
    quick = "".join("t" if c == "S" and own and own.long else c for c, own in zip(plain, long, strict=True))
    for codes in dict.fromkeys((quick, plain)):  # Only the second takes None among long texts.
        if (found := _kernel.native.columns(spans.buffers, spans.table, 0, tuple(first), codes)) is not None:
            break
    if found is None or (heads != heads[0]).any():
        return False
    for number, code in enumerate(codes):
        if code in "art":
            found[number] = spans.within(np.ndarray((len(rows), 2), np.int64, found[number]))
        if code == "r" and not _are_lists(found[number]):
            try:
                found[number] = list(map(msgspec.msgpack.decode, found[number].views()))
            except (msgspec.DecodeError, TypeError, ValueError):
                return False
    column.note(rows, cells.MAP, size=len(first))
    for name, code, values in zip(first, codes, found, strict=True):
        if (child := column.child(name)) is None:
            break
        if not isinstance(values, Spans):
            child.add(rows, values)
        elif code == "a":
            child.add_spans(rows, values)
        elif code == "t":
            sizes = np.frombuffer(_kernel.native.characters(values.buffers, values.table), np.int64)
            child.note(rows, cells.TEXT, size=sizes, hash=values.hashes())
        else:
            child.note(rows, cells.LIST, size=list(map(_items_in, values.views())), hash=values.hashes())
    return True


def _are_lists(values: Spans) -> bool:
    tags = values.heads(1)
    return bool(((tags >> 4 == 9) | (tags >> 1 == 0xDC >> 1)).all())


def _items_in(packed: memoryview) -> int:
    return packed[0] & 15 if packed[0] < 0xA0 else int.from_bytes(packed[1 : 3 + 2 * (packed[0] & 1)])
