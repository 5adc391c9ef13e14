"""Fitting the values of a file, which has few types, to the fields of a class that the user gave."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from atdata.kit.samples import UNTYPED, Kind, Mismatch, kinds, required
from atdata_arrow.tables import fitting
from atdata_convert._cells import MARKS, SPELLINGS, Spelling


def as_stored(kind: Kind, value: Any) -> Any:
    return fitting.as_stored(kind, value, lambda key: cell_reader(key, None))


def cell_reader(kind: Kind | None, spelling: Spelling | None) -> Callable[[str], Any]:
    """Return the way from a text cell to a value: by its column's spelling, unless `kind` says otherwise."""
    inner = required(kind) if kind else UNTYPED
    if inner.wire is str:
        return str if inner is kind else lambda cell: cell or None
    if inner is UNTYPED and spelling is None:
        return lambda cell: cell or None
    if inner is UNTYPED and spelling is not None:
        convert = spelling.convert
        return lambda cell: convert(text) if (text := cell.strip()) and text not in MARKS else None
    readers: list[Callable[[str], Any]] = [spelling.convert] if spelling else []
    readers += {int: [_digits], float: [SPELLINGS["float"].read], bool: [_flag]}.get(inner.wire, [])
    if isinstance(inner, kinds.Choice | kinds.Enumeration | kinds.Moment):
        readers.append(str)
    readers.append(msgspec.json.decode)  # Lists, objects and arrays.

    def read(cell: str) -> Any:
        text = cell.strip()
        for reader in readers if text else ():
            with suppress(ValueError, KeyError, Mismatch, msgspec.DecodeError, RecursionError):
                value = reader(text)
                if inner.wire is Any or type(value) is not inner.wire:
                    inner.decode(as_stored(inner, value))
                return value
        return cell if text and (inner is kind or text not in MARKS) else None

    return read


def _digits(cell: str) -> int:
    """pandas writes 3.0 for 3 in a column with gaps."""
    return int(cell.removesuffix(".0").replace("_", "?"))


def _flag(cell: str) -> bool:
    return {"true": True, "false": False, "1": True, "0": False}[cell.lower()]
