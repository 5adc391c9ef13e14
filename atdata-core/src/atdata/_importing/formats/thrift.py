"""Thrift's compact protocol, in which Parquet describes its pages and columns."""

from __future__ import annotations

from typing import IO, Any

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)


def struct(file: IO[bytes]) -> dict[int, Any]:
    """Return its fields by number. Damage raises `IndexError`, `ValueError` or `RecursionError`."""
    fields: dict[int, Any] = {}
    number = 0
    while byte := file.read(1)[0]:
        number, kind = number + (byte >> 4) if byte >> 4 else _value(file, _I16), byte & 15
        fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else _value(file, kind)
    return fields


def _value(file: IO[bytes], kind: int) -> Any:
    if kind in (_I16, _I32, _I64):
        folded = varint(file)
        return (folded >> 1) ^ -(folded & 1)
    if kind == _STRUCT:
        return struct(file)
    if kind == _LIST:
        count, kind = divmod(file.read(1)[0], 16)
        return [_value(file, kind) for _ in range(varint(file) if count == 15 else count)]
    if kind == _BINARY:  # No text is needed, and a page's least value may be large.
        file.seek(min(varint(file), 1 << 31) + file.tell())
        return None
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        return file.read(8 if kind == _DOUBLE else 1)[0]
    raise ValueError(f"it has a field of the type {kind}")


def varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        value |= ((byte := file.read(1)[0]) & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number is too long")
