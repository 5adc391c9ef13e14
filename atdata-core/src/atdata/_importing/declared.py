"""Fitting the values of a file, which has few types, to the fields of a class that the user gave."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import numpy as np

from atdata._importing.cells import MARKS, SPELLINGS, Spelling
from atdata._importing.picture import Picture
from atdata._samples import kinds
from atdata._samples.anything import ANYTHING
from atdata._samples.arrays import ArrayType
from atdata._samples.kinds import Kind, Mismatch, convert_each, required
from atdata._samples.layout import Layout
from atdata._samples.sample import same


def takes_marks(kind: Kind | None) -> bool:
    """Whether a cell such as NA is None in a field of this kind."""
    return isinstance(kind, kinds.Nullable) and kind.inner.wire is not str and kind.inner is not ANYTHING


def as_stored(kind: Kind, value: Any) -> Any:
    """Return what `kind.decode` takes for this value. What doesn't fit is left for it to refuse."""
    kind = required(kind)
    if type(value) is Picture:
        if kind.wire is bytes or (isinstance(kind, kinds.Plugged) and kind.field_type.reads_raw_members):
            return value.data
        value = value.pixels()
    if kind is ANYTHING:
        return kind.encode(_with_pixels(value))
    if isinstance(kind, kinds.Plugged) and isinstance(kind.field_type, ArrayType):
        if type(value) is dict and value.keys() == {"data", "shape"}:  # As `to_parquet` writes an array.
            with suppress(ValueError, TypeError, AttributeError):
                return _array(kind.field_type, value["data"]).reshape(value["shape"])
        return _array(kind.field_type, value) if type(value) in (list, np.ndarray) else value
    if isinstance(kind, kinds.Items | kinds.FixedTuple) and type(value) in (list, tuple, np.ndarray):
        values = value.tolist() if type(value) is np.ndarray else list(value)
        items = [kind.item] * len(values) if isinstance(kind, kinds.Items) else kind.items
        plain = all(item.wire is not Any for item in items) and Picture not in map(type, values)
        if len(items) != len(values) or plain:
            return values
        return convert_each([partial(as_stored, item) for item in items], values)
    if isinstance(kind, kinds.Dictionary) and type(value) is dict:
        # JSON's keys are always text.
        key = cell_reader(kind.key, None) if kind.key.wire in (int, float, bool) else str
        stored = {key(k) if type(k) is str else k: as_stored(kind.value, v) for k, v in value.items()}
        return stored if len(stored) == len(value) else value
    if isinstance(kind, Layout) and type(value) is dict:
        stored = dict(value)
        for field in kind.fields:
            for name in value.keys() & {field.name, *field.members}:
                try:
                    stored[name] = as_stored(field.kind, value[name])
                except Mismatch as mismatch:
                    raise mismatch.within(f".{field.name}") from None
        return stored
    return value


def _with_pixels(value: Any) -> Any:
    if type(value) is list:
        return list(map(_with_pixels, value))
    if type(value) is dict:
        return {key: _with_pixels(item) for key, item in value.items()}
    return value.pixels() if type(value) is Picture else value


def _array(declared: ArrayType, value: Any) -> Any:
    try:
        array = np.asarray(value)
    except ValueError:  # Its rows differ in length.
        return value
    if type(value) is list and array.dtype.kind not in "biuf" and not same(array.tolist(), value):
        return value
    with suppress(Mismatch):
        return declared.check(array)
    try:
        dtype = np.dtype(declared.name.removeprefix("array[").removesuffix("]"))
    except TypeError:  # Several are allowed, so there is none to choose.
        return array
    if array.dtype.kind not in "biuf" or type(value) is not list:
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    # A file's decimals have no width, so a narrower float may round them. Nothing else may change.
    rounded = dtype.kind == array.dtype.kind == "f" and (np.isfinite(cast) == np.isfinite(array)).all()
    return cast if rounded or same(cast.tolist(), value) else value


def cell_reader(kind: Kind | None, spelling: Spelling | None) -> Callable[[str], Any]:
    """Return the way from a text cell to a value: by its column's spelling, unless `kind` says otherwise."""
    inner = required(kind) if kind else ANYTHING
    if inner.wire is str:
        return str if inner is kind else lambda cell: cell or None
    if inner is ANYTHING and spelling is None:
        return lambda cell: cell or None
    if inner is ANYTHING and spelling is not None:
        convert = spelling.convert
        return lambda cell: convert(text) if (text := cell.strip()) else None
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
