"""Finding a tar shard's column file: beside it, in the cache, or by reading the shard."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import xxhash

from atdata._shards import column_file
from atdata._shards.column_file import ColumnFile, Unusable
from atdata._shards.part import Part
from atdata._shards.reader import ShardReader
from atdata._shards.record_columns import RecordColumns
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.home import cache_home
from atdata._storage.local import LocalSource
from atdata.errors import AtdataError, MissingFileError

T = TypeVar("T")


def content_name(part: Part) -> str | None:
    """Return what stands for all of a file's bytes, or None if nothing would show a change."""
    if part.ours or part.file is None:
        return part.fingerprint()
    info = part.file.info
    changed = os.stat(info.url).st_ctime_ns if part.file.local else 0
    facts = urls.identity(info.url), part.file.source.endpoint, info.version, changed, part.fingerprint()
    return info.version and xxhash.xxh3_128_hexdigest(ascii(facts).encode())


def cached_path(name: str) -> Path:
    return cache_home() / "columns" / name


def opened(file: File, name: str) -> ColumnFile:
    if not file.ranged:
        return ColumnFile.of(file.read_all(1 << 32), name)
    return ColumnFile(file.read, file.info.size or 0, name)


def from_cache(name: str, use: Callable[[ColumnFile], T]) -> T:
    try:
        return use(opened(File(LocalSource(), str(cached_path(name))), name))
    except AtdataError:
        raise Unusable from None


def to_cache(name: str, data: bytes) -> None:
    with suppress(OSError), LocalSource().create(str(cached_path(name))) as out:  # It only saves time.
        out.write(data)


def built(shard: Part) -> tuple[bytes, bool]:
    """Read a shard through. Return its column file, and whether all its samples were sound."""
    columns = RecordColumns()
    for piece in ShardReader([shard], strict=False).stream(0):
        if len(piece.records):
            columns.add(piece.records)
    data = column_file.dump(content_name(shard) or "", columns.count, columns.patterns, columns.columns())
    return data, not columns.lost


def add_columns(shard: Part) -> None:
    """Write the column file beside a shard that has checksums, unless a sound one is there."""
    assert shard.file is not None
    beside = File(shard.file.source, urls.columns_of(shard.file.url))
    with suppress(Unusable, MissingFileError):
        return opened(beside, shard.fingerprint()).check()
    with beside.source.create(beside.url) as out:
        out.write(built(shard)[0])


class ShardColumns:
    """Goes on to the next place whenever a file proves unusable."""

    def __init__(self, shard: Part) -> None:
        self._shard, self._name = shard, content_name(shard)
        self._file: ColumnFile | None = None

    def ask(self, use: Callable[[ColumnFile], T], *, build: bool) -> T | None:
        """Return None if there is no column file, and it is not worth it to `build` one."""

        def kept(file: ColumnFile) -> T:
            if file.count != self._shard.count():
                raise Unusable
            result, self._file = use(file), file
            return result

        with suppress(Unusable, AtdataError):
            if self._file is not None:
                return kept(self._file)
        for moved in (False, True):
            with suppress(Unusable, AtdataError):
                if self._name and (beside := self._beside(moved)):
                    return kept(opened(beside, self._name))
        with suppress(Unusable):
            if self._name and self._is_whole():
                return from_cache(self._name, kept)
        if not build:
            return None
        data, sound = built(self._shard)
        if self._name and sound:
            to_cache(self._name, data)
        with suppress(Unusable):
            return kept(ColumnFile.of(data, self._name or ""))
        return None

    def _beside(self, moved: bool) -> File | None:
        """A writer may have `moved` the shard, with its columns."""
        file = self._shard.file
        ours = file and (not moved or file.follow()) and self._shard.ours and self._is_whole()
        return File(file.source, urls.columns_of(file.url)) if file and ours else None

    def _is_whole(self) -> bool:
        """Whether the shard is still what was listed, as far as that shows without a request."""
        file, entry = self._shard.file, self._shard.entry
        return not self._shard.damage and not (entry and file and file.local and file.info.size != entry.size)
