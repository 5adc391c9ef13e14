"""Writing records into shards of bounded size, each with its offsets and its columns."""

from __future__ import annotations

import sys
import zlib
from array import array
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from atdata._ints import Ints
from atdata._shards import column_file, tar
from atdata._shards.compression import Compression
from atdata._shards.grouping import SingleMember
from atdata._shards.manifest import ShardEntry
from atdata._shards.offsets import SEGMENT, Offsets, segment_checksum
from atdata._shards.record_columns import RecordColumns
from atdata._shards.records import Records
from atdata._shards.tar import Bytes
from atdata._storage import urls
from atdata._storage.source import Source

_PADDING = [bytes(length) for length in range(tar.BLOCK)]
_PLAIN_WRITE = 1 << 20
_WORTH_COLUMNS = 4 << 20


@dataclass(frozen=True)
class Sharding:
    max_size: int
    max_samples: int | None = None
    compression: Compression | None = None

    @property
    def suffix(self) -> str:
        return self.compression.suffixes[0] if self.compression else ".tar"


class ShardsWriter:
    """Writes shards below `folder`, at the relative paths that `name` gives for 0, 1, 2 and so on."""

    def __init__(self, source: Source, folder: str, name: Callable[[int], str], form: Sharding) -> None:
        self._source, self._folder, self._name, self._form = source, folder, name, form
        self._open: _OpenShard | None = None
        self.entries: list[ShardEntry] = []

    def fits(self, length: int) -> bool:
        """Whether a record of this length would join the shard that is open."""
        return self._open is not None and self._open.fits(length)

    @property
    def open_samples(self) -> int:
        return 0 if self._open is None else len(self._open._starts)

    def has_room(self, count: int, size: int) -> bool:
        """Whether the open shard is plain, and takes `count` more records of `size` padded bytes in all."""
        shard = self._open
        return shard is not None and self._form.compression is None and shard.fits(size, count)

    def add(self, record: Bytes, single: SingleMember | None) -> None:
        """Add one sample: its headers and data, without the padding after its last member."""
        shard = self._open
        if shard is None or not shard.fits(len(record)):
            self.end_shard()
            shard = self._begin()
        shard.add(record, single)

    def add_block(self, data: Bytes, lengths: Ints, single: SingleMember | None) -> None:
        """Add consecutive records as `add` would. `data` has their padding, and `lengths` don't."""
        view = memoryview(data).cast("B")
        ends = np.cumsum(lengths + -lengths % tar.BLOCK)
        starts, done = np.concatenate([[0], ends[:-1]]), 0
        while done < len(lengths):
            start = int(starts[done])
            self.add(view[start : start + int(lengths[done])], single)
            done += 1
            if self._open is not None and self._form.compression is None:
                done += self._open.add_fitting(view, starts[done:], ends[done:], lengths[done:])

    def _begin(self) -> _OpenShard:
        self._open = _OpenShard(self._source, self._folder, self._name(len(self.entries)), self._form)
        return self._open

    def end_shard(self) -> None:
        if self._open is not None:
            self.entries.append(self._open.close())
            self._open = None

    def close(self) -> list[ShardEntry]:
        self.end_shard()
        return self.entries

    def abort(self) -> None:
        """Drop the shard that is open. Those already written stay, for the caller to remove."""
        shard, self._open = self._open, None
        if shard is not None:
            shard.abort()


