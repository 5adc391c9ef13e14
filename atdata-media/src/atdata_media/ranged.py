"""A file object for libraries that seek, over anything that can give a range of bytes."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

_MOST = 1 << 30
"""Bytes that are asked for at once."""


class RangedReader(io.RawIOBase):
    """A file of `size` bytes, of which `read` gives those from a start to a stop."""

    def __init__(self, read: Callable[[int, int], bytes | memoryview], size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(_MOST), b""))

    def readinto(self, buffer: Any) -> int:
        data = self._take(min(len(buffer), _MOST))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, most: int) -> bytes | memoryview:
        start, stop = self._at, min(self._at + most, self._size)
        if start >= stop:
            return b""
        self._at = stop
        return self._read(start, stop)
