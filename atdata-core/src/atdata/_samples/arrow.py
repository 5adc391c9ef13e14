"""Arrow's columns as Python values, each kept exactly."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata._ints import Ints
from atdata.errors import require

Feature = Mapping[str, Any]
"""What Hugging Face's datasets note about a column whose values are more than its Arrow type says."""

FROM_FOLDER: Feature = {"_type": "Folder"}
"""Text from a folder's name, which may stand for a number."""
TENSORS = ("Array2D", "Array3D", "Array4D", "Array5D")
FILES = ("Image",)


@cache
def library() -> Any:
    return require("pyarrow", extra="parquet", purpose="Reading tables")


def indices(rows: Ints) -> Any:
    # pyarrow.array would import pandas.
    pa = library()
    return pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(np.ascontiguousarray(rows))])


def features_of(schema: Any) -> dict[str, Feature]:
    try:
        noted = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        found = {name: feature for name, feature in noted.items() if type(feature) is dict}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}
    return {name: feature for name, feature in found.items() if feature.get("_type") in (*TENSORS, *FILES)}


def without_dictionaries(table: Any) -> Any:
    """A few rows would carry their column's whole dictionary along."""
    for number, field in enumerate(table.schema):
        if library().types.is_dictionary(field.type):
            table = table.set_column(number, field.name, table.column(number).cast(field.type.value_type))
    return table


@cache
def is_list(kind: Any) -> bool:
    types = library().types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def extension_of(kind: Any) -> str:
    return getattr(kind, "extension_name", "")


@cache
def scalar_of(kind: Any) -> type | None:
    """Return the class of a type's values, if they are plain scalars as they come."""
    types = library().types
    tests = {
        int: (types.is_integer,),
        float: (types.is_floating,),
        bool: (types.is_boolean,),
        str: (types.is_string, types.is_large_string, types.is_string_view),
        bytes: (types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary),
    }
    return next((cls for cls, some in tests.items() if any(test(kind) for test in some)), None)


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
    offsets = lists.offsets.to_numpy()
    first = int(offsets[0])
    return lists.values.slice(first, int(offsets[-1]) - first), offsets - first


def values_of(array: Any, feature: Feature | None = None) -> list[Any]:
    """Return a column's values. Decimals, times of day, durations, nanoseconds and UUIDs come as text."""
    pa, kind = library(), array.type
    if isinstance(kind, pa.FixedShapeTensorType) or (feature and feature["_type"] in TENSORS):
        valid = array.is_valid().to_pylist()
        return [_tensor(array.slice(row, 1)) if there else None for row, there in enumerate(valid)]
    if extension_of(kind).startswith("datasets."):
        return values_of(array.storage)
    if not array.null_count and not extension_of(kind):
        if is_list(kind):
            items, offsets = items_of(array)
            ends = offsets.tolist()
            return list(map(values_of(items).__getitem__, map(slice, ends, ends[1:])))
        if scalar_of(kind) in (int, float):
            return array.to_numpy().tolist()
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        with suppress(ValueError):  # Nanoseconds are in use.
            return values_of(array.cast(pa.timestamp("us", kind.tz)))
    values = array.to_pylist(**({"maps_as_pydicts": "strict"} if "map<" in str(kind) else {}))
    change = _change(kind)
    return [None if value is None else change(value) for value in values] if change else values


def _tensor(row: Any) -> NDArray[Any]:
    if (numbers := numbers_of(row)) is None:
        raise ValueError("an array has missing values")
    return numbers[0].copy()


def _change(kind: Any) -> Callable[[Any], Any] | None:
    """Return what has to be done to the values that Arrow gives for a type, if anything."""
    types = library().types
    if needs_text(kind):
        return str
    if extension_of(kind) == "arrow.json":
        return json.loads
    if types.is_timestamp(kind):
        return _moment if kind.unit == "ns" else None
    if types.is_dictionary(kind):
        return _change(kind.value_type)
    if is_list(kind) and (item := _change(kind.value_type)):
        return lambda values: [None if value is None else item(value) for value in values]
    if types.is_map(kind) and (item := _change(kind.item_type)):
        return lambda pairs: {key: None if value is None else item(value) for key, value in pairs.items()}
    if types.is_struct(kind) and (changes := {f.name: c for f in kind if (c := _change(f.type))}):
        return lambda row: row | {name: c(row[name]) for name, c in changes.items() if row[name] is not None}
    return None


def _moment(value: dt.datetime) -> dt.datetime | str:
    exact = not getattr(value, "nanosecond", 0)
    return dt.datetime.combine(value.date(), value.timetz()) if exact else value.isoformat()
