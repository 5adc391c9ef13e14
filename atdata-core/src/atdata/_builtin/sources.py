"""The sources of the core."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from atdata._storage import urls
from atdata._storage.http import HttpSource
from atdata._storage.local import LocalSource
from atdata._storage.source import Source
from atdata.hookspecs import hookimpl

# Plain fsspec would serve these too, but without pinned versions or anonymous access.
_LEFT_TO_PLUGINS = ("s3", "s3a", "gs", "gcs")


@hookimpl
def atdata_source(url: str, options: Mapping[str, Any]) -> Source | None:
    scheme = urls.scheme(url)
    if not scheme:
        return LocalSource()
    if urls.is_http(url):
        return HttpSource(options)
    import fsspec

    from atdata._storage.fsspec import FsspecSource

    known = scheme in fsspec.registry or scheme in fsspec.available_protocols()
    return FsspecSource(url, options) if known and scheme not in _LEFT_TO_PLUGINS else None
