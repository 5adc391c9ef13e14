"""Many ranges of bytes, without a Python object for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata import _kernel
from atdata._ints import Ints

BUFFER, START, STOP = range(3)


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

    def within(self, places: Ints) -> Spans:
        """Return a part of each span, given as a start and a stop that count from its own start."""
        table = self.table[:, :3].copy()
        table[:, START:] = places + self.table[:, START:STOP]
        return Spans(self.buffers, table)
