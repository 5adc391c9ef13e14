"""The numbers in a PNG of one byte for each pixel, by the kernel. Its twin is Pillow."""

from __future__ import annotations

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from atdata.kit.shards import kernel
from atdata_media._pixels import pillow

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_GREY_OR_PALETTE = (b"\10\0\0\0\0", b"\10\3\0\0\0")
_LEAST_RATIO = 16
"""Pixels for each byte of data, below which Pillow is quicker."""
_HARMLESS = (b"IHDR", b"PLTE", b"IDAT", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"pHYs", b"bKGD", b"tIME")
"""Any other chunk may turn the picture, or make it an animation."""


def mask_numbers(file: memoryview) -> NDArray[np.uint8] | None:
    """Return None for any other file, and for any doubt. Pillow then reads it, or says what is wrong."""
    if not kernel.native or bytes(file[:16]) != _START or bytes(file[24:29]) not in _GREY_OR_PALETTE:
        return None
    (width, height), data = struct.unpack_from(">II", file, 16), _data(file)
    if data is None or not 0 < width * height <= (pillow().MAX_IMAGE_PIXELS or 1 << 31):
        return None
    if len(data) > max(width * height // _LEAST_RATIO, 4096):
        return None
    out = np.empty((height, width), np.uint8)
    # The chunks' checksums hold, so zlib's header and its own checksum are passed over.
    return out if kernel.native.png(data[2:], width, out) else None


def _data(file: memoryview) -> bytes | None:
    at, pieces = 8, list[memoryview]()
    while at + 12 <= len(file):
        length, name = struct.unpack_from(">I4s", file, at)
        if name == b"IEND":
            return b"".join(pieces)
        end = at + 8 + length
        if name not in _HARMLESS or zlib.crc32(file[at + 4 : end]).to_bytes(4) != bytes(file[end : end + 4]):
            break
        pieces += [file[at + 8 : end]] * (name == b"IDAT")
        at = end + 4
    return None
