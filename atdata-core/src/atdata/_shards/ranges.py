"""The route for rows of a shard that allows ranged reads: by merged ranges, or by compressed segments."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from atdata._ints import Ints
from atdata._shards import tar
from atdata._shards.offsets import segment_checksum
from atdata._shards.part import Request
from atdata._shards.records import Lost, Records
from atdata._shards.tar import Bytes
from atdata._storage.readahead import RANGE

if TYPE_CHECKING:
    from atdata._shards.shard import Shard

GAP = 16 << 10
"""Unwanted bytes that cost less to fetch than another request would."""


def request(shard: Shard, number: int, rows: Ints, gap: int) -> Request:
    """Plan the reading of ascending rows."""
    offsets = shard.offsets()
    starts, lengths, _ = offsets.take(rows)
    stops, segments = starts + lengths, offsets.segments
    if segments is None:
        begins, sizes, places = _merged(shard, starts, stops, gap)
        return Request(
            lambda read: Records.at(number, rows, list(read), *places, offsets.single),
            shard.file,
            begins,
            sizes,
        )
    used, firsts = np.unique(np.searchsorted(segments[:, 1], starts, "right") - 1, return_index=True)
    begins, sizes, places = _merged(shard, segments[used, 0], segments[used + 1, 0], gap)

    def inflated(read: Iterator[bytes]) -> Records:
        parts, held, stored = [], -1, b""
        bounds = zip(firsts.tolist(), [*firsts[1:].tolist(), len(rows)], strict=True)
        for segment, piece, start, stop, (a, b) in zip(used.tolist(), *places, bounds, strict=True):
            if piece != held:
                held, stored = piece, next(read)
            data = _inflate(shard, segments[segment : segment + 2], memoryview(stored)[start:stop])
            if isinstance(data, Lost):
                parts.append(Records.at(number, rows[a:b], [data]))
            else:
                base = segments[segment, 1]
                inside = starts[a:b] - base, stops[a:b] - base
                records = Records.cut(number, rows[a:b], data, *inside, offsets.single)
                most = int(lengths[a:b].sum()) + (b - a) * tar.BLOCK
                parts.append(records.packed() if 8 * most < 7 * len(data) else records)
        return Records.join(parts)

    return Request(inflated, shard.file, begins, sizes, one_by_one=True)


def _merged(
    shard: Shard, starts: Ints, stops: Ints, gap: int
) -> tuple[list[int], list[int], tuple[Ints, Ints, Ints]]:
    """Return the starts and lengths to read, and for each range its read and its start and stop in that."""
    if shard.offsets().problem:  # The file may end early.
        size = shard.file.info.size or 0
        starts, stops = np.minimum(starts, size), np.minimum(stops, size)
    apart = starts[1:] - stops[:-1] >= (tar.BLOCK if shard.file.on_disk else max(gap, tar.BLOCK))
    firsts = np.concatenate([[0], np.flatnonzero(apart) + 1])
    if stops[-1] - starts[0] > RANGE:
        part = (starts - np.repeat(starts[firsts], np.diff(firsts, append=len(starts)))) // RANGE
        firsts = np.concatenate([[0], np.flatnonzero(apart | (part[1:] != part[:-1])) + 1])
    counts = np.diff(firsts, append=len(starts))
    begins, reads = starts[firsts], np.repeat(np.arange(len(firsts)), counts)
    lengths = np.maximum.reduceat(stops, firsts) - begins
    return begins.tolist(), lengths.tolist(), (reads, starts - begins[reads], stops - begins[reads])


def _inflate(shard: Shard, bounds: Ints, stored: Bytes) -> bytes | Lost:
    (at, base, checksum), (_, end, _) = bounds.tolist()
    try:
        if shard.compression is None or segment_checksum(stored) != checksum:
            raise ValueError("it fails its checksum")
        return shard.compression.inflate(bytes(stored), end - base)
    except ImportError:
        raise
    except Exception as error:  # Each compression library has its own.
        return Lost(
            f"{shard}: the segment at byte {at:,} is damaged: {error}. Copy or download the file again."
        )
