"""Arrays as bytes: `.npy` both ways, and the compact form when reading."""

from __future__ import annotations

import ast
import math
import re
import struct
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from atdata._samples.mismatch import Mismatch, describe

Bytes = bytes | memoryview

_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 10_000  # NumPy's own limit.
_DTYPE = rb"[<>|][biufcSUVmM][0-9]{1,9}(?:\[\w{1,12}\])?"
_COMPACT = re.compile(rb"[\x03-\x18][<>|][biufcSUVmM][0-9]")
_USUAL = re.compile(rb"\{'descr': '(%b)', 'fortran_order': False, 'shape': \(([0-9, ]*)\), \} *\n" % _DTYPE)


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool
    length: int


def dump(array: Any) -> bytes:
    if type(array) not in (np.ndarray, np.memmap):
        remedy = (
            "" if not hasattr(array, "__array__") else f" ({type(array).__name__}), which is no plain array"
        )
        raise Mismatch(f"is {describe(array)}{remedy}", "an array")
    if array.dtype.metadata or array.ndim >= 32:
        raise Mismatch("has dtype metadata or over 31 dimensions, which can't be stored")
    return header_bytes(array.dtype, array.shape) + array.tobytes()


@lru_cache(maxsize=4096)
def header_bytes(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    text = f"{{'descr': {_name(dtype)}, 'fortran_order': False, 'shape': {shape}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return _MAGIC + b"\x01\x00" + struct.pack("<H", len(text)) + text.encode()


@lru_cache(maxsize=256)
def _name(dtype: np.dtype[Any]) -> str:
    if not dtype.hasobject and dtype.itemsize:
        try:
            descr: Any = dtype.descr if dtype.names else dtype.str
            named = np.lib.format.descr_to_dtype(descr)
        except (ValueError, TypeError):
            pass
        else:
            if named == dtype and len(ascii(descr)) < _LONGEST_HEADER - 1000:
                return ascii(descr)
    raise Mismatch(f"is an array of {dtype}, which .npy can't hold exactly: convert it with astype")


def header(data: Bytes) -> Header:
    """Parse an array's header, and check that the data is exactly as long as it says."""
    try:
        if data[:6] == _MAGIC:
            begin = 10 if data[6] == 1 else 12
            length = int.from_bytes(data[8:begin], "little")
            if length > _LONGEST_HEADER:
                raise ValueError
            found = _npy_header(bytes(data[begin : begin + length]), begin + length, data[6] == 3)
        else:
            found = _compact_header(data)
    except Exception:  # Python's and NumPy's parsers raise many kinds.
        raise Mismatch(f"is {describe(data)}, which is no array that can be read safely") from None
    size = math.prod(found.shape) * found.dtype.itemsize
    if found.length + size != len(data):
        raise Mismatch(
            f"claims an array of shape {found.shape} and {size:,} bytes, "
            f"but holds {max(len(data) - found.length, 0):,} bytes"
        )
    return found


@lru_cache(maxsize=4096)
def _npy_header(text: bytes, length: int, utf8: bool) -> Header:
    if usual := _USUAL.fullmatch(text):
        shape = tuple(map(int, usual[2].replace(b",", b" ").split()))
        return _checked(np.dtype(usual[1].decode()), shape, False, length)
    fields = ast.literal_eval(text.decode("utf-8" if utf8 else "latin-1"))
    dtype = np.lib.format.descr_to_dtype(fields["descr"])
    return _checked(dtype, tuple(fields["shape"]), fields["fortran_order"] is True, length)


def _compact_header(data: Bytes) -> Header:
    end = 1 + data[0]
    name, rank = bytes(data[1:end]), data[end]
    if not re.fullmatch(_DTYPE, name):
        raise ValueError
    shape = struct.unpack_from(f"<{rank}q", data, end + 1)
    return _checked(np.dtype(name.decode()), shape, False, end + 1 + 8 * rank)


def _checked(dtype: np.dtype[Any], shape: tuple[int, ...], fortran: bool, length: int) -> Header:
    if dtype.hasobject or dtype.subdtype or dtype.itemsize <= 0 or len(shape) >= 32:
        raise ValueError
    if any(type(n) is not int or n < 0 for n in shape):
        raise ValueError
    if math.prod(n or 1 for n in shape) * dtype.itemsize >= 1 << 50:
        raise ValueError
    return Header(dtype, shape, fortran, length)


def load(data: Bytes) -> NDArray[Any]:
    """Return a writable array that owns its memory."""
    return view(data).copy()


def view(data: Bytes) -> NDArray[Any]:
    dtype, shape, fortran, length = header(data)
    return np.ndarray(shape, dtype, data, length, order="F" if fortran else "C")


def may_be_array(data: Bytes) -> bool:
    return data[:6] == _MAGIC or bool(_COMPACT.match(data))


def is_array(data: bytes) -> bool:
    """Whether bytes of no declared type are, to the last byte, a stored array."""
    if not may_be_array(data):
        return False
    try:
        header(data)
    except Mismatch:
        return False
    return True
