"""Reading a file on this disk from front to back, with another core one block ahead."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from atdata import _kernel
from atdata._storage.file import File

_PIECE = 256 << 10
_BLOCK = 512


class Sequential:
    """Each read may start a little before the end of the last, as when a sample was cut in two there."""

    def __init__(self, file: File) -> None:
        self._file, self._end, self._overlap = file, 0, 0
        self._ahead: tuple[int, int, Any, Any] | None = None
        self.notes: Any = None
        """What the other core found out about the tar headers in the bytes last returned, for the kernel."""

    @property
    def helped(self) -> bool:
        """What is in the cache has to pass its checksums, so no other core reads it ahead."""
        return bool(_kernel.native) and _kernel.has_spare_core() and self._file.local

    def read(self, start: int, stop: int) -> bytes | memoryview:
        """Return the bytes from `start` to `stop`, and maybe more."""
        ahead, self._ahead = self._ahead, None
        data = self.notes = None
        if ahead and ahead[0] <= start and stop <= ahead[1]:
            ahead[2].wait()
            data = (block := ahead[2].result()) and memoryview(block)[start - ahead[0] :]
            blocks, rest = divmod(start - ahead[0], _BLOCK)
            self.notes = ahead[3][blocks:] if data and not rest else None
        data = data or self._file.read(start, stop)
        overlap, self._end = self._end - start, start + len(data)
        if start and 0 <= 4 * overlap <= stop - start:
            self._overlap = max(2 * overlap, self._overlap - self._overlap // 8)
            self._begin(max(self._end - self._overlap, 0) // _BLOCK * _BLOCK, self._end + stop - start)
        return data

    def _begin(self, start: int, stop: int) -> None:
        stop = min(stop, self._file.info.size or 0)
        copy = self._file.disk_copy() if self.helped else None
        if copy and stop - start >= 2 * _PIECE:
            bounds = np.array([*range(start, stop - _PIECE, _PIECE), stop])
            table = np.zeros((len(bounds) - 1, 5), np.int64)
            table[:, 0], table[:, 1] = bounds[:-1], bounds[1:] - bounds[:-1]
            file = (os.fsencode(copy.path), copy.size, copy.modified, False, len(table))
            notes = np.zeros(((stop - start) // _BLOCK, 1), np.int64)
            self._ahead = start, stop, _kernel.native.Gather((file,), table, None, notes), notes
            self._ahead[2].start()
