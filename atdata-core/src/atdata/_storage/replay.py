"""Keeping a download that only counted a shard, for the pass that comes next, as in `list(ds)`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from atdata._storage.file import File
from atdata._storage.local import DiskSource
from atdata._storage.readahead import BUDGET
from atdata._storage.remote import replaced
from atdata._storage.scratch import Allowance, Scratch

_ON_DISK = Allowance(1 << 30)


class Replay(File):
    """The same version of a file. What it has streamed from the start, it reads from this disk."""

    __slots__ = ("__weakref__", "_held", "_origin", "_scratch")

    def __init__(self, file: File, scratch: Scratch) -> None:
        super().__init__(file.source, file.url)
        self._origin, self._info, self._scratch, self._held = file, file.info, scratch, 0

    @staticmethod
    def of(file: File) -> Replay | None:
        size = file.info.size or 0
        if isinstance(file.source, DiskSource) or not file.ranged or not _ON_DISK.has(size):
            return None
        with suppress(OSError):
            replay = Replay(file, Scratch("replay", size))
            return replay if _ON_DISK.grants(replay, size) else None
        return None

    def confirmed(self) -> Replay:
        """Fail as a read would if the file is another by now."""
        now = self.source.stat(self.info.url)
        if (now.size, now.version) != (self.info.size, self.info.version):
            raise replaced(self.url)
        return self

    def read(self, start: int, stop: int) -> bytes:
        if stop <= self._held:
            return self._scratch.read_many([start], [stop - start])[0]
        return self._origin.read(start, stop)

    def stream(self, start: int = 0, budget: int = BUDGET) -> Iterator[bytes]:
        pieces = super().stream(start, budget)
        return pieces if start or self._held else self._recorded(pieces)

    def _recorded(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        at = 0
        for piece in pieces:
            if at == self._held:
                with suppress(OSError):  # It only saves a download.
                    self._scratch.write(at, piece)
                    self._held += len(piece)
            at += len(piece)
            yield piece
