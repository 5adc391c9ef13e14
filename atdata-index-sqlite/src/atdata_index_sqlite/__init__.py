"""The embedded SQLite index of atdata."""

from __future__ import annotations

import atdata
from atdata_index_sqlite._index import LocalIndex

__all__ = ["LocalIndex"]


@atdata.hookimpl
def atdata_index(name: str) -> atdata.Index | None:
    return LocalIndex() if name == "local" else None
