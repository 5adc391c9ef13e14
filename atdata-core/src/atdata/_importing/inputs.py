"""One file to convert, and the ways to read it."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from atdata._shards.compression import Compression
from atdata._storage.file import File
from atdata.errors import AtdataError, FormatError

Advance = Callable[[int], object]
"""Told how much more of a part's size is done."""

_READ_AHEAD = 32 << 20


def unwatched(amount: int) -> None:
    pass


@dataclass(frozen=True)
class Input:
    file: File
    path: str
    """Below the folder that the user named."""
    split: str
    compression: Compression | None = None
    group: str = ""
    """The class of a picture."""

    def __str__(self) -> str:
        return str(self.file)

    @property
    def size(self) -> int:
        return self.file.info.size or 0

    @property
    def seekable(self) -> bool:
        return self.compression is None and self.file.ranged

    def pieces(self, advance: Advance = unwatched, start: int = 0) -> Iterator[bytes]:
        """Yield the content, inflated."""
        stored = _counted(self.file.stream(start, _READ_AHEAD), advance)
        if self.compression is None:
            yield from stored
            return
        try:
            yield from self.compression.inflate_stream(stored)
        except AtdataError:
            raise
        except Exception as error:  # Each compression library has its own.
            cause = "it is cut short" if isinstance(error, EOFError) else error
            raise FormatError(f"{self} can't be inflated: {cause}. Copy or download it again.") from error

    def stream(self, advance: Advance = unwatched) -> io.BufferedReader:
        """Open the content for reading from front to back."""
        return io.BufferedReader(_Forward(self.pieces(advance)), 1 << 16)

    def open(self, buffer: int = 1 << 20) -> io.BufferedReader:
        """Open the content so that it can seek, if it allows that."""
        return io.BufferedReader(_Ranged(self.file), buffer) if self.seekable else self.stream()


def _counted(pieces: Iterator[bytes], advance: Advance) -> Iterator[bytes]:
    for piece in pieces:
        yield piece
        advance(len(piece))


class _Forward(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._held = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        held = self._held or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(held))
        buffer[:count], self._held = held[:count], held[count:]
        return count


class _Ranged(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._size, self._at = file, file.info.size or 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(1 << 30), b""))

    def readinto(self, buffer: Any) -> int:
        data = self._take(min(len(buffer), 1 << 30))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, most: int) -> bytes:
        start, stop = self._at, min(self._at + most, self._size)
        if start >= stop:
            return b""
        self._at = stop
        return self._file.read(start, stop)
