"""From an Arrow column to the values of a declared field."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from atdata import Codec
from atdata.errors import AtdataError
from atdata.kit.files import partition_value
from atdata.kit.samples import (
    UNTYPED,
    ArrayType,
    Draws,
    Extensions,
    Kind,
    Unreadable,
    drawing,
    kinds,
    note_picture,
    required,
)
from atdata_arrow import _features as features
from atdata_arrow import _values as arrow
from atdata_arrow._fitting import StoredPicture, array_type_of, as_stored, narrowed

# A list's numbers have no width in Python, and so get none from their column.
_WIDEST = {"i": np.int64, "u": np.int64, "f": np.float64, "b": np.bool_}


@dataclass(frozen=True)
class _Picture(StoredPicture):
    codec: Codec

    def pixels(self) -> Any:
        try:
            pixels = self.codec.decode(self.data)
            note_picture(pixels, self.data)
            return pixels
        except AtdataError:
            raise
        except Exception as error:
            raise Unreadable.because("the picture", error) from error


def decoded(kind: Kind, array: Any, feature: arrow.Feature | None, known: Extensions, draws: Draws) -> Any:
    """Return a list of values or, for arrays of one shape, one array that may be Arrow's own memory."""
    inner, named = required(kind), features.name_of(feature)
    try:
        if (declared := array_type_of(inner)) and (arrays := _arrays(declared, array, named)) is not None:
            return arrays
        values = arrow.values_of(array, feature, partial(_file, known))
    except AtdataError:
        raise
    except (ValueError, KeyError, TypeError, OverflowError, NotImplementedError) as error:
        raise Unreadable(f"its {array.type} can't be read ({error})") from error
    if feature is None and _is_plain(kind, array):
        return values
    if feature == arrow.FROM_FOLDER and inner.wire in (int, float, bool):
        with suppress(ValueError):
            values = [None if text is None else partition_value(inner.wire, text) for text in values]
    if draws is None:
        return [kind.decode(as_stored(kind, value)) for value in values]
    for place, draw in enumerate(draws.tolist()):
        with drawing(draw):
            values[place] = kind.decode(as_stored(kind, values[place]))
    return values


def scalars(kind: Kind, array: Any) -> list[Any] | None:
    """Return a column's values if they are scalars that are of this kind as they come, else None."""
    try:
        plain = arrow.scalar_of(array.type) and _is_plain(kind, array)
        return arrow.plain_values(array) if plain else None
    except ValueError:  # `decoded` explains it.
        return None


def _is_plain(kind: Kind, array: Any) -> bool:
    """Whether a column's values are of this kind as they come, so that none has to be looked at."""
    if array.null_count and not (kind is UNTYPED or isinstance(kind, kinds.Nullable)):
        return False
    kind, stored = required(kind), array.type
    if arrow.extension_of(stored):
        return False
    if isinstance(kind, kinds.Scalar | kinds.ScalarUnion):
        return arrow.scalar_of(stored) in getattr(kind, "options", (kind.wire,))
    if arrow.is_list(stored):
        item = kind.item if isinstance(kind, kinds.Items) and kind.container is list else None
        return kind is UNTYPED or (item is not None and _is_plain(item, array.flatten()))
    if arrow.library().types.is_struct(stored) and isinstance(kind, kinds.Dictionary):
        return kind.key.wire is str and all(_is_plain(kind.value, part) for part in array.flatten())
    return kind is UNTYPED


def _arrays(declared: ArrayType, array: Any, named: str | None) -> Any:
    """Return a column of lists or tensors as arrays, or None to leave it to the slow way."""
    if named in (*features.TENSORS, "Array") or isinstance(array.type, arrow.library().FixedShapeTensorType):
        return None if (numbers := arrow.numbers_of(array)) is None else declared.check(numbers)
    if not arrow.is_list(array.type) or array.null_count or named:
        return None
    stacked = arrow.numbers_of(array)
    numbers = arrow.numbers_of(arrow.items_of(array)[0]) if stacked is None else stacked
    if numbers is not None and declared.name != f"array[{numbers.dtype.type.__name__}]":
        wide = numbers.dtype != np.uint64
        numbers = (
            narrowed(declared, numbers.astype(_WIDEST[numbers.dtype.kind], copy=False)) if wide else None
        )
    if numbers is None or stacked is not None:
        return numbers
    return [numbers[start:stop].copy() for start, stop in pairwise(arrow.items_of(array)[1].tolist())]


def _file(known: Extensions, data: bytes | None, path: str | None, kind: str) -> Any:
    if data is None or (path and not data):
        raise Unreadable(f"it has only the path of its file, {path and path.partition('?')[0]!r}")
    # Each picture's codec goes by the content.
    return _Picture(data, known.codecs["png"]) if kind == "Image" else {"bytes": data, "path": path}
