"""A batch of windows from the child's columns, without a sample being made."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from atdata import SampleBatch
from atdata.errors import SchemaError
from atdata.kit.samples import Allocate, Mismatch, SampleLayout, from_columns, nested, padded_column, stack
from atdata.kit.shards import Ints
from atdata_windows._forms import NUMBERS, Window, stacked
from atdata_windows._runs import Centres
from atdata_windows._shares import Shape, targets

Found = Mapping[str, tuple[SampleBatch[Any], Ints | None]]
"""For each field, a batch of the child's and the places in it that each row takes. None takes it as it is."""


def by_columns(shape: Shape, layout: SampleLayout) -> bool:
    return layout.inert and not shape.whole and not any(target.kind for target in targets(shape, layout))


def assembled(
    shape: Shape, layout: SampleLayout, centres: Centres, found: Found, allocate: Allocate
) -> SampleBatch[Any] | None:
    """Return None if some rows don't fit together. Decoding them one by one then tells which."""
    columns, shapes = {}, {}
    try:
        for target in targets(shape, layout):
            field, window = target.field, shape.new.get(target.source)
            if window is None:
                batch, index = found[field.name]
                column, shapes[field.attribute] = padded_column(batch, field.name)
                columns[field.attribute] = column if index is None else _taken(column, index, allocate)
                continue
            if target.source == window.name:
                column = windows_of(shape, window, *found[window.name], allocate)
            else:
                column = centres.padded(np.array(window.offsets))
            if field.stacks and (field.batching or isinstance(column, list)):
                column, shapes[field.attribute] = stack(
                    field.attribute, list(column), field.batching, allocate
                )
            columns[field.attribute] = column if field.stacks else list(column)
    except (Mismatch, SchemaError):
        return None
    return from_columns(layout, columns, len(centres.rows), shapes)


def _taken(values: Any, index: Ints, allocate: Allocate) -> Any:
    if isinstance(values, list):
        return list(map(values.__getitem__, index.tolist()))
    return values.take(index, 0, allocate((*index.shape, *values.shape[1:]), values.dtype), "clip")


def windows_of(shape: Shape, window: Window, batch: SampleBatch[Any], index: Any, allocate: Allocate) -> Any:
    """Return one array if the windows are sure to have one shape, and else a list."""
    values, shapes = padded_column(batch, window.name)
    if shapes:
        values = [row[tuple(map(slice, own))] for row, own in zip(values, shapes, strict=True)]
    elif window.form in NUMBERS and isinstance(values, list):
        whole = nested.one_array(values, NUMBERS[window.form])
        values = whole if whole is not None and whole.dtype == window.form else values
    if isinstance(values, np.ndarray) and window.form not in ("list", "dict"):
        return _taken(values, index, allocate)
    field = shape.below.get(window.name)
    return [stacked(window, [values[at] for at in own], field) for own in index.tolist()]
