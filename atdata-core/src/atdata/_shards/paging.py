"""Offsets stay in memory up to a limit for the process. The others are read from disk, entry by entry."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from atdata._shards import offsets as offsets_file
from atdata._shards.offsets import Offsets
from atdata._storage.file import File
from atdata._storage.scratch import Allowance, Scratch

IN_MEMORY = Allowance(64 << 20)
_READ_WHOLE = 8 << 20
_WORTH_A_CALL = 4096
"""Unwanted bytes that cost as much to copy as one more system call."""


class Stored(Protocol):
    def read_many(self, starts: list[int], lengths: list[int]) -> list[bytes]: ...


class Paged:
    """A column on disk. Like an array, it takes a number, a slice, or an array of numbers."""

    __slots__ = ("_at", "_count", "_dtype", "_stored")

    def __init__(self, stored: Stored, at: int, dtype: Any, count: int) -> None:
        self._stored, self._at, self._dtype, self._count = stored, at, np.dtype(dtype), count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: Any) -> Any:
        width = self._dtype.itemsize
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self._count)
            return self._read([self._at + start * width], max(stop - start, 0) * width)
        if not isinstance(rows, np.ndarray):
            row = range(self._count)[rows]
            return self[row : row + 1][0]
        if len(rows) > 4:
            first, last = int(rows.min()), int(rows.max())
            if (last - first) * width <= min(len(rows) * _WORTH_A_CALL, _READ_WHOLE + len(rows) * width):
                return self[first : last + 1][rows - first]
        return self._read([self._at + row * width for row in rows.tolist()], width)

    def _read(self, starts: list[int], length: int) -> NDArray[Any]:
        return np.frombuffer(b"".join(self._stored.read_many(starts, [length] * len(starts))), self._dtype)


def read(file: File) -> Offsets | None:
    """Verify an offsets file, all of it. Return None if a server sent a web page in its place."""
    size, stored = file.info.size or 0, file if file.local else None
    large = _READ_WHOLE < size <= offsets_file.LARGEST_FILE and not IN_MEMORY.has(size)
    if large and (copy := stored or _downloaded(file, size)):
        return offsets_file.parse_columns(lambda *place: Paged(copy, *place), size, str(file))
    data = file.read_all(offsets_file.LARGEST_FILE)
    if not file.local and data.lstrip().startswith(b"<"):
        return None
    found = offsets_file.parse(data, str(file))
    if stored is None:
        return stored_copy(found)
    if IN_MEMORY.grants(found, len(data)):
        return found
    paged = offsets_file.laid_out(lambda *place: Paged(stored, *place), len(data))
    return _like(paged, found)


def _downloaded(file: File, size: int) -> Scratch | None:
    try:
        scratch = Scratch("offsets", size)
    except OSError:
        return None
    at = 0
    for piece in file.stream():
        try:
            scratch.write(at, piece)
        except OSError:
            return None
        at += len(piece)
    return scratch


def stored_copy(offsets: Offsets) -> Offsets:
    """Return offsets to hold on to: these, or if memory is short and the disk isn't, a copy there."""
    names = ("starts", "lengths", "checksums", "segment_words")
    columns = {name: column for name in names if (column := getattr(offsets, name)) is not None}
    size = sum(column.nbytes for column in columns.values())
    if offsets.all_lost or IN_MEMORY.grants(offsets, size):
        return offsets
    with suppress(OSError):
        scratch, at = Scratch("offsets", size), 0
        paged: dict[str, Any] = {}
        for name, column in columns.items():
            scratch.write(at, column.tobytes())
            paged[name] = Paged(scratch, at, column.dtype, len(column))
            at += column.nbytes
        return _like(replace(offsets, **paged), offsets)
    return offsets


def _like(paged: Offsets, whole: Offsets) -> Offsets:
    """Work out what takes all entries while they are at hand."""
    vars(paged).update(digest=whole.digest, longest=whole.longest)
    return paged
