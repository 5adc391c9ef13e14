"""One file to convert, and the ways to read it."""

from __future__ import annotations

import io
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import IO, Any

from atdata import Compression
from atdata.errors import ArgumentError, AtdataError, FormatError
from atdata.kit.files import File, urls
from atdata.kit.writing import Advance, unwatched
from atdata_media.ranged import RangedReader

_READ_AHEAD = 32 << 20


@dataclass(frozen=True)
class TableOptions:
    """What the caller says about CSV and TSV files. With either, nothing is guessed about their rows."""

    header: bool | tuple[str, ...] | None = None
    skip_rows: tuple[int, ...] | None = None
    """Lines, counted from 1."""

    @staticmethod
    def of(header: Any, skip_rows: Any) -> TableOptions:
        if isinstance(header, list | tuple) and header and all(isinstance(name, str) for name in header):
            header = tuple(header)
        elif not (header is None or isinstance(header, bool)):
            raise ArgumentError(f"header must be True, False or a list of names, not {header!r}.")
        lines = range(1, skip_rows + 1) if type(skip_rows) is int and 0 <= skip_rows < 10**6 else skip_rows
        listed = isinstance(lines, list | tuple | range) and all(type(n) is int and n > 0 for n in lines)
        if not (lines is None or listed):
            raise ArgumentError(
                f"skip_rows must be a number of lines, or a list of line numbers from 1, not {skip_rows!r}."
            )
        return TableOptions(header, None if lines is None else tuple(sorted(set(lines))))

    @property
    def given(self) -> bool:
        return self.header is not None or self.skip_rows is not None


@dataclass(frozen=True)
class Input:
    file: File
    path: str
    """Below the folder that the user named."""
    split: str
    compression: Compression | str | None = None
    """Or the name of a module of the standard library that opens it."""
    partitions: tuple[tuple[str, str], ...] = ()
    """The columns that folders such as `lang=en` give to all its rows."""
    table: TableOptions = field(default_factory=TableOptions)

    def __str__(self) -> str:
        return str(self.file)

    @property
    def size(self) -> int:
        return self.file.info.size or 0

    @property
    def identity(self) -> tuple[str, str, int | None, str]:
        """Changes when the file does. Without a version, that may be at any time."""
        info = self.file.info
        return urls.identity(self.file.url), self.path, info.size, info.version or secrets.token_hex(8)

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
            if isinstance(self.compression, str):
                with import_module(self.compression).open(io.BufferedReader(_Forward(stored))) as file:
                    yield from iter(lambda: file.read(1 << 20), b"")
            else:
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
        if not self.seekable:
            return self.stream()
        return io.BufferedReader(RangedReader(self.file.read, self.size), buffer)

    @contextmanager
    def seeking(self) -> Iterator[IO[bytes]]:
        """Open a format with its table of contents at the end. What can't seek goes through the disk."""
        with self.open(1 << 16) as file:
            if self.seekable:
                yield file
            else:
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(file, copy)
                    copy.seek(0)
                    yield copy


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
