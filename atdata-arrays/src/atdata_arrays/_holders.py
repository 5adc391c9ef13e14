"""Arrays of NumPy, h5py and zarr: reading rows of them, and sending them to another process."""

from __future__ import annotations

import importlib
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.kit.samples import describe
from atdata.kit.shards import Ints

_WORTH_SKIPPING = 64 << 10
"""Reading so many unwanted bytes costs less than asking h5py or zarr once more."""


def as_array(name: str, given: Any) -> Any:
    """What is read lazily stays as it is. Anything else, such as a list or a tensor, becomes NumPy's."""
    try:
        array = given if hasattr(given, "chunks") and hasattr(given, "dtype") else np.asanyarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"{name!r} is no array ({error}). Write such rows with write_dataset.") from None
    if not array.shape:
        raise ArgumentError(
            f"{name!r} is {describe(given)}, which has no rows. Pass an array with a first axis."
        )
    if isinstance(array, np.ma.MaskedArray):
        raise ArgumentError(f"{name!r} is a masked array, whose mask would be lost. Pass {name}.filled(...).")
    return array


def row_bytes(array: Any) -> int:
    return int(np.prod(array.shape[1:], dtype=np.int64)) * array.dtype.itemsize


def rows_of(array: Any, rows: Ints) -> NDArray[Any]:
    """Return a copy of these rows, in this machine's byte order."""
    if isinstance(array, np.ndarray):
        found = np.asarray(array)[rows]
    else:
        chunk = (array.chunks or [0])[0]
        gap = max(_WORTH_SKIPPING // (row_bytes(array) + 1), chunk if isinstance(chunk, int) else 0, 1)
        wanted, again = np.unique(rows, return_inverse=True)
        # A run also ends every so many rows, so that few unwanted ones are held at once.
        ends = (np.diff(wanted) > gap) | (np.diff(wanted // (64 * gap)) > 0)
        texts = array.asstr() if (array.dtype.metadata or {}).get("vlen") is str else array
        runs = np.split(wanted, np.flatnonzero(ends) + 1)
        found = np.concatenate([np.asarray(texts[run[0] : run[-1] + 1])[run - run[0]] for run in runs])[again]
    return found if found.dtype.isnative else found.astype(found.dtype.newbyteorder("="))


def portable(array: Any) -> Any:
    """Return what unpickles as the array. Left alone, a memmap is copied whole, and h5py refuses."""
    if type(array).__module__.startswith("h5py."):
        return _Call(_in_hdf5, array.file.filename, array.name)
    whole = array
    while isinstance(getattr(whole, "base", None), np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)):
        return array
    if whole.filename is None or whole.mode == "c":  # The file doesn't hold what this process sees.
        return np.asarray(array)
    start = whole.offset + array.ctypes.data - whole.ctypes.data
    return _Call(_mapped, whole.filename, array.shape, array.dtype, start, array.strides)


class _Call:
    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _in_hdf5(path: str, name: str) -> Any:
    return importlib.import_module("h5py").File(path, "r")[name]


def _mapped(path: str, shape: Any, dtype: Any, start: int, strides: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), start, strides)
