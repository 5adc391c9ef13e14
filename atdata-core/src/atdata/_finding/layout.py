"""Asking the plugins whether a folder has a known layout, for `load_dataset` and `convert` alike."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from atdata import plugins
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.source import Source
from atdata.errors import ArgumentError, FormatError

_LARGEST_RECORD = 256 << 20


@dataclass(frozen=True)
class Listing:
    """The folder at `url` in a `source`, and its files, as the hook `atdata_layout` gets them."""

    source: Source
    url: str
    files: Sequence[str]
    """All paths below it, with `/` between folders."""
    name: str | None = None
    """The configuration that the caller asked for."""
    among_others: bool = False
    """Whether it is one of several folders that were given, so that its own name may tell a split."""

    def __str__(self) -> str:
        return urls.redact(self.url)

    def at(self, path: str) -> str:
        """Return how to name its file `path` in an error."""
        return urls.redact(urls.join(self.url, path))

    def read(self, path: str, limit: int = _LARGEST_RECORD) -> bytes:
        """Return the bytes of its file `path`, which may have up to `limit` of them."""
        return File(self.source, urls.join(self.url, path)).read_all(limit)

    def lines(self, path: str) -> list[str]:
        """Return the lines of its UTF-8 file `path`."""
        try:
            return re.split("\r\n?|\n", self.read(path).decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise FormatError(f"{self.at(path)} is not UTF-8. Save the file as UTF-8.") from None


@dataclass(frozen=True)
class Layout:
    """Which of a folder's files are its data."""

    splits: Mapping[str | None, Sequence[str]]
    """Each split's paths. Those under None get their splits from their names."""
    reason: str = "the folder's layout"
    """What says so, as in "the configuration 'en'"."""
    exact: bool = True
    """False if it only rules files out, so that the usual rules choose among those under None."""
    records: Collection[str] = ()
    """Files that only describe the data. Leaving them out is not worth a word."""
    rows: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    """For a table that only its layout can read: its rows, by its path. Their `file_name` is a media file.

    Two more names are no columns. `__classes__` maps fields to the names of their numbers. `__size__` says
    that the row's `boxes` lie in its picture: it is the width and the height that they were drawn at, None
    for the stored pixels, or "shares" for shares of the upright picture.
    """


def layout_of_folder(listing: Listing) -> Layout | None:
    found = plugins._first("atdata_layout", Layout, listing=listing)
    if found is None and listing.name is not None:
        raise no_configurations(listing.url, listing.name)
    return found and found[1]


def no_configurations(url: str, name: str) -> ArgumentError:
    return ArgumentError(
        f"{urls.redact(url)} has no configurations, so there is no {name!r}. Leave name out."
        + plugins._failures()
    )
