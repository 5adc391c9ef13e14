"""A tar shard as a part: what is known about it, and the routes by which it is read."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from atdata._ints import Ints
from atdata._shards import counting, damage, forward, paging, ranges
from atdata._shards.block import Block, Fields
from atdata._shards.compression import Compression
from atdata._shards.counting import all_lost
from atdata._shards.field_cells import Ask, stored_cells, stored_names
from atdata._shards.manifest import ShardEntry
from atdata._shards.offsets import Offsets
from atdata._shards.part import Access, Asking, Part, Request
from atdata._shards.records import Records
from atdata._shards.tar_block import TarBlock
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.replay import Replay
from atdata.errors import AccessError, AtdataError, MissingFileError, ShardError

if TYPE_CHECKING:
    from atdata._samples.cells import Cells
    from atdata._samples.decoder import Decoder
    from atdata._samples.layout import Field
    from atdata._shards.gather import DiskRows
    from atdata._shards.shard_columns import ShardColumns

ADD_OFFSETS = "Rewrite it once with `atdata convert` or `write_dataset`, which add offsets"
_SHARD_NUMBER = re.compile(r"-\d{6,}[^/]*$")
_MOST_MISSING = 1 << 20
"""Samples that `on_error="warn"` skips one by one on a manifest's word alone."""


