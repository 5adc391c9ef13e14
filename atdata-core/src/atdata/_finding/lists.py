"""Paths that name no one place: `"parquet"` with `data_files`, and `"a.tar::b.tar"`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from atdata._finding.finder import Contents, Finder, Found, check_apart, patterns_by_split
from atdata._finding.suffixes import Suffixes
from atdata._storage import urls
from atdata.errors import ArgumentError, MissingFileError, NotInstalledError, UnsupportedError, _install_hint

FinderFor = Callable[[str], Finder]
"""Returns the finder of a path's host."""

_TO_CONVERT = ("arrow", "audiofolder", "csv", "imagefolder", "json", "text", "videofolder")
_TWO_COLONS = re.compile(r"::(?![^\[/]*\])")  # Not those of an IPv6 host.
_ARCHIVES = ("libarchive", "tar", "zip")


def parts_of(path: str, suffixes: Suffixes) -> list[str]:
    """Take apart shards that are joined as webdataset does it. fsspec chains its URLs in the same way."""
    if "::" not in path or os.path.exists(path) or urls.scheme(path) in _ARCHIVES:
        return [path]
    parts = _TWO_COLONS.split(path)
    names = [urls.name(part).rstrip("}") for part in parts]
    return parts if all(suffixes.is_shard(name) or suffixes.is_table(name) for name in names) else [path]


def redacted(path: str) -> str:
    """Return a path as it was typed, without the secrets of any of its parts."""
    return "::".join(map(urls.redact, parts_of(path, Suffixes())))


def find(path: str, data_files: Any, name: str | None, finder_for: FinderFor, suffixes: Suffixes) -> Contents:
    """Find what `load_dataset` was asked for."""
    if data_files is None and len(parts := parts_of(path, suffixes)) > 1:
        found = (item for part in parts for item in finder_for(part).find(part, name=name).shards)
        return Contents(list({item.url: item for item in found}.values()), {})
    is_word = path in ("parquet", "webdataset", *_TO_CONVERT, *(known.name for known in suffixes.formats))
    try:  # A folder of that name goes first.
        return finder_for(path).find(path, data_files, name=name)
    except (MissingFileError, ArgumentError) as error:
        if isinstance(error, MissingFileError) and _is_like_a_repository(path):
            raise MissingFileError(f"{error} For a dataset on the Hub, write hf://datasets/{path}.") from None
        if not is_word or (os.path.exists(path) and data_files is None):
            raise
    if path in _TO_CONVERT:
        raise UnsupportedError(
            f"'{path}' data is not read in place. Make shards of it once, with "
            "atdata.convert(source, dest) or `atdata convert SOURCE DEST`, and load those."
        )
    if data_files is None or name is not None:
        raise ArgumentError(
            f"load_dataset({path!r}) takes data_files, and no name. Or give a path in its place."
        )
    if path != "webdataset" and not suffixes.choose_format(path):
        raise NotInstalledError(f"Nothing installed reads {path} in place. {_install_hint('parquet')}")
    return _listed(data_files, finder_for, suffixes)


def _is_like_a_repository(path: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+/[\w-]+", path)) and not os.path.exists(path.partition("/")[0])


def _listed(data_files: Any, finder_for: FinderFor, suffixes: Suffixes) -> Contents:
    found: dict[tuple[str, str], Found] = {}
    for split, texts in (wanted := patterns_by_split(data_files)).items():
        for text in (part for joined in texts for part in parts_of(joined, suffixes)):
            for item in finder_for(text).find(text, detect=False).shards:
                moved = Found(item.shard, split, "data_files says so", item.stored)
                found.setdefault((split, item.url), moved)
    check_apart(found, wanted)
    return Contents(list(found.values()), {})
