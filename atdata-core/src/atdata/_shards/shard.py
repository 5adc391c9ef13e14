"""One shard, and what is known about it."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash

from atdata._shards import offsets as offsets_file
from atdata._shards.compression import Compression
from atdata._shards.manifest import ShardEntry
from atdata._shards.offsets import Offsets
from atdata._shards.scan import Scan
from atdata._shards.tape import Tape
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.home import cache_home
from atdata._storage.local import LocalSource
from atdata.errors import AccessError, AtdataError, MissingFileError, ShardError

_WORTH_CACHING = 128 << 10
_MOST_MISSING = 1 << 20
"""Samples that `on_error="warn"` skips one by one on a manifest's word alone."""


class Shard:
    """Nothing is opened until it is needed, and what is learned is kept."""

    __slots__ = ("_fingerprint", "_looked", "_offsets", "compression", "entry", "file")

    def __init__(self, file: File, compression: Compression | None, entry: ShardEntry | None = None) -> None:
        self.file, self.compression = file, compression
        self.entry = entry if entry and entry.digest else None
        """What a manifest or an index says about a shard that atdata wrote."""
        self._offsets: Offsets | None = None
        self._looked = False
        self._fingerprint: str | None = None

    def __str__(self) -> str:
        return str(self.file)

    @property
    def offsets_name(self) -> str:
        return urls.offsets_of(str(self))

    def stored_offsets(self) -> Offsets | None:
        if not self._looked:
            # A signed URL is valid for one object, so the server refuses its neighbour in any way it likes.
            signed = urls.redact(self.file.url) != self.file.url
            beside = File(self.file.source, urls.offsets_of(self.file.url))
            data = None
            with suppress(*((AtdataError,) if signed else (MissingFileError, AccessError))):
                if self._may_be_offsets(beside):
                    data = beside.read_all(offsets_file.LARGEST_FILE)
            if data is not None and (self.file.local or not data.lstrip().startswith(b"<")):
                self._offsets = self._compared(offsets_file.parse(data, str(beside)))
            self._looked = True
        return self._offsets if self._offsets is not None and self._offsets.checksums is not None else None

    def _may_be_offsets(self, beside: File) -> bool:
        """False if the server takes the shard's name from the query, and so sends the shard again."""
        found = beside.info
        return beside.local or not urls.split_query(beside.url)[1] or found.size != self.file.info.size

    @property
    def ours(self) -> bool:
        """Whether it has checksums. This depends on the data alone, never on a cache."""
        return self.entry is not None or self.stored_offsets() is not None

    @property
    def opened(self) -> bool:
        return self._offsets is not None

    @property
    def seekable(self) -> bool:
        if self.compression is not None:
            stored = self.stored_offsets()
            if stored is None or stored.segments is None:
                return False
        return self.file.local or self.file.ranged

    @property
    def measurable(self) -> bool:
        return self.ours or self.seekable

    def count(self) -> int:
        """Return the number of rows, reading through the shard if nothing else tells."""
        return (self.entry.samples or 0) if self.entry else len(self.offsets())

    def data_size(self) -> int:
        return (self.entry.data_size or 0) if self.entry else self.offsets().data_size

    def offsets(self) -> Offsets:
        if self._offsets is None:
            self.stored_offsets()
        if self._offsets is None:
            self._offsets = self._compared(self._scan(checksums=True)) if self.entry else self._scan_once()
        return self._offsets

    def reopen(self) -> None:
        """Take the file as it is now, unless rows of the earlier one have been counted."""
        if self._offsets is None and self.entry is None:
            self.file, self._fingerprint = self.file.afresh(), None

    def fingerprint(self) -> str:
        """Return what tells this data from other data, and stays the same when the file is copied."""
        if self.entry:
            return self.entry.digest or ""
        if self._fingerprint is None:
            stored = self.stored_offsets()
            self._fingerprint = (stored.digest or "") if stored is not None else self._probe()
        return self._fingerprint

    def _probe(self) -> str:
        info = self.file.info
        if not self.file.local:
            return f"{info.size}-{info.version or urls.name(info.url)}"
        return f"{info.size}-{self.file.probe()}"

    def _compared(self, found: Offsets) -> Offsets:
        """Note in the offsets whether they, the manifest and the file agree."""
        size, entry = self.file.info.size, self.entry
        if found.segments is not None and self.compression is None:
            return _all_lost(
                len(found), f"{self} is not compressed, but its offsets say so. {self._restore()}"
            )
        if entry and (found.digest, len(found)) != (entry.digest, entry.samples):
            problem = found.problem or (
                f"{self} should hold {entry.samples:,} samples, as when it was listed, but holds "
                f"{len(found):,}{', which differ' if len(found) == entry.samples else ''}. "
                "It was replaced or damaged; restore it, or write the dataset again."
            )
            if (entry.samples or 0) > len(found) + _MOST_MISSING:
                raise ShardError(problem)
            return _all_lost(entry.samples or 0, problem)
        if size is not None and size != found.size:
            found.problem = self.explain_change(found) or (
                f"{self} has {size:,} bytes, but its offsets say {found.size:,}. {self._restore()}"
            )
        return found

    def explain_change(self, expected: Offsets) -> str | None:
        """Scan a shard that doesn't match its offsets, to say what it holds instead."""
        actual = self._scan(checksums=False)
        said = f"{'The manifest and its' if self.entry else 'Its'} offsets say {len(expected):,} samples"
        if actual.problem:
            return f"{actual.problem} {said}."
        if len(actual) != len(expected):
            return f"{self} holds {len(actual):,} samples. {said}. {self._restore()}"
        return None

    def _restore(self) -> str:
        stale = f"{self.offsets_name}{' and atdata.json' if self.entry else ''}"
        return f"Restore the shard or, if it was replaced on purpose, delete {stale}."

    def _scan(self, checksums: bool) -> Offsets:
        columns: tuple[list[Any], ...] = (
            [np.empty(0, np.int64)],
            [np.empty(0, np.uint32)],
            [np.empty(0, np.uint64)],
        )
        solos, count = set(), 0
        lost: dict[int, str] = {}
        spoiled = None
        for found in Scan(Tape(self.file, self.compression), headers_only=not checksums):
            columns[0].append(found.starts)
            columns[1].append((found.stops - found.starts).astype(np.uint32))
            if checksums:
                columns[2].append(found.records(0, count).checksums())
            lost |= {count + number: problem for number, problem in found.lost.items()}
            spoiled = spoiled or (found.lost[0] if found.spoils_all else None)
            solos.add(found.solo)
            count += len(found.starts)
        if spoiled:
            return _all_lost(count, spoiled)
        starts, lengths, sums = map(np.concatenate, columns)
        solo = solos.pop() if len(solos) == 1 else None
        problem = lost[min(lost)] if lost else None
        size = self.file.info.size or 0
        return Offsets(size, starts, lengths, sums if checksums else None, solo, None, problem, lost)

    def _scan_once(self) -> Offsets:
        """Keep the scan of a plain tar in the cache folder, under all that could show a change."""
        info = self.file.info
        if info.version is None or not self.seekable:
            return self._scan(checksums=False)
        changed = os.stat(info.url).st_ctime_ns if self.file.local else 0
        place = (urls.identity(info.url), self.file.source.endpoint)
        facts = (place, info.size, info.version, changed, self._probe(), offsets_file.VERSION)
        path = cache_home() / "offsets" / xxhash.xxh3_128_hexdigest(ascii(facts).encode())
        with suppress(OSError, AtdataError):
            return offsets_file.parse(path.read_bytes(), str(path))
        found = self._scan(checksums=False)
        if not found.problem and (info.size or 0) > _WORTH_CACHING:
            with suppress(OSError), LocalSource().create(str(path)) as out:  # It only saves time.
                out.write(found.dump())
        return found


def _all_lost(count: int, problem: str) -> Offsets:
    starts, lengths = np.broadcast_to(np.int64(0), count), np.broadcast_to(np.uint32(0), count)
    return Offsets(0, starts, lengths, None, None, None, problem, all_lost=True)
