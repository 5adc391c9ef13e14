"""Arrow's columns as Python values, each kept exactly."""

from __future__ import annotations

import datetime as dt
import re
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from atdata.errors import require
from atdata.kit.shards import Ints
from atdata_arrow import _features as features
from atdata_arrow._pylists import each, pylist

Feature = Any
"""A tree of `features.py`."""

FROM_FOLDER: Feature = {"_type": "Folder"}
"""Text from a folder's name, which may stand for a number."""

_SCALARS = {
    int: re.compile(r"u?int\d+"),
    float: re.compile("halffloat|float|double"),
    bool: re.compile("bool"),
    str: re.compile("(large_)?string(_view)?"),
    bytes: re.compile(r"(large_)?binary(_view)?|fixed_size_binary\[\d+\]"),
}
_INEXACT = re.compile(r"decimal\d|time\d\d\[|duration\[|arrow\.uuid|timestamp\[ns")


@cache
def library() -> Any:
    return require("pyarrow", extra="parquet", purpose="Reading tables")


def indices(rows: Ints) -> Any:
    # pyarrow.array would import pandas.
    pa = library()
    return pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(np.ascontiguousarray(rows))])


def features_of(schema: Any) -> dict[str, Feature]:
    """Return the features of the columns whose values are more than their Arrow types say."""
    noted = features.features_of(schema)
    return {
        field.name: noted.get(field.name) or {}
        for field in schema
        if features.matters(noted.get(field.name)) or "arrow.json" in str(field.type)
    }


def without_dictionaries(table: Any) -> Any:
    """A few rows would carry their column's whole dictionary along."""
    for number, field in enumerate(table.schema):
        if library().types.is_dictionary(field.type):
            table = table.set_column(number, field.name, table.column(number).cast(field.type.value_type))
    return table


def is_list(kind: Any) -> bool:
    types = library().types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def extension_of(kind: Any) -> str:
    return getattr(kind, "extension_name", "")


def scalar_of(kind: Any) -> type | None:
    """Return the class of a type's values, if they are plain scalars as they come."""
    return _scalar_named(str(kind))


@lru_cache(maxsize=1024)
def _scalar_named(name: str) -> type | None:
    return next((cls for cls, names in _SCALARS.items() if names.fullmatch(name)), None)


def needs_text(kind: Any) -> bool:
    """Whether no field type carries such values exactly."""
    types = library().types
    tests = (types.is_decimal, types.is_time, types.is_duration)
    return any(test(kind) for test in tests) or extension_of(kind) == "arrow.uuid"


def numbers_of(array: Any) -> NDArray[Any] | None:
    """Return a column of numbers, or of lists of them that are all of one shape, as one array."""
    shape = [len(array)]
    if isinstance(array.type, library().FixedShapeTensorType):
        return None if array.null_count or array.storage.flatten().null_count else array.to_numpy_ndarray()
    array = getattr(array, "storage", array)
    while is_list(array.type) and not array.null_count:
        array, offsets = items_of(array)
        lengths = offsets[1:] - offsets[:-1]
        if (lengths != lengths[:1]).any():
            return None
        shape.append(int(lengths[0]) if len(lengths) else 0)
    if array.null_count or is_list(array.type) or extension_of(array.type):
        return None
    numeric = scalar_of(array.type) in (int, float, bool)
    return array.to_numpy(zero_copy_only=False).reshape(shape) if numeric else None


def items_of(lists: Any) -> tuple[Any, Ints]:
    """Return the items of lists of which none is null, and where each list starts and the last ends."""
    if hasattr(lists.type, "list_size") or not len(lists):
        return lists.flatten(), np.arange(len(lists) + 1) * getattr(lists.type, "list_size", 0)
    offsets: Any = np.from_dlpack(lists.offsets)
    first = int(offsets[0])
    return lists.values.slice(first, int(offsets[-1]) - first), offsets - first


def values_of(array: Any, feature: Feature, file: features.FileReader) -> list[Any]:
    """Return a column's values. Decimals, times of day, durations, nanoseconds and UUIDs come as text."""
    values = None if feature is None else features.restored(array, feature, file)
    values = plain_values(array) if values is None else values
    return each(_exact, values) if _INEXACT.search(str(array.type)) else values


def plain_values(array: Any) -> list[Any]:
    """Return a column's values as its Arrow type alone means them."""
    pa, kind = library(), array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        valid = array.is_valid().to_pylist()
        return [_tensor(array.slice(row, 1)) if there else None for row, there in enumerate(valid)]
    if extension_of(kind).startswith("datasets."):
        return plain_values(array.storage)
    if not array.null_count:
        if is_list(kind):
            items, offsets = items_of(array)
            ends = offsets.tolist()
            return list(map(plain_values(items).__getitem__, map(slice, ends, ends[1:])))
        if scalar_of(kind) in (int, float):
            return np.from_dlpack(array).tolist()  # `to_numpy` would import pandas.
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        with suppress(ValueError):  # Nanoseconds are in use.
            return plain_values(array.cast(pa.timestamp("us", kind.tz)))
    return pylist(array)


def _tensor(row: Any) -> NDArray[Any]:
    if (numbers := numbers_of(row)) is None:
        raise ValueError("an array has missing values")
    return numbers[0].copy()


def _exact(value: Any) -> Any:
    if isinstance(value, dt.datetime) and type(value) is not dt.datetime:  # That of pandas.
        whole = not getattr(value, "nanosecond", 0)
        return dt.datetime.combine(value.date(), value.timetz()) if whole else value.isoformat()
    return str(value) if isinstance(value, Decimal | dt.time | dt.timedelta | UUID) else value
