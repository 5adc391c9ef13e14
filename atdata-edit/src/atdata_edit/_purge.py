"""`purge`: erasing samples from a folder, from the shards that it keeps aside, and from the cache."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

import atdata_cache
from atdata.errors import ArgumentError, DatasetNotFoundError, MissingFileError, ShardError, UnsupportedError
from atdata.kit import Plan
from atdata.kit.columns import KeyTable, shard_columns
from atdata.kit.files import File, Hold, Location, Suffixes, location_of, open_source, some, urls
from atdata.kit.samples import Decoder
from atdata.kit.shards import STAGING, Ints, Manifest, Shard, ShardEntry, Sharding, ShardReader, ShardsWriter
from atdata.kit.writing import KEPT, Folder, Survey, kept_path, purge_mark, replaced_shards, stages


def purge(
    path: Location,
    keys: Iterable[str],
    force: bool = False,
    *,
    split: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Erase the samples with these `keys` from the folder `path` for good. The others keep their order.

    If saved versions need the shards that hold them, it refuses and lists those, unless `force`. `split` says
    whose keys they are, where several splits have the same. `storage_options` are for a URL.
    """
    wanted = list(dict.fromkeys([keys] if isinstance(keys, str) else keys))
    if not wanted or not all(isinstance(key, str) for key in wanted):
        raise ArgumentError("purge takes a list of one or more keys, as in purge(path, ['000007']).")
    if os.fspath(path).startswith("@"):
        raise ArgumentError(f"{path} is a name in an index. Give the folder that its shard_list is in.")
    url = location_of(path)
    folder = Folder(open_source(url, storage_options, cache=False), url)
    if folder.look() is None:
        raise MissingFileError(f"{folder} has no atdata.json, and purge changes only what atdata wrote.")
    job = _Purge(folder, wanted, force, split)
    folder.publish(job.change)
    job.clear_caches()


class _Purge:
    def __init__(self, folder: Folder, keys: list[str], force: bool, split: str | None) -> None:
        self._folder, self._keys, self._force, self._split = folder, keys, force, split
        self._erased: list[Shard] = []

    def _shard(self, path: str, entry: ShardEntry | None = None) -> Shard:
        return Shard(File(self._folder.source, self._folder.at(path)), Suffixes().compression_of(path), entry)

    def _rows_in(self, shard: Shard) -> tuple[Ints, Ints]:
        return KeyTable.of(Plan.of([shard], Decoder.of(None)), "purge").find(self._keys)

    def change(self, found: Survey, hold: Hold) -> Manifest | None:
        old, folder = found.manifest, self._folder
        if self._split is not None and self._split not in old.splits:
            raise ArgumentError(f"{folder} has no split {self._split!r}. It has: {', '.join(old.splits)}.")
        entries = {
            e.path: e for name, own in old.splits.items() if self._split in (None, name) for e in own.shards
        }
        shards = {path: self._shard(path, entry) for path, entry in entries.items()}
        shards |= {path: self._shard(path) for path in folder.below(KEPT) if Suffixes().is_shard(path)}
        hits = {path: rows for path, shard in shards.items() if len((rows := self._rows_in(shard))[0])}
        if self._erased and not hits:  # Another writer has finished what this call began.
            return None
        self._check_keys(hits, entries)
        gone = {
            path: kept_path(path, shards[path].fingerprint(), shards[path].file.info.size) for path in hits
        }
        if (needing := replaced_shards.versions_needing(folder, set(gone.values()))) and not self._force:
            raise ArgumentError(
                f"{folder}: saved versions need the shards that hold these samples: {some(needing, 50)}. "
                "Remove those versions, or pass force=True, after which they no longer load."
            )
        stage = stages.new("purge")
        try:
            rewritten = {
                path: self._without(shards[path], hits[path][1], f"{stage}/{number:06d}", hold)
                for number, path in enumerate(hits)
                if path in entries
            }
        except BaseException:
            folder.clear([stage], folder.below(STAGING))
            raise
        found.staged.update(folder.below(stage))
        for kept in gone.values() if needing else ():
            with folder.source.create(folder.at(purge_mark(kept))):
                pass
        self._erased += [shards[path] for path in hits]
        self.clear_caches()  # Also now, since after a kill that follows the switch no key leads to them.
        listed = {
            path
            for split in old.splits.values()
            for entry in split.shards
            for path in urls.beside(entry.path)
        }
        stale = [path for path in found.files - listed if path.endswith(".columns") and "/" not in path]
        aside = [path for kept in hits.keys() - entries.keys() for path in (*urls.beside(kept), kept)]
        folder.remove([*stale, *aside], hold)
        splits = {
            name: replace(own, shards=[new for e in own.shards for new in rewritten.get(e.path, [e])])
            for name, own in old.splits.items()
        }
        # What other writers have staged may hold the samples too.
        return replace(old, splits=splits, obsolete=list(rewritten), abandoned=sorted(found.stages))

    def _check_keys(self, hits: Mapping[str, tuple[Ints, Ints]], entries: Mapping[str, ShardEntry]) -> None:
        places: dict[int, list[str]] = {number: [] for number in range(len(self._keys))}
        for path, (which, _) in hits.items():
            if path in entries and not entries[path].digest:
                raise UnsupportedError(
                    f"{self._folder.at(path)} is another program's shard, which purge won't replace. "
                    "Rewrite the data with `atdata convert`, delete the original, and purge that."
                )
            for number in which.tolist():
                places[number].append(path)
        for number, paths in places.items():
            if not paths:
                raise DatasetNotFoundError(f"No sample in {self._folder} has the key {self._keys[number]!r}.")
            if len(current := [path for path in paths if path in entries]) > 1:
                raise ArgumentError(
                    f"The key {self._keys[number]!r} is there twice in {self._folder}: in {current[0]} and "
                    f"in {current[1]}. If those are of two splits, pass split=."
                )

    def _without(self, shard: Shard, rows: Ints, stem: str, hold: Hold) -> list[ShardEntry]:
        assert shard.entry is not None
        form = Sharding(
            2 * max(shard.entry.size or 0, shard.entry.data_size or 0) + (1 << 20), None, shard.compression
        )
        out = ShardsWriter(self._folder.source, self._folder.url, lambda _: stem + form.suffix, form)
        try:
            for piece in ShardReader([shard], strict=True).stream(0):
                hold.check()
                kept = piece.records.take(np.flatnonzero(~np.isin(piece.records.rows, rows)))
                for problem in kept.problems().values():
                    raise ShardError(problem)
                for record in kept.views():
                    out.add(record, kept.single or shard.offsets().single)
            return [
                replace(entry, keyed=shard.entry.keyed, copied=shard.entry.copied) for entry in out.close()
            ]
        except BaseException:
            out.abort()
            raise

    def clear_caches(self) -> None:
        for shard in self._erased:
            for path in shard_columns.cached_path("").glob(f"{shard.fingerprint()}*"):
                path.unlink(missing_ok=True)
        if not self._folder.local:
            atdata_cache.clear(self._folder.url)
