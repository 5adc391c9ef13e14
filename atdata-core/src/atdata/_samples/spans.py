"""Many ranges of bytes, without a Python object for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata import _kernel
from atdata._ints import Ints

BUFFER, START, STOP = range(3)
_TOO_SHORT = 16
"""Bytes, for the kernel to hash."""


class Spans:
    """Each row of `table` starts with the number of a buffer, and a start and a stop in it."""

    __slots__ = ("buffers", "table")

    def __init__(self, buffers: list[Any], table: Ints) -> None:
        self.buffers, self.table = buffers, table

    @staticmethod
    def of(pieces: Sequence[bytes | memoryview]) -> Spans:
        table = np.zeros((len(pieces), 3), np.int64)
        table[:, BUFFER], table[:, STOP] = np.arange(len(pieces)), list(map(len, pieces))
        return Spans(list(pieces), table)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def lengths(self) -> Ints:
        return self.table[:, STOP] - self.table[:, START]

    def view(self, number: int) -> memoryview:
        buffer, start, stop = self.table[number, :3].tolist()
        return memoryview(self.buffers[buffer])[start:stop]

    def views(self, skip: int = 0) -> Iterator[memoryview]:
        """One at a time, since views that pile up set off the garbage collector."""
        table = self.table
        parts = map(slice, (table[:, START] + skip).tolist(), table[:, STOP].tolist())
        if len(self.buffers) == 1:
            return map(memoryview(self.buffers[0]).__getitem__, parts)
        wholes: Any = map(memoryview, map(self.buffers.__getitem__, table[:, BUFFER].tolist()))
        return map(memoryview.__getitem__, wholes, parts)

    def join_into(self, out: NDArray[Any]) -> None:
        """Fill a contiguous array with the spans' bytes, one after the other."""
        flat = out.reshape(-1).view(np.uint8)
        if not (_kernel.native and _kernel.native.join(self.buffers, self.table, flat)):
            flat.data[:] = b"".join(self.views())

    def hashes(self) -> NDArray[np.uint64]:
        """Return each span's XXH3-64."""
        sums = _kernel.native and _kernel.native.checksums(self.buffers, self.table)
        if sums is not None:
            return np.frombuffer(sums, np.uint64)
        if _kernel.native and (long := self.lengths > _TOO_SHORT).any() and not long.all():
            found = np.empty(len(self), np.uint64)
            found[long], found[~long] = (self.take(np.flatnonzero(some)).hashes() for some in (long, ~long))
            return found
        return np.frombuffer(b"".join(map(xxhash.xxh3_64_digest, self.views())), ">u8").astype(np.uint64)

    def heads(self, length: int) -> NDArray[np.uint8]:
        """Return a row with the first bytes of each span. None may be shorter."""
        out = np.empty((len(self), length), np.uint8)
        self.within(np.array([0, length])).join_into(out)
        return out

    def take(self, places: Ints) -> Spans:
        return Spans(self.buffers, self.table.take(places, axis=0))

    def within(self, places: Ints) -> Spans:
        """Return a part of each span, given as a start and a stop that count from its own start."""
        table, starts = np.empty((len(self), 3), np.int64), self.table[:, START]
        table[:, BUFFER], table[:, START] = self.table[:, BUFFER], starts + places[..., 0]
        table[:, STOP] = starts + places[..., 1]
        return Spans(self.buffers, table)
