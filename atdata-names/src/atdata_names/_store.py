"""The folder in which an index keeps the samples that it had to copy.

Each copy has a folder with a random name. A mark in `pending/` says that a folder may be needed by no
entry: it is there from before the first write until the entry is added, and again while an entry is being
removed. So what a killed process leaves is found, and nothing unmarked is ever deleted.
"""

from __future__ import annotations

import os
import re
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import xxhash

from atdata import Source
from atdata.errors import AtdataError, MissingFileError, NotInstalledError, StorageError, UnsupportedError
from atdata.kit.files import (
    LOCK_FILES,
    TEMPORARY,
    DiskSource,
    File,
    Finder,
    explained,
    locked,
    open_source,
    urls,
)
from atdata.kit.hooks import warn
from atdata.kit.shards import NAME, STAGING
from atdata.kit.writing import Folder, replaced_shards
from atdata_names._record import Record

FOLDER = re.compile(r"copy-[0-9a-f]{32}")
_SHARD_FILE = re.compile(r"[\w.-]+-[0-9]{6,}\.(tar|offsets|columns)")
_LONGEST_WRITE = 7 * 24 * 3600
"""Seconds after which a write to a bucket counts as dead. On disk, a lock tells."""


class Store:
    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.url, self.options = url, options
        self._local = not urls.scheme(url)

    @cached_property
    def source(self) -> Source:
        return open_source(self.url, self.options, cache=False)

    def at(self, path: str) -> str:
        return urls.join(self.url, path)

    def locate(self, url: str, store_then: str) -> str | None:
        """Return where a saved shard of the store is now, or None for any other. The store may have moved."""
        if not url.startswith(f"{store_then}/copy-"):
            return None
        moved = self.at(url.removeprefix(f"{store_then}/"))
        return moved if not self._local or os.path.exists(moved) else url

    def is_whole(self, saved: Record) -> bool:
        """Whether the copies that a record needs are still there."""
        shards = (shard for split in saved.splits.values() for shard in split.shards)
        try:
            return all(
                self.source.stat(url).size == shard.size
                for shard in shards
                if (url := self.locate(shard.url, saved.store))
            )
        except MissingFileError:
            return False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep others from deleting folders, and from adding entries that need them."""
        if self._local:
            with explained(self.url):
                os.makedirs(self.url, exist_ok=True)
        with locked(self.source, self.url):
            yield

    @contextmanager
    def new_folder(self) -> Iterator[str]:
        """Give a folder that `sweep` spares until the block ends, and then deletes unless it is needed."""
        folder = f"copy-{secrets.token_hex(16)}"
        descriptor = None
        try:
            with self.held():
                self.mark(folder, until=0 if self._local else int(time.time()) + _LONGEST_WRITE)
                descriptor = _locked_file(self._mark_of(folder)) if self._local else None
            yield folder
        finally:
            if descriptor is not None:
                os.close(descriptor)
            elif not self._local:
                with suppress(AtdataError):
                    self.mark(folder)

    def mark(self, folder: str, until: int = 0) -> None:
        with self.source.create(self._mark_of(folder)) as out:
            out.write(b"%d" % until)

    def unmark(self, folder: str) -> None:
        self.source.delete(self._mark_of(folder))

    def sweep(self, needed: Callable[[], set[str]]) -> None:
        """Delete the marked folders that nobody is writing and no entry needs. The store must be held."""
        marks = list(self.source.list(self.at("pending")))
        for half_written in filter(TEMPORARY.fullmatch, marks):
            self.unmark(half_written)
        idle = [folder for folder in marks if FOLDER.fullmatch(folder) and not self._busy(folder)]
        wanted = needed() if idle else set()
        for folder in idle:
            if folder not in wanted:
                if replaced_shards.is_claimed(Folder(self.source, self.at(folder))):
                    continue  # Another index needs it. The mark stays, for a later sweep.
                self._delete(self.at(folder))
            self.unmark(folder)

    def holds(self, url: str) -> bool:
        plain = os.path.realpath if self._local and not urls.scheme(url) else urls.redact
        return plain(url).startswith(f"{plain(self.url)}/copy-")

    def claim(self, files: Iterable[File], index: replaced_shards.Catalogue, text: str, name: str) -> None:
        """Leave a claim in each folder whose shards a record needs, where that is allowed."""
        places = {urls.parent(url) for url, _ in replaced_shards.shards_of(text)}
        sources = {urls.host(urls.redact(file.url)): file.source for file in files}
        for url in sorted(place for place in places if not (urls.is_http(place) or self.holds(place))):
            if (source := sources.get(urls.host(url))) and urls.scheme(url) != "hf":
                origin = source.origin if isinstance(source, DiskSource) else source
                with suppress(StorageError, UnsupportedError, NotInstalledError):
                    replaced_shards.claim(Folder(origin, url), index, text, name)

    def note_removal(self, name: str, version: int) -> None:
        with self.source.create(self.at(f"{self._removals(name)}/{version}")):
            pass

    def last_removed(self, name: str) -> int:
        paths = Folder(self.source, self.url).below(self._removals(name))
        return max((int(text) for text in map(urls.name, paths) if text.isdigit()), default=0)

    @staticmethod
    def _removals(name: str) -> str:
        return f".atdata.removed/{xxhash.xxh3_64_hexdigest(name.encode())}"

    def free_kept(self, removed: Collection[str], index: replaced_shards.Catalogue) -> None:
        """Delete the shards that overwrites kept aside for these records alone, wherever they were."""
        places = {urls.parent(url) for text in removed for url, _ in replaced_shards.shards_of(text)}
        for url in sorted(place for place in places if not (urls.is_http(place) or self.holds(place))):
            options = self.options if urls.host(url) == urls.host(self.url) else None
            try:
                folder = Folder(open_source(url, options, cache=False), url)
                if not folder.below(replaced_shards.KEPT):
                    continue
            except AtdataError:  # It may need options that no index stores. Its next overwrite frees them.
                continue
            try:
                replaced_shards.free(folder, removed, index)
            except AtdataError as error:
                warn(f"The old shards in {folder.at(replaced_shards.KEPT)} were not freed: {error}")

    def _mark_of(self, folder: str) -> str:
        return self.at(f"pending/{folder}")

    def _busy(self, folder: str) -> bool:
        if not self._local:
            return time.time() < int(File(self.source, self._mark_of(folder)).read_all(32))
        descriptor = _locked_file(self._mark_of(folder))
        if descriptor is not None:
            os.close(descriptor)
        return descriptor is None

    def _delete(self, folder: str) -> None:
        staged = [f"{STAGING}/{path}" for path in self.source.list(urls.join(folder, STAGING))]
        files = list(self.source.list(folder))
        passing = [path for path in files if TEMPORARY.fullmatch(path) or path in LOCK_FILES]
        for path in (*self._shard_files(folder, files), *passing, *staged, NAME):
            self.source.delete(urls.join(folder, path))
        for inner, _, _ in os.walk(folder, topdown=False) if self._local else ():
            with suppress(OSError):  # It holds someone else's files.
                os.rmdir(inner)

    def _shard_files(self, folder: str, files: list[str]) -> Iterable[str]:
        with suppress(AtdataError):
            manifest = Finder(self.source).manifest(folder)
            if manifest and not manifest.unsettled:
                shards = [entry.path for split in manifest.splits.values() for entry in split.shards]
                return [*shards, *(path for shard in shards for path in urls.beside(shard))]
        return filter(_SHARD_FILE.fullmatch, files)  # The write didn't finish.


def _locked_file(path: str) -> int | None:
    """Return a descriptor that holds the file's lock, or None if another holds it."""
    import fcntl

    with explained(path):
        descriptor = os.open(path, os.O_RDWR)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor
