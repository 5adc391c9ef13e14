"""Fitting a table's values, which have few types, to the kinds that a class declares."""

from __future__ import annotations

import datetime as dt
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata._samples import kinds
from atdata._samples.anything import ANYTHING
from atdata._samples.arrays import ArrayType
from atdata._samples.extensions import Codec
from atdata._samples.kinds import Kind, Mismatch, Unreadable, convert_each, required
from atdata._samples.layout import Layout
from atdata._samples.sample import same
from atdata.errors import AtdataError


@dataclass(frozen=True)
class StoredPicture:
    data: bytes = field(repr=False)
    codec: Codec

    def pixels(self) -> Any:
        try:
            return self.codec.decode(self.data)
        except AtdataError:
            raise
        except Exception as error:
            raise Unreadable.because("the picture", error) from error


def array_type_of(kind: Kind) -> ArrayType | None:
    field_type = kind.field_type if isinstance(kind, kinds.Plugged) else None
    return field_type if isinstance(field_type, ArrayType) else None


def as_stored(kind: Kind, value: Any) -> Any:
    """Return what `kind.decode` takes for this value. What doesn't fit is left for it to refuse."""
    kind = required(kind)
    if kind.wire is bytes or (isinstance(kind, kinds.Plugged) and kind.field_type.reads_raw_members):
        if type(value) is dict and value.keys() == {"bytes", "path"}:
            return value["bytes"]
        if type(value) is StoredPicture:
            return value.data
    if kind is ANYTHING:
        return kind.encode(_with_pixels(value))
    if type(value) is StoredPicture:
        return value.pixels()
    if kind.wire is str and type(value) is dt.datetime:
        return value.isoformat()
    if (declared := array_type_of(kind)) and type(value) is list:
        with suppress(ValueError):  # Its rows may differ in length.
            array = np.asarray(value)
            if array.dtype.kind in "biuf" or same(array.tolist(), value):
                fitted = narrowed(declared, array)
                return value if fitted is None else fitted
    if isinstance(kind, kinds.Items | kinds.FixedTuple) and type(value) in (list, np.ndarray):
        values = value.tolist() if type(value) is np.ndarray else value
        items = [kind.item] * len(values) if isinstance(kind, kinds.Items) else kind.items
        fits = len(items) == len(values)
        return convert_each([partial(as_stored, item) for item in items], values) if fits else values
    if isinstance(kind, kinds.Dictionary) and type(value) is dict:
        return {key: as_stored(kind.value, item) for key, item in value.items()}
    if isinstance(kind, Layout) and type(value) is dict:
        inner = {name: part.kind for part in kind.fields for name in (*part.members, part.name)}
        return {name: as_stored(inner[name], item) if name in inner else item for name, item in value.items()}
    return value


def _with_pixels(value: Any) -> Any:
    if type(value) is dict:
        return {key: _with_pixels(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_with_pixels, value))
    return value.pixels() if type(value) is StoredPicture else value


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
