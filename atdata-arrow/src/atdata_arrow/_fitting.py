"""Fitting a table's values, which have few types, to the kinds that a class declares."""

from __future__ import annotations

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.kit.samples import (
    UNTYPED,
    ArrayType,
    Kind,
    Media,
    Mismatch,
    SampleLayout,
    convert_each,
    extensions,
    kinds,
    required,
    same,
)

KeyReader = Callable[[Kind], Callable[[str], Any]]
"""Gives the way from text to a key of some kind, for a format whose keys are always text."""


@dataclass(frozen=True)
class StoredPicture(ABC):
    data: bytes = field(repr=False)

    @abstractmethod
    def pixels(self) -> Any: ...


def kind_of_listed_pictures() -> Kind:
    """Pictures in a list can't be members, so they are of a type that keeps their files."""
    found = next(filter(None, (known.for_name("image") for known in extensions.current().field_types)), None)
    return kinds.Plugged(found) if found else kinds.Scalar(bytes)


def array_type_of(kind: Kind) -> ArrayType | None:
    field_type = kind.field_type if isinstance(kind, kinds.Plugged) else None
    return field_type if isinstance(field_type, ArrayType) else None


def as_stored(kind: Kind, value: Any, keys: KeyReader | None = None) -> Any:
    """Return what `kind.decode` takes for this value. What doesn't fit is left for it to refuse."""
    kind = required(kind)
    if kind.wire is bytes or (isinstance(kind, kinds.Plugged) and kind.field_type.reads_raw_members):
        if type(value) is dict and value.keys() == {"bytes", "path"}:
            return value["bytes"]
        if isinstance(value, StoredPicture):
            return value.data
        if isinstance(kind, Media) and type(value) is dict:
            return _array(kind.array, value)
    if kind is UNTYPED:
        return kind.encode(_with_pixels(value))
    if isinstance(value, StoredPicture):
        return value.pixels()
    if kind.wire is str and type(value) is dt.datetime:
        return value.isoformat()
    if declared := array_type_of(kind):
        return _array(declared, value)
    if isinstance(kind, kinds.Items | kinds.FixedTuple) and type(value) in (list, tuple, np.ndarray):
        values = value.tolist() if type(value) is np.ndarray else list(value)
        items = [kind.item] * len(values) if isinstance(kind, kinds.Items) else kind.items
        if len(items) != len(values) or (
            kind.wire is not Any and set(map(type, values)) <= {int, float, str}
        ):
            return values
        return convert_each([partial(as_stored, item, keys=keys) for item in items], values)
    if isinstance(kind, kinds.Dictionary) and type(value) is dict:
        read = keys(kind.key) if keys and kind.key.wire in (int, float, bool) else str
        stored = {read(k) if type(k) is str else k: as_stored(kind.value, v, keys) for k, v in value.items()}
        return stored if len(stored) == len(value) else value
    if isinstance(kind, SampleLayout) and type(value) is dict:
        value = dict(value)
        for part in kind.fields:
            for name in value.keys() & {part.name, *part.members}:
                try:
                    value[name] = as_stored(part.kind, value[name], keys)
                except Mismatch as mismatch:
                    raise mismatch.within(f".{part.name}") from None
    return value


def _array(declared: ArrayType, value: Any) -> Any:
    if type(value) is dict and value.keys() == {"data", "shape"}:  # As `to_parquet` writes an array.
        with suppress(ValueError, TypeError, AttributeError):
            return _array(declared, value["data"]).reshape(value["shape"])
    if type(value) is list:
        with suppress(ValueError):  # Its rows may differ in length.
            array = np.asarray(value)
            if array.dtype.kind in "biuf" or same(array.tolist(), value):
                return value if (fitted := narrowed(declared, array)) is None else fitted
    return value


def _with_pixels(value: Any) -> Any:
    if type(value) is dict:
        return {key: _with_pixels(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_with_pixels, value))
    return value.pixels() if isinstance(value, StoredPicture) else value


def narrowed(declared: ArrayType, array: NDArray[Any]) -> NDArray[Any] | None:
    """Return the numbers of a list in the declared dtype, or None if that would change them."""
    with suppress(Mismatch):
        return declared.check(array)
    if "|" in declared.name or array.dtype.kind not in "biuf":
        return None
    try:
        with np.errstate(all="ignore"):
            cast = array.astype(declared.name.removeprefix("array[").removesuffix("]"))
            if cast.dtype.kind == array.dtype.kind == "f":  # A narrower float may round.
                return cast if (np.isfinite(cast) == np.isfinite(array)).all() else None
            return cast if ((cast == array) & (cast.astype(array.dtype) == array)).all() else None
    except TypeError:
        return None
