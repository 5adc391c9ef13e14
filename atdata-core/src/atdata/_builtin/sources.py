"""The source of the core: this machine's files."""

from __future__ import annotations

from atdata._storage import urls
from atdata._storage.local import LocalSource
from atdata._storage.source import Source
from atdata.hookspecs import hookimpl


@hookimpl
def atdata_source(url: str) -> Source | None:
    return None if urls.scheme(url) else LocalSource()
