"""Reading a tar's bytes from front to back, whatever holds them."""

from __future__ import annotations

from collections.abc import Iterator

from atdata._shards.compression import Compression
from atdata._shards.tar import Bytes
from atdata._storage.file import File
from atdata._storage.readahead import BUDGET, ReadAhead
from atdata._storage.sequential import Sequential
from atdata.errors import AtdataError

STEP = 2 << 20


class ForwardReader:
    """Creating one starts the download of a remote file."""

    def __init__(
        self, file: File, compression: Compression | None, start: int = 0, budget: int = BUDGET
    ) -> None:
        self.file, self.compression, self._budget = file, compression, budget
        self.can_jump = compression is None and file.ranged
        self._direct = self.can_jump and file.on_disk
        self._sequential = Sequential(file)
        self.notes: object = None
        """Of the bytes last fetched: see `Sequential`."""
        self._stored: Iterator[bytes] | None = None
        self.failure: Exception | None = None
        """Why inflating stopped early."""
        if not self._direct:
            self._begin(start)

    @property
    def step(self) -> int:
        """Bytes that are good to fetch at once. Each fetch that another core helps with starts a thread."""
        return 2 * STEP if self._direct and self._sequential.helped else STEP

    def _begin(self, start: int) -> None:
        self._at = 0 if self.compression else start
        self._stored = self.file.stream(self._at, self._budget)
        self._pieces = self.compression.inflate_stream(self._stored) if self.compression else self._stored
        self._held: Bytes = b""

    def speed_up(self, budget: int) -> None:
        if isinstance(self._stored, ReadAhead):
            self._stored.grow(budget - self._budget)
        self._budget = budget

    def jump(self, start: int, length: int) -> bytes:
        """Read a range by itself. Only if `can_jump`."""
        stop = min(start + length, self.file.info.size or 0)
        return self.file.read(start, stop) if start < stop else b""

    def fetch(self, start: int, length: int) -> Bytes:
        """Return the bytes from `start`: `length` or more, unless the tar ends first."""
        if self._direct:
            stop = min(start + length, self.file.info.size or 0)
            # Shards that are read side by side share a budget, and have none for reading ahead.
            ahead = start < stop and 8 * length <= self._budget == BUDGET
            data = self._sequential.read(start, stop) if ahead else self.jump(start, length)
            self.notes = self._sequential.notes if ahead else None
            return data
        end = self._at + len(self._held)
        if start < self._at or (self.can_jump and start > end + self._budget):
            self._begin(start)
            end = self._at
        parts = [memoryview(self._held)[start - self._at :]] if start < end else []
        while end < start + length and (piece := self._next()) is not None:
            if end + len(piece) > start:
                parts.append(memoryview(piece)[max(start - end, 0) :])
            end += len(piece)
        self._held = parts[0] if len(parts) == 1 else b"".join(parts)
        self._at = end - len(self._held)
        return self._held

    def _next(self) -> bytes | None:
        try:
            return next(self._pieces, None)
        except AtdataError:
            raise
        except Exception as error:
            if self.compression is None:
                raise
            self.failure = error.with_traceback(None)
            return None
