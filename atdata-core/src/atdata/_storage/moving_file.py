"""A shard that a writer may move while it is being read."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.source import FileInfo, Source
from atdata.errors import AtdataError, MissingFileError, ShardError

T = TypeVar("T")


class _Following(File):
    """Tries a failed read again at the file's new place, if it has one."""

    __slots__ = ()

    def read(self, start: int, stop: int) -> bytes:
        return self._following(partial(super().read, start, stop))

    def read_many(self, starts: Sequence[int], lengths: Sequence[int]) -> list[bytes]:
        return self._following(partial(super().read_many, starts, lengths))

    def read_all(self, limit: int) -> bytes:
        return self._following(partial(super().read_all, limit))

    def _following(self, read: Callable[[], T]) -> T:
        url = self.url
        try:
            return read()
        except (MissingFileError, ShardError):
            if not self.follow() and self.url == url:
                raise
        return read()


class MovingFile(_Following):
    """One of our shards, which is at `home` or else at `later`. Its digest tells that it is the same."""

    __slots__ = ("home", "later")

    def __init__(self, source: Source, home: str, later: str | None) -> None:
        super().__init__(source, home)
        self.home, self.later = home, later

    def follow(self) -> bool:
        if self.later and self.url == self.home:
            with suppress(AtdataError):
                self._info, self.url = self.source.stat(self.later), self.later
                return True
        return False

    @property
    def info(self) -> FileInfo:
        if self._info is None:
            file = File(self.source, self.url)
            try:
                self._check(file)
            except MissingFileError as error:
                if self.follow():
                    return self.info
                raise self.missing() from error
            if file.url != self.url:  # Another thread has followed it.
                return self.info
            self._info = file.info
        return self._info

    def _check(self, file: File) -> None:
        """Raise unless the file is there, and may be this one."""
        _ = file.info

    def missing(self) -> MissingFileError:
        return MissingFileError(f"{self} is gone. Load the dataset again.")

    def offsets_file(self) -> File:
        if not self.later:
            return super().offsets_file()
        # A writer moves the offsets first. So if they are still the listed ones, this was the shard.
        with suppress(MissingFileError):
            _ = self.info
        return _MovingOffsets(self)

    def afresh(self) -> File:
        fresh = copy.copy(self)
        fresh._info = None
        return fresh


class _MovingOffsets(_Following):
    """Offsets that don't fit in memory are read for as long as their shard is."""

    __slots__ = ("_shard",)

    def __init__(self, shard: MovingFile) -> None:
        super().__init__(shard.source, urls.offsets_of(shard.url))
        self._shard = shard

    def follow(self) -> bool:
        self._shard.follow()
        if (moved := urls.offsets_of(self._shard.url)) == self.url:
            return False
        self._info, self.url = self.source.stat(moved), moved
        return True
