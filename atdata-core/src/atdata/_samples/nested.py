"""From a column of numbers, lists or dicts to arrays."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata._samples import kinds
from atdata._samples.derived import fields_of
from atdata._samples.layout import Field, is_sample_type, layout_of
from atdata._samples.markers import Pad, Ragged
from atdata._samples.stacking import stack

_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64}


def as_arrays(column: Any, field: Field | None = None) -> Any:
    """Return a column as `SampleBatch.to_numpy` gives it."""
    if hasattr(column, "__array__"):
        return np.asarray(column)
    if hasattr(type(column), "to_numpy"):
        return column.to_numpy()
    if isinstance(column, Mapping):
        return {name: as_arrays(own) for name, own in column.items()}
    if (inner := inner_columns(column)) is not None:
        cls = type(column[0])
        fields = {own.name: own for own in layout_of(cls).fields} if is_sample_type(cls) else {}
        return {name: as_arrays(own, fields.get(name)) for name, own in inner.items()}
    if field and isinstance(field.batching, Pad):
        return stack(field.name, column, field.batching, np.empty)[0]
    if len(column) and isinstance(column[0], Enum):
        column = [value.value if isinstance(value, Enum) else value for value in column]
    number = number_in(field.kind) if field else None
    if (
        not (field and isinstance(field.batching, Ragged))
        and (whole := one_array(column, number)) is not None
    ):
        return whole
    if all(isinstance(value, list | tuple) for value in column) and number is None:
        items = one_array(list(chain.from_iterable(column)))  # An empty list takes the others' dtype.
        number = None if items is None else {"b": bool, "i": int, "f": float}.get(items.dtype.kind)
    rows = [one_array(v, number) if isinstance(v, list | tuple) else _if_array(v) for v in column]
    return np.fromiter(column, object, len(column)) if any(row is None for row in rows) else rows


def _if_array(value: Any) -> NDArray[Any] | None:
    return np.asarray(value) if hasattr(value, "__array__") and not isinstance(value, np.generic) else None


def inner_columns(values: list[Any]) -> dict[str, list[Any]] | None:
    """Return dicts or samples as a column for each name, or None unless all have the same names."""
    if not len(values) or not all(
        issubclass(c, Mapping) or is_sample_type(c) for c in set(map(type, values))
    ):
        return None
    rows = list(map(fields_of, values))
    names = rows[0].keys()
    if not names or not all(isinstance(name, str) for name in names) or any(r.keys() != names for r in rows):
        return None
    return {name: [row[name] for row in rows] for name in names}


def number_in(kind: kinds.Kind) -> type | None:
    """Return bool, int or float for a kind that is such a number, or lists of it to any depth."""
    while isinstance(kind := kinds.required(kind), kinds.Items):
        kind = kind.item
    return kind.wire if isinstance(kind, kinds.Scalar) and kind.wire in _DTYPES else None


def one_array(values: Any, number: type | None = None) -> NDArray[Any] | None:
    """Return numbers, or lists or arrays of one shape, as one array. Return None if none holds all exactly.

    With `number`, the result is at least of that type's dtype, also where there are no values.
    """
    shape, types = [len(values)], set(map(type, values))
    while types and types <= {list, tuple}:
        if len(lengths := set(map(len, values))) > 1:
            return None
        shape.append(lengths.pop())
        values = list(chain.from_iterable(values))
        types = set(map(type, values))
    if types and all(hasattr(cls, "__array__") for cls in types):
        arrays = list(map(np.asarray, values))
        if len({(array.dtype, array.shape) for array in arrays}) == 1:
            return np.stack(arrays).reshape(*shape, *arrays[0].shape)
    if any(issubclass(cls, np.generic) for cls in types):
        values = list(map(kinds.as_python, values))
        types = set(map(type, values))
    flat = _numbers(values, types | {number} if number else types or {float})
    return None if flat is None else flat.reshape(shape)


def _numbers(values: list[Any], types: set[type]) -> NDArray[Any] | None:
    if not types <= _DTYPES.keys():
        return None
    if float in types:
        exact = types == {float} or all(type(value) is float or abs(value) <= 1 << 53 for value in values)
        return np.array(values, np.float64) if exact else None
    try:
        return np.array(values, np.int64 if int in types else np.bool_)
    except OverflowError:
        return np.array(values, np.uint64) if min(values) >= 0 and max(values) < 1 << 64 else None
