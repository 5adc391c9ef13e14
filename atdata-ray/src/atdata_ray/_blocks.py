"""Samples as Ray's blocks, and back."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data.block import BlockAccessor
from ray.data.extensions import ArrowPythonObjectArray, ArrowTensorArray, ArrowVariableShapedTensorArray

from atdata.kit.samples import Kind, Mismatch, SampleLayout, Untyped, kinds
from atdata_arrow.arrays import ArrowColumn, is_arrow_number, with_nulls
from atdata_arrow.tables import Columns, pylist

_ROWS_AT_ONCE = 1024
_UNCHANGED = frozenset((kinds.Scalar, kinds.ScalarUnion, kinds.Choice, Untyped))


def block_of(columns: Columns, declared: dict[str, Kind]) -> Any:
    names = dict.fromkeys([*declared, *columns.values])
    return pa.table({
        str(name): _array(columns.values.get(name) or [None] * columns.length, declared.get(name))
        for name in names
    })  # fmt: skip


def _array(values: list[Any], kind: Kind | None) -> Any:
    """What Arrow would alter stays a Python object."""
    present = [value for value in values if value is not None]
    if present and all(type(value) is np.ndarray for value in present):
        (dtype, rank), *others = {(array.dtype, array.ndim) for array in present}
        if not others and rank and is_arrow_number(dtype):
            if len({array.shape for array in present}) == 1:
                return with_nulls(ArrowTensorArray.from_numpy(np.stack(present)), values)
            return with_nulls(ArrowVariableShapedTensorArray.from_numpy(present), values)
    if _is_arrow(kind):
        with suppress(Mismatch):
            return ArrowColumn(kind, exact=True).take(values)
    # Ray can join a block of nulls to one of tensors, but not a block of objects.
    return ArrowPythonObjectArray.from_objects(values) if present else pa.nulls(len(values))


def _is_arrow(kind: Kind | None) -> bool:
    """Decided by the declared type where there is one, so that all blocks agree."""
    kind = kind.inner if isinstance(kind, kinds.Nullable) else kind
    if isinstance(kind, kinds.Items):
        return _is_arrow(kind.item)
    return kind is None or isinstance(
        kind, kinds.Scalar | kinds.Choice | kinds.Enumeration | kinds.Moment | SampleLayout
    )


def rows_of(block: Any) -> Iterator[dict[str, Any]]:
    table = BlockAccessor.for_block(block).to_arrow()
    for batch in table.to_batches(max_chunksize=_ROWS_AT_ONCE):
        columns = [_values(column) for column in batch.columns]
        yield from (dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True))


def _values(column: Any) -> Any:
    if isinstance(column, pa.FixedShapeTensorArray):
        return column.to_numpy_ndarray()
    if isinstance(column, ArrowTensorArray):
        return column.to_numpy()
    return pylist(column)


def as_declared(kind: Kind, value: Any) -> Any:
    """Undo what passing through Arrow, NumPy or pandas does to a value. Writing checks the result."""
    if value is None or type(kind) in _UNCHANGED:
        return value
    if isinstance(kind, kinds.Nullable):
        return as_declared(kind.inner, value)
    if isinstance(kind, SampleLayout):
        return sample_of(kind, value) if isinstance(value, dict) else value
    if isinstance(kind, kinds.Items | kinds.FixedTuple) and isinstance(value, list | tuple | np.ndarray):
        if isinstance(kind, kinds.Items):
            return kind.container([as_declared(kind.item, item) for item in value])
        return tuple(map(as_declared, kind.items, value)) if len(value) == len(kind.items) else value
    if isinstance(kind, kinds.Dictionary) and isinstance(value, dict | list):
        with suppress(TypeError, ValueError):  # A list that is no Arrow map.
            return {as_declared(kind.key, k): as_declared(kind.value, v) for k, v in dict(value).items()}
    if isinstance(kind, kinds.Enumeration) and type(value) is not kind.cls:
        return kind.decode(value)
    if isinstance(kind, kinds.Plugged) and kind.field_type.stacks and isinstance(value, list):
        return _as_array(kind, value)
    if isinstance(kind, kinds.Moment) and hasattr(value, "to_pydatetime") and not value.nanosecond:
        value = value.to_pydatetime()
    if isinstance(kind, kinds.Moment) and kind.cls is dt.date and type(value) is dt.datetime:
        return value.date() if value.timetz() == dt.time() else value
    return value


def _as_array(kind: kinds.Plugged, value: list[Any]) -> Any:
    """A list has no dtype. It takes the declared one, if that holds its numbers exactly."""
    try:
        array = np.array(value)
    except ValueError:
        return value
    with suppress(TypeError, ValueError), np.errstate(all="ignore"):
        cast = array.astype(kind.name.removeprefix("array[").removesuffix("]"))
        if np.array_equal(cast, array, equal_nan=True):
            return cast
    return array


def sample_of(layout: SampleLayout, row: dict[str, Any]) -> Any:
    values = []
    for field in layout.fields:
        name = field.name if field.name in row else field.attribute
        try:
            if name in row:
                values.append(as_declared(field.kind, row[name]))
                continue
        except Mismatch as mismatch:
            raise mismatch.within(f".{field.name}") from None
        values.append(layout.read_field(field, row))  # Its default, or the error that it is missing.
    return layout.build(values)
