"""Nameless files for what is too large for memory, and limits on what a process keeps."""

from __future__ import annotations

import errno
import os
import tempfile
import weakref

from atdata._storage.home import cache_home

_FILE = 1 << 30
"""Bytes that share one descriptor, and are freed together."""


class Allowance:
    """Bytes that living objects may hold together. Those that come first keep theirs, so nothing thrashes."""

    def __init__(self, most: int) -> None:
        self.most, self._held = most, 0

    def grants(self, owner: object, size: int) -> bool:
        if not self.has(size):
            return False
        self._held += size
        weakref.finalize(owner, self._give_back, size)
        return True

    def has(self, size: int) -> bool:
        return self._held + size <= self.most

    def _give_back(self, size: int) -> None:
        self._held -= size


class _Shared:
    def __init__(self) -> None:
        # Not the system's folder for temporary files, which is often in memory.
        cache_home().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_home()) as file:
            self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)
        self.process, self.end = os.getpid(), 0


_open: weakref.WeakValueDictionary[str, _Shared] = weakref.WeakValueDictionary()


class Scratch:
    """Room for `size` bytes on disk, until this object is gone. Raises `OSError`."""

    def __init__(self, purpose: str, size: int) -> None:
        file = _open.get(purpose)
        if file is None or file.process != os.getpid() or file.end >= _FILE:
            file = _open[purpose] = _Shared()
        self._file = file
        self._start, file.end = file.end, file.end + size

    def write(self, at: int, data: bytes | memoryview) -> None:
        if os.pwrite(self._file.descriptor, data, self._start + at) != len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def read_many(self, starts: list[int], lengths: list[int]) -> list[bytes]:
        descriptor, base = self._file.descriptor, self._start
        return [os.pread(descriptor, n, base + at) for at, n in zip(starts, lengths, strict=True)]
