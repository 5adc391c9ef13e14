"""Making one array of a batch's arrays, in the memory that the batch will keep."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata import _kernel
from atdata._samples import npy
from atdata._samples.markers import Pad
from atdata._samples.rates import check_rates, note_rate, rate_of
from atdata._samples.spans import Spans
from atdata.errors import SchemaError

Shape = tuple[int, ...]
Allocate = Callable[[Shape, np.dtype[Any]], NDArray[Any]]
"""Like `np.empty`."""

_LARGEST_PADDED = 1 << 36


def stack(
    name: str, column: Spans | list[Any], batching: object, allocate: Allocate
) -> tuple[NDArray[Any], list[Shape] | None]:
    """Stack arrays, or stored ones. If they are padded, return their own shapes too."""
    if isinstance(column, Spans):
        if not rounds(batching) and (stacked := _of_like_headers(column, allocate)) is not None:
            return stacked, None
        arrays = list(map(npy.view, column.views()))
    else:
        arrays = list(map(np.asarray, column))
    shapes = [array.shape for array in arrays] if isinstance(batching, Pad) else None
    whole = _of_arrays(name, arrays, batching, allocate)
    if rate := rate_of(arrays[0]):  # A window of sounds is stacked again, into its batch.
        note_rate(whole, rate)
    return whole, shapes


def rounds(batching: object) -> bool:
    """Whether even arrays of one shape are padded."""
    return isinstance(batching, Pad) and batching.multiple != 1


def _of_like_headers(column: Spans, allocate: Allocate) -> NDArray[Any] | None:
    first = column.view(0)
    dtype, shape, fortran, length = npy.header(first)
    # Before allocating: the first array may be far the largest.
    if fortran or (column.lengths != len(first)).any():
        return None
    stacked = allocate((len(column), *shape), dtype)
    out = stacked.reshape(-1).view(np.uint8)
    if _kernel.native:
        return stacked if _kernel.native.stack(column.buffers, column.table, length, out) else None
    rows, size, header = out.data, len(first) - length, bytes(first[:length])
    for number, data in enumerate(column.views()):
        if bytes(data[:length]) != header:
            return None
        rows[number * size : (number + 1) * size] = data[length:]
    return stacked


def _of_arrays(name: str, arrays: list[NDArray[Any]], batching: object, allocate: Allocate) -> NDArray[Any]:
    check_rates(name, arrays)
    first, pad = arrays[0], batching if isinstance(batching, Pad) else None
    dtype = first.dtype
    for array in arrays:
        if array.dtype != first.dtype:
            raise SchemaError(
                f"field '{name}' holds arrays of {first.dtype} and of {array.dtype}, which one batch can't. "
                "Store one dtype, or annotate the field with atdata.Ragged to get a list."
            )
        if array.ndim != first.ndim or (array.shape != first.shape and not pad):
            raise SchemaError(
                f"field '{name}' holds arrays of shapes {first.shape} and {array.shape}, which can't be "
                "stacked. Declare it as Annotated[NDArray, atdata.Ragged] to get a list, or, for arrays of "
                "one rank, as Annotated[NDArray, atdata.Pad(0)] to pad." + _if_pictures(first, array)
            )
    if not pad:
        return np.stack(arrays, out=allocate((len(arrays), *first.shape), dtype))
    shape: Shape = (len(arrays),)
    for axis, sizes in enumerate(zip(*(array.shape for array in arrays), strict=True)):
        shape += (max(sizes) + -max(sizes) % pad._multiple_of(name, axis, min(sizes) < max(sizes)),)
    if math.prod(shape) * dtype.itemsize > _LARGEST_PADDED:
        raise SchemaError(f"field '{name}' would be padded to {shape}, over 64 GiB. Use atdata.Ragged.")
    stacked = allocate(shape, dtype)
    stacked[...] = _padding(name, pad, dtype)
    for row, array in enumerate(arrays):
        corner: Any = (row, *map(slice, array.shape))
        stacked[corner] = array
    return stacked


def _if_pictures(*arrays: NDArray[Any]) -> str:
    if not all(a.dtype == np.uint8 and a.ndim > 1 and a.shape[2:] in ((), (2,), (3,), (4,)) for a in arrays):
        return ""
    size = "" if len({array.shape[:2] for array in arrays}) == 1 else ", size=(224, 224)"
    return (
        f' If they are pictures, Annotated[NDArray, atdata.media.Picture(mode="RGB"{size})] makes them alike.'
    )


def _padding(name: str, pad: Pad, dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        value = np.array(pad.value, dtype)
        if not value.ndim and (dtype.kind not in "iub" or value.item() == pad.value):
            return value
    except (OverflowError, TypeError, ValueError):
        pass
    raise SchemaError(
        f"field '{name}' is of {dtype}, which can't hold {pad.value!r}. Pad with another value."
    )