class Shard(Part):
    """Nothing is opened until it is needed, and what is learned is kept.

    It stands for the version of the file that was there at the first read. Reading another one is an error.
    """

    __slots__ = (
        "_columns",
        "_fingerprint",
        "_looked",
        "_offsets",
        "_replay",
        "_scanned",
        "compression",
        "entry",
        "file",
    )

    file: File
    streamable = True

    def __init__(self, file: File, compression: Compression | None, entry: ShardEntry | None = None) -> None:
        self.file, self.compression = file, compression
        self.entry = entry if entry and entry.digest else None
        """What a manifest or an index says about a shard that atdata wrote."""
        self._offsets: Offsets | None = None
        self._looked = self._scanned = False
        self._fingerprint: str | None = None
        self._replay: Replay | None = None
        self._columns: ShardColumns | None = None

    def __getstate__(self) -> Any:
        """Leave out offsets that the next process can read for itself, and all that is in nameless files."""
        state: Any = object.__getstate__(self)
        own, slots = state
        found = self._offsets
        if found is not None and not (self._scanned and isinstance(found.starts, np.ndarray)):
            slots |= {"_offsets": None, "_looked": False}
        return own, slots | {"_replay": None, "_columns": None}

    def read(self, rows: Ints, fields: Fields) -> Block:
        return self._block(rows, True)

    def salvage(self, rows: Ints, fields: Fields) -> Block:
        return self._block(rows, False)

    def _block(self, rows: Ints, strict: bool) -> Block:
        request = self.request(rows, Asking(0, None, strict, ranges.GAP, forward.ForwardReaders()))
        return TarBlock([self], request.records(request.read()), strict)

    def request(self, rows: Ints, asking: Asking) -> Request:
        if self.offsets().all_lost:
            plain = Request(lambda _: Records.at(asking.number, rows, [b""]))
        elif not self.seekable:
            plain = Request(lambda _: asking.forward.read(self, asking.number, rows))
        else:
            plain = ranges.request(self, asking.number, rows, asking.gap)

        def verified(pieces: Iterator[bytes]) -> Records:
            return damage.verified(self, plain.records(pieces), asking.strict)

        return replace(plain, records=verified)

    def on_this_disk(self) -> DiskRows | None:
        offsets = self.offsets()
        # The kernel can tell a damaged copy in the cache only by the samples' checksums.
        unfit = self.compression or offsets.problem or (offsets.checksums is None and not self.file.local)
        copy = None if unfit else self.file.disk_copy()
        return None if copy is None else (copy, offsets)

    def cells(self, decoder: Decoder, field: Field | None, ask: Ask, build: bool) -> Cells | None:
        return self._column_file().ask(lambda file: stored_cells(file, decoder, field, ask), build=build)

    def all_field_names(self, decoder: Decoder) -> list[str] | None:
        return self._column_file().ask(lambda file: stored_names(file, decoder), build=True)

    def _column_file(self) -> ShardColumns:
        from atdata._shards.shard_columns import ShardColumns  # It may read this shard through.

        self._columns = self._columns or ShardColumns(self)
        return self._columns

    def open(self) -> None:
        _ = self.offsets(), self.seekable

    def sizes(self, rows: Ints) -> Ints:
        """Where fetching the offsets would take a request, the mean stands for each sample."""
        return self.offsets().lengths[rows] if self.opened or self.file.local else super().sizes(rows)

    def longest(self) -> int:
        return self.offsets().longest

    def why_forward(self) -> tuple[str, str]:
        if self.compression:
            return "is compressed, without offsets", ADD_OFFSETS
        return "is served without ranges", "Download it, or use a server that allows Range requests"

    @property
    def access(self) -> Access:
        return "forward" if not self.seekable else "block" if self.compression else "row"

    @property
    def in_blocks(self) -> bool:
        return self.compression is not None

    @property
    def worker_reads(self) -> bool:
        return True

    @property
    def damage(self) -> str | None:
        return None if self._offsets is None else self._offsets.problem

    @property
    def keys_on_demand(self) -> bool:
        return self.file.local and self.compression is None and self.entry is not None

    @property
    def numbering(self) -> Hashable | None:
        return _SHARD_NUMBER.sub("", self.file.url) if self.entry and not self.entry.keyed else None

    @property
    def offsets_name(self) -> str:
        return urls.offsets_of(str(self))

    def stored_offsets(self) -> Offsets | None:
        if not self._looked:
            url, entry = self.file.url, self.entry
            found = self._beside()
            if entry and not (found is not None and self._is_listed(entry, found)):
                self.file.follow()
            if self.file.url != url:  # Another thread may have followed.
                found = self._beside()
            if found is not None:
                self._offsets = self._compared(found)
            self._looked = True
        return self._offsets if self._offsets is not None and self._offsets.checksums is not None else None

    def _beside(self) -> Offsets | None:
        # A signed URL is valid for one object, so the server refuses its neighbour in any way it likes.
        signed = urls.redact(self.file.url) != self.file.url
        beside = self.file.offsets_file()
        with suppress(*((AtdataError,) if signed else (MissingFileError, AccessError))):
            return paging.read(beside) if self._may_be_offsets(beside) else None
        return None

    def _is_listed(self, entry: ShardEntry, found: Offsets) -> bool:
        """Whether these are the entry's offsets, and their shard is there."""
        with suppress(MissingFileError):
            return (found.digest, found.size) == (entry.digest, entry.size) and bool(self.file.info)
        return False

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
            # Offsets that belie the manifest make it damaged. That must not change its kind or order.
            belied = stored is None and self._offsets is not None and not self._scanned
            if not belied and (stored is None or stored.segment_words is None):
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
            self._scanned = True
            self._offsets = self._counted()
        return self._offsets

    def _counted(self) -> Offsets:
        if self.entry:
            return paging.stored_copy(
                self._compared(counting.scan(self.file, self.compression, checksums=True))
            )

        def scan() -> Offsets:
            self._replay = Replay.of(self.file) if self.seekable else None
            return counting.scan(self._replay or self.file, self.compression, checksums=False)

        shareable = self.file.info.version is not None and self.seekable
        return paging.stored_copy(counting.once(self.file, self._probe(), scan) if shareable else scan())

    @property
    def guess(self) -> tuple[int, str] | None:
        """Once it is counted: the first row that stands for an unknown number of samples, and why."""
        return None if self._offsets is None else self._offsets.guess

    def for_a_pass(self) -> File:
        """Return what to read through. The first time, that may be what counting has downloaded."""
        replay, self._replay = self._replay, None
        return replay.confirmed() if replay else self.file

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
        if found.segment_words is not None and self.compression is None:
            return all_lost(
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
            return all_lost(entry.samples or 0, problem)
        if size is not None and size != found.size:
            found.problem = self.explain_change(found) or (
                f"{self} has {size:,} bytes, but its offsets say {found.size:,}. {self._restore()}"
            )
        return found

    def explain_change(self, expected: Offsets) -> str | None:
        """Scan a shard that doesn't match its offsets, to say what it holds instead."""
        actual = counting.scan(self.file, self.compression, checksums=False)
        said = f"{'The manifest and its' if self.entry else 'Its'} offsets say {len(expected):,} samples"
        if actual.problem:
            return f"{actual.problem} {said}."
        if len(actual) != len(expected):
            return f"{self} holds {len(actual):,} samples. {said}. {self._restore()}"
        return None

    def _restore(self) -> str:
        stale = f"{self.offsets_name}{' and atdata.json' if self.entry else ''}"
        return f"Restore the shard or, if it was replaced on purpose, delete {stale}."
