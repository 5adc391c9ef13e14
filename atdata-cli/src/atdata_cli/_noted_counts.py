"""The counts that other programs leave beside their shards. Nothing ties one to its shard, so they only
serve as a second opinion on a count of our own.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec

from atdata.errors import AtdataError
from atdata.kit.files import File, urls

_LARGEST = 64 << 20
_WIDS_INDEXES = ("shardindex.json", "index.json")


class _Stats(msgspec.Struct):
    """Of img2dataset."""

    successes: int


class _Listed(msgspec.Struct):
    url: str
    nsamples: int


class _WidsIndex(msgspec.Struct):
    shardlist: list[_Listed]


class NotedCounts:
    def __init__(self) -> None:
        self._folders: dict[str, dict[str, dict[str, int]]] = {}

    def of(self, shard: File) -> dict[str, int]:
        """Return the name of each file that gives this shard's count, and that count."""
        folder, name = urls.parent(shard.url), urls.name(shard.url)
        if folder not in self._folders:
            lists = {"sizes.json": _beside(shard, "sizes.json", dict[str, int]) or {}}
            for index in _WIDS_INDEXES:
                if wids := _beside(shard, index, _WidsIndex):
                    lists[index] = {entry.url.rpartition("/")[2]: entry.nsamples for entry in wids.shardlist}
            self._folders[folder] = lists
        noted = {file: counts[name] for file, counts in self._folders[folder].items() if name in counts}
        own = f"{name.removesuffix('.tar')}_stats.json"
        if stats := _beside(shard, own, _Stats):
            noted[own] = stats.successes
        return noted


def _beside(shard: File, name: str, shape: Any) -> Any:
    with suppress(AtdataError, msgspec.DecodeError, RecursionError, ValueError):
        data = File(shard.source, urls.join(urls.parent(shard.url), name)).read_all(_LARGEST)
        return msgspec.json.decode(data, type=shape)
    return None
