"""The cache's settings, and seeing and clearing what it holds."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from atdata.errors import StorageError
from atdata.kit.files import parse_size, urls
from atdata_cache._folder import PART, WHOLE, CacheFolder, Record
from atdata_cache._pages import Pages


@dataclass(frozen=True)
class CachedFile:
    url: str
    """Without query, user or password."""
    dataset: str
    """The URL that it was last loaded through."""
    size: int
    cached: int
    """How many of its bytes are there."""
    used: float
    """When it was last read, in seconds since the epoch."""


def size_cap() -> int:
    return parse_size(os.environ.get("ATDATA_CACHE_SIZE") or "100GB", "ATDATA_CACHE_SIZE")


def cached_files(under: str | None = None, folder: str | os.PathLike[str] | None = None) -> list[CachedFile]:
    """Return the files that the cache holds any of, by URL.

    `under` is a file's URL, a folder above it, or the pattern that it was loaded through.
    """
    files = (_describe(entry, record) for entry, record in _select(CacheFolder.at(folder), under))
    return sorted(filter(None, files), key=lambda file: file.url)


def clear(under: str | None = None, folder: str | os.PathLike[str] | None = None) -> list[CachedFile]:
    """Remove everything, or what `cached_files(under)` gives with its listings. Return the files removed."""
    cache, removed = CacheFolder.at(folder), cached_files(under, folder)
    entries = [*cache.root.glob("*/")] if under is None else [entry for entry, _ in _select(cache, under)]
    try:
        if entries:
            cache.remove(entries)
    except OSError as error:
        raise StorageError(
            f"{cache.root} could not be cleared: {error.strerror}. Check its owner, and stop its readers."
        ) from error
    return removed


def _select(cache: CacheFolder, under: str | None) -> list[tuple[Path, Record]]:
    if under is None:
        return [*cache.records()]
    url = urls.redact(under).removesuffix("/")
    return [
        (entry, record)
        for entry, record in cache.records()
        if f"{record.url}/".startswith(f"{url}/")
        or url == record.dataset.rstrip("/")
        or record.url in (url, *urls.beside(url))
    ]


def _describe(entry: Path, record: Record) -> CachedFile | None:
    for suffix in (PART, WHOLE):
        with suppress(FileNotFoundError), (entry / f"{record.tag}{suffix}").open("rb") as file:
            status = os.fstat(file.fileno())
            size = status.st_size if record.size is None else record.size
            cached = size if suffix == WHOLE else Pages(file.fileno(), size).filled()
            return CachedFile(record.url, record.dataset, size, cached, status.st_mtime)
    return None
