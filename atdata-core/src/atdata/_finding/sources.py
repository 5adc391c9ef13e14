"""Finding the source for a location."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from atdata import _forwarded, plugins
from atdata._storage import urls
from atdata._storage.local import DiskSource
from atdata._storage.source import Source
from atdata._switches import is_on
from atdata.errors import ArgumentError


def open_source(
    url: str,
    options: Mapping[str, Any] | None = None,
    *,
    cache: bool | str | os.PathLike[str] | None = None,
    offline: bool | None = None,
    source: Source | None = None,
) -> Source:
    """Return the source that serves `url`, or `source`, behind the cache if that is on."""
    if not isinstance(cache, bool | str | os.PathLike | None):
        raise ArgumentError(f"cache must be True, False or a folder, not {cache!r}.")
    if not isinstance(options, Mapping | None):
        raise ArgumentError(f"storage_options must be a dict, not a {type(options).__name__}.")
    folder = None if isinstance(cache, bool) else cache
    if folder and urls.scheme(os.fspath(folder)):
        raise ArgumentError(f"cache must be a local folder, not {urls.redact(os.fspath(folder))}.")
    if source is None:
        source = plugins._source(url, dict(options or {}))
    if isinstance(source, DiskSource) or urls.scheme(url) in ("file", "memory"):
        return source
    if offline is None:
        offline = is_on("ATDATA_OFFLINE") or getattr(source, "offline", False) is True
    if cache or offline:
        return _forwarded.module("cache", "The cache").cached(source, url, folder, offline)
    return source
