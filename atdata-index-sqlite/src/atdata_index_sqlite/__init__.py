"""The embedded SQLite index of atdata."""

from __future__ import annotations

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_index(name: str) -> atdata.Index | None:
    if name != "local":
        return None
    from atdata_index_sqlite.index import LocalIndex  # Every process loads plugins; few need an index.

    return LocalIndex()
