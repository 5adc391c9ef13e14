"""Where a footer says that each column chunk lies, and what it holds.

pyarrow tells this too, but aborts the process if that part of the footer is damaged. The footer is Thrift,
in its compact encoding; the numbers of the fields are those of parquet.thrift.
"""

from __future__ import annotations

from typing import Any, NamedTuple

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_INT64, _GROUPS = 2, 4
_WIDTHS = {0: 1, _INT64: 8, 3: 8, 5: 8}
"""Bytes in memory of a BOOLEAN, INT64, INT96 and DOUBLE. Any other takes four or more."""


class Chunk(NamedTuple):
    start: int
    stop: int
    size: int
    """Roughly its bytes in memory."""
    has_no_null: bool
    extremes: tuple[int, ...]
    """The least and the greatest, of 64-bit integers."""


def groups_of(footer: bytes) -> list[tuple[int, list[Chunk]]]:
    """Return each row group's number of rows, and its chunks."""
    file = _struct(footer, 0, top=True)[0]
    groups: list[tuple[int, list[Chunk]]] = file[_GROUPS]
    # Some writers leave the total at 0.
    if file[3] not in (0, sum(rows for rows, _ in groups)) or any(rows < 0 for rows, _ in groups):
        raise ValueError("its footer disagrees with itself about the number of rows")
    return groups


def _groups(data: bytes, at: int) -> tuple[list[tuple[int, list[Chunk]]], int]:
    """Keep only a few numbers of each. All fields would take many times the footer's size in memory."""
    groups, (kind, count, at) = [], _list_head(data, at)
    for _ in range(count):
        group, at = _value(data, at, kind)
        groups.append((group[3], list(map(_chunk, group[1]))))
    return groups, at


def _chunk(stored: dict[int, Any]) -> Chunk:
    if stored.get(1) or 3 not in stored:
        raise ValueError("a column of it is encrypted, or lies in another file")
    about = stored[3]
    kind, count, inflated, length, first_page = about[1], about[5], about[6], about[7], about[9]
    start, statistics = min(about.get(11) or first_page, first_page), about.get(12, {})
    ends = (statistics.get(6) or statistics.get(2), statistics.get(5) or statistics.get(1))
    extremes = tuple(int.from_bytes(end, "little", signed=True) for end in ends if end and kind == _INT64)
    # Encodings make numbers far smaller than they are in memory.
    size = max(inflated, count * _WIDTHS.get(kind, 4), 0)
    return Chunk(start, start + length, size, statistics.get(3) == 0, extremes)


def _struct(data: bytes, at: int, top: bool = False) -> tuple[dict[int, Any], int]:
    fields: dict[int, Any] = {}
    number = 0
    while head := data[at]:
        kind, at = head & 15, at + 1
        if head > 15:
            number += head >> 4
        else:
            number, at = _value(data, at, _I16)
        if kind <= _FALSE:
            fields[number] = kind == _TRUE
        elif kind == _STRUCT:
            fields[number], at = _struct(data, at)
        elif _I16 <= kind <= _I64 and (folded := data[at]) < 128:  # Most fields are such, and a call is slow.
            fields[number], at = (folded >> 1) ^ -(folded & 1), at + 1
        elif top and number == _GROUPS and kind == _LIST:
            fields[number], at = _groups(data, at)
        else:
            fields[number], at = _value(data, at, kind)
    return fields, at + 1


def _value(data: bytes, at: int, kind: int) -> tuple[Any, int]:
    if _I16 <= kind <= _I64:
        folded, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
        return (folded >> 1) ^ -(folded & 1), at
    if kind == _STRUCT:
        return _struct(data, at)
    if kind == _BINARY:
        length, at = _varint(data, at)
        return data[at : at + length], at + length
    if kind in (_LIST, _SET):
        kind, count, at = _list_head(data, at)
        items = []
        for _ in range(count):
            item, at = _value(data, at, kind)
            items.append(item)
        return items, at
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        return data[at], at + (8 if kind == _DOUBLE else 1)  # No such field is needed.
    raise ValueError("its footer is malformed")


def _list_head(data: bytes, at: int) -> tuple[int, int, int]:
    """Return the kind of the items, their number, and where the first starts."""
    count, start = (data[at] >> 4, at + 1) if data[at] < 240 else _varint(data, at + 1)
    return data[at] & 15, count, start


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) >= 128:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
        if shift > 63:
            raise ValueError("its footer is malformed")
    return value | byte << shift, at + 1
