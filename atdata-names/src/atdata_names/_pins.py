"""Noting what a shard is when it is saved, and refusing it later if it is something else."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import xxhash
from msgspec.structs import replace

from atdata import Source
from atdata.errors import AccessError, MissingFileError, ShardError
from atdata.kit import Part
from atdata.kit.files import File, MovingFile, replaced, urls
from atdata.kit.shards import STAGING, Shard, over
from atdata.kit.writing import kept_path, purge_mark
from atdata_names._record import SavedShard

MOST_HASHED = 2 << 30
"""Bytes of foreign local shards, in one split, up to which saving reads them to take a hash."""


@dataclass(frozen=True)
class Origin:
    """The entry that a shard was loaded from."""

    reference: str
    lineage: tuple[str, ...]


class PinnedFile(MovingFile):
    """A shard of an entry. One that atdata wrote is checked by its digest, and any other here."""

    __slots__ = ("origin", "saved")

    def __init__(self, source: Source, url: str, saved: SavedShard, origin: Origin) -> None:
        kept = saved.digest and urls.join(urls.parent(url), kept_path(url, saved.digest, saved.size))
        super().__init__(source, url, kept)
        self.saved, self.origin = saved, origin

    def _check(self, file: File) -> None:
        if self.saved.digest and file.info.size != self.saved.size:  # A later shard may have its name.
            self.check_not_purged()
        if not (file.info and (self.saved.digest or self._is_unchanged(file))):
            raise ShardError(
                f"{self} has changed since {self.origin.reference} was saved, so its rows may be others. "
                "Restore the file with its modification time, or save the dataset again."
            )

    def _is_unchanged(self, file: File) -> bool:
        saved = self.saved
        if None not in (saved.size, file.info.size) and saved.size != file.info.size:
            return False
        if saved.version is not None and saved.version == _version(file, hashed=saved.content is not None):
            return saved.probe is None or saved.probe == file.probe()
        return saved.content is not None and saved.content == _content(file)

    def check_not_purged(self) -> None:
        with suppress(MissingFileError, AccessError):
            if self.later and self.source.stat(urls.join(urls.parent(self.home), purge_mark(self.later))):
                raise ShardError(
                    f"{self.origin.reference} no longer loads: samples in {urls.redact(self.home)} were "
                    "erased by purge. Load the folder, and save it again."
                )

    def missing(self) -> MissingFileError:
        self.check_not_purged()
        return MissingFileError(
            f"{self} is gone, and {self.origin.reference} needs it. Put it back, or save the dataset again "
            "from where it is now."
        )


def pinned(shards: Sequence[Part]) -> list[SavedShard]:
    """Describe shards so that they can be found, and told from others, by any process."""
    distinct = list(dict.fromkeys(shards))
    foreign = sum(s.file.info.size or 0 for s in distinct if s.file and s.file.local and not s.ours)
    pins = dict(
        zip(
            distinct,
            over(lambda s: replace(_pin(s, foreign <= MOST_HASHED), **s.arguments), distinct),
            strict=True,
        )
    )
    return [pins[shard] for shard in shards]


def _pin(shard: Any, hash_local: bool) -> SavedShard:
    if f"/{STAGING}/" in shard.file.url and shard.file.afresh().info.url != shard.file.url:
        shard.file.follow()
    if f"/{STAGING}/" in shard.file.url:
        raise ShardError(
            f"A write to {str(shard.file).partition(STAGING)[0]} hasn't finished, so its shards have yet to "
            "move. Let it finish or run it again, and then save."
        )
    file, url = shard.file, _location(shard.file)
    if file.local and _stamp(File(file.source, file.url)) != _stamp(file):
        raise replaced(file.url)
    if entry := shard.entry:
        # Asking a second object keeps the offsets of all shards from piling up in memory.
        asked = shard if shard.opened else Shard(file, shard.compression, entry)
        if file.local and (problem := asked.offsets().problem):
            raise ShardError(problem)
        return SavedShard(
            url, entry.size, None, entry.samples, entry.data_size, entry.digest, keyed=entry.keyed
        )
    if shard.ours:
        offsets = shard.offsets()
        if offsets.problem:
            raise ShardError(offsets.problem)
        return SavedShard(
            url, offsets.size, None, len(offsets), offsets.data_size, offsets.digest, keyed=True
        )
    if isinstance(file, PinnedFile):
        return replace(file.saved, url=url, size=file.info.size)
    # A query that is not stored may have chosen the file, and then its version tells nothing.
    if file.info.version is None or urls.identity(file.url) != urls.identity(url):
        return SavedShard(url, file.info.size, content=_content(file))
    if file.local and hash_local:
        return SavedShard(url, file.info.size, version=_version(file, hashed=True), content=_content(file))
    return SavedShard(
        url, file.info.size, version=file.info.version, probe=file.probe() if file.local else None
    )


def _location(file: File) -> str:
    url = file.home if isinstance(file, PinnedFile) else file.url
    if not file.local:
        return urls.redact(url)
    folder, name = os.path.split(url)
    # A path with ".." works only as long as the folder that it was typed in is there.
    return os.path.join(os.path.realpath(folder), name) if ".." in folder.split(os.sep) else url


def _stamp(file: File) -> tuple[int | None, str | None]:
    return file.info.size, file.info.version


def _version(file: File, *, hashed: bool) -> str | None:
    # The change time can't be set back, but chmod moves it too: it counts only where a hash can overrule it.
    if file.local and hashed:
        return f"{file.info.version}/{os.stat(file.url).st_ctime_ns}"
    return file.info.version


def _content(file: File) -> str:
    digest = xxhash.xxh3_128()
    for piece in file.stream():
        digest.update(piece)
    return digest.hexdigest()