class _OpenShard:
    def __init__(self, source: Source, folder: str, path: str, form: Sharding) -> None:
        self._source, self._path, self._url = source, path, urls.join(folder, path)
        self._compression, self._max_size = form.compression, form.max_size
        self._max_samples = form.max_samples or sys.maxsize
        self._starts, self._lengths, self._checksums = array("q"), array("I"), array("Q")
        self._singles: set[SingleMember | None] = set()
        self._pending: list[Bytes] = []
        self._segments: list[tuple[int, int, int]] = []
        self._tar_size = self._flushed = self._size = self._crc = 0
        self._flush_at = SEGMENT if form.compression else _PLAIN_WRITE
        self._columns = RecordColumns()
        self._unseen: list[bytes] = []
        """What has been written since the columns were last added to."""
        self._file = ExitStack()
        self._out = self._file.enter_context(source.create(self._url, size_hint=form.max_size))
        self._header = form.compression.header if form.compression else b""

    def fits(self, length: int, count: int = 1) -> bool:
        if len(self._starts) + count > self._max_samples:
            return False
        more = self._tar_size - self._flushed + length + -length % tar.BLOCK + len(tar.END)
        if self._compression is None:
            return self._size + more <= self._max_size
        # What compression will give is known only afterwards, so count on the worst.
        if self._size + len(self._header) + more + more // 100 + 512 <= self._max_size:
            return True
        if not self._pending:
            return False
        self._flush()
        return self.fits(length)

    def add(self, record: Bytes, single: SingleMember | None) -> None:
        length = len(record)
        padding = _PADDING[-length % tar.BLOCK]
        if self._tar_size - self._flushed + length + len(padding) > self._flush_at and self._pending:
            self._flush()
        self._starts.append(self._tar_size)
        self._lengths.append(length)
        self._checksums.append(xxh3_64_intdigest(record))
        self._singles.add(single)
        self._pending += (record, padding)
        self._tar_size += length + len(padding)

    def add_fitting(self, data: memoryview, starts: Ints, ends: Ints, lengths: Ints) -> int:
        """Add as many records, like the last one, as a plain shard has room for. Return their number."""
        if not len(starts):
            return 0
        first, room = int(starts[0]), self._max_size - self._tar_size - len(tar.END)
        count = min(int(np.searchsorted(ends, first + room, "right")), self._max_samples - len(self._starts))
        if count:
            starts, lengths, stop = starts[:count], lengths[:count], int(ends[count - 1])
            records = Records.at(0, starts, [data], 0, starts, starts + lengths)
            self._checksums.frombytes(records.checksums().tobytes())
            self._starts.frombytes((starts + (self._tar_size - first)).astype("q").tobytes())
            self._lengths.frombytes(lengths.astype("I").tobytes())
            self._pending.append(data[first:stop])
            self._tar_size += stop - first
            self._flush()
        return count

    def _flush(self) -> None:
        data = b"".join(self._pending)
        self._pending, base, self._flushed = [], self._flushed, self._flushed + len(data)
        self._unseen.append(data)
        if sum(map(len, self._unseen)) >= _WORTH_COLUMNS:
            self._add_columns()
        if self._compression is not None:
            self._crc = zlib.crc32(data, self._crc)
            segment = self._compression.compress(data)
            self._segments.append((self._size + len(self._header), base, segment_checksum(segment)))
            data, self._header = self._header + segment, b""
        self._out.write(data)
        self._size += len(data)

    def _add_columns(self) -> None:
        done, buffers, self._unseen = self._columns.count, self._unseen, []
        starts, lengths = np.array(self._starts[done:]), np.array(self._lengths[done:], np.int64)
        if len(starts):
            bases = np.cumsum([starts[0], *map(len, buffers)])
            numbers = np.searchsorted(bases, starts, "right") - 1
            starts -= bases[numbers]
            self._columns.add(Records.at(0, starts, buffers, numbers, starts, starts + lengths))

    def close(self) -> ShardEntry:
        self._pending.append(tar.END)
        self._flush()
        self._add_columns()
        segments = None
        if self._compression is not None:
            segments = np.array([*self._segments, (self._size, self._flushed, 0)], np.int64)
            trailer = self._compression.trailer(self._crc, self._flushed)
            self._out.write(trailer)
            self._size += len(trailer)
        self._file.close()
        single = self._singles.pop() if len(self._singles) == 1 else None
        starts, lengths, checksums = map(np.asarray, (self._starts, self._lengths, self._checksums))
        offsets = Offsets(self._size, starts, lengths, checksums, single, segments)
        with self._source.create(urls.offsets_of(self._url)) as out:
            out.write(offsets.dump())
        with self._source.create(urls.columns_of(self._url)) as out:
            found = self._columns
            out.write(column_file.dump(offsets.digest or "", found.count, found.patterns, found.columns()))
        return ShardEntry(self._path, len(offsets), self._size, offsets.data_size, offsets.digest)

    def abort(self) -> None:
        self._file.__exit__(_Aborted, _Aborted(), None)


class _Aborted(Exception):
    """Raised into `Source.create`, so that it publishes nothing."""
