"""A shared index for atdata, as small files in any folder or bucket."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import atdata
from atdata.errors import ArgumentError
from atdata.kit.hooks import index_entries

if TYPE_CHECKING:
    from atdata_index_folder._index import FolderIndex

__all__ = ["FolderIndex"]

_FORM = 'Write it as in ATDATA_INDEXES="team=s3://bucket/catalog,lab=/shared/catalog".'


@atdata.hookimpl
def atdata_index(name: str) -> atdata.Index | None:
    pairs = index_entries()
    locations = {location for prefix, location in pairs if prefix == name and location}
    if len(locations) > 1:
        raise ArgumentError(f"ATDATA_INDEXES gives '{name}' {len(locations)} locations. Keep one.")
    if name == "local":
        if locations:
            raise ArgumentError(
                "ATDATA_INDEXES names 'local', which is your own index. Choose another prefix."
            )
        return None
    if locations:
        from atdata_index_folder._index import FolderIndex

        return FolderIndex(name, locations.pop())
    for number, (prefix, location) in enumerate(pairs, 1):
        if (prefix or location) and not (prefix and location and "/" not in prefix):
            # It is not quoted, since a URL may hold a password.
            raise ArgumentError(f"Entry {number} of ATDATA_INDEXES is not PREFIX=LOCATION. {_FORM}")
    return None


def __getattr__(name: str) -> Any:
    if name != "FolderIndex":
        raise AttributeError(f"module 'atdata_index_folder' has no attribute {name!r}")
    from atdata_index_folder._index import FolderIndex  # Every process loads plugins; few need an index.

    return FolderIndex
