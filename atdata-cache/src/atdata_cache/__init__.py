"""The cache of remote data. Users ask for it with `cache=` and `offline=`."""

from __future__ import annotations

import os

from atdata import Source
from atdata_cache._contents import CachedFile, cached_files, clear, size_cap
from atdata_cache._folder import CacheFolder
from atdata_cache._source import CachedSource

__all__ = ["CachedFile", "CachedSource", "cached", "cached_files", "clear", "size_cap"]


def cached(source: Source, url: str, folder: str | os.PathLike[str] | None, offline: bool) -> Source:
    """Return the `source` of the dataset at `url` behind the cache in `folder`, or else the default one."""
    return CachedSource(source, url, CacheFolder.at(folder), size_cap(), offline)
