"""Reading given rows of a shard: by merged ranges, by segments, or by skipping forward."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._shards import tar
from atdata._shards.grouping import Solo, key_of
from atdata._shards.offsets import Offsets, checksums_of, segment_checksum
from atdata._shards.records import Lost, cut
from atdata._shards.scan import STEP
from atdata._shards.shard import Shard
from atdata._shards.tape import Tape
from atdata._storage.readahead import RANGE

GAP = 16 << 10
"""Unwanted bytes that cost less to fetch than another request would."""


@dataclass
class Request:
    """Ranges of a shard's file, and the way from their bytes to the rows' records."""

    shard: Shard
    rows: Ints
    starts: list[int]
    lengths: list[int]
    _cut: Callable[[list[bytes]], list[Any]]

    def read(self) -> list[bytes]:
        return self.shard.file.read_many(self.starts, self.lengths) if self.starts else []

    def finish(self, pieces: list[bytes], strict: bool) -> tuple[list[Any], Solo | None]:
        return verified(self.shard, self.rows, self._cut(pieces), strict)


def request(shard: Shard, rows: Ints, tape: Callable[[Shard], Tape], gap: int = GAP) -> Request:
    """Plan the reading of ascending rows. `tape` serves a shard that can only be read forward."""
    offsets = shard.offsets()
    if offsets.all_lost:
        return Request(shard, rows, [], [], lambda _: [Lost(offsets.problem or "")] * len(rows))
    starts = offsets.starts[rows]
    stops = starts + offsets.lengths[rows]
    if not shard.seekable:
        return Request(shard, rows, [], [], lambda _: _skip_forward(tape(shard), starts, stops))
    if offsets.segments is None:
        return Request(shard, rows, *_merge(shard, starts, stops, gap))
    segments = offsets.segments
    numbers, firsts = np.unique(np.searchsorted(segments[:, 1], starts, "right") - 1, return_index=True)
    file_starts, lengths, cut_segments = _merge(shard, segments[numbers, 0], segments[numbers + 1, 0], gap)

    def inflate(pieces: list[bytes]) -> list[Any]:
        records: list[Any] = []
        bounds = zip(firsts.tolist(), [*firsts[1:].tolist(), len(rows)], strict=True)
        for number, stored, (a, b) in zip(numbers.tolist(), cut_segments(pieces), bounds, strict=True):
            records += _from_segment(shard, segments[number : number + 2], stored, starts[a:b], stops[a:b])
        return records

    return Request(shard, rows, file_starts, lengths, inflate)


def _merge(
    shard: Shard, starts: Ints, stops: Ints, gap: int
) -> tuple[list[int], list[int], Callable[[list[bytes]], list[Any]]]:
    if shard.offsets().problem:  # The file may end early.
        size = shard.file.info.size or 0
        starts, stops = np.minimum(starts, size), np.minimum(stops, size)
    on_disk = shard.file.on_disk
    apart = starts[1:] - stops[:-1] >= (tar.BLOCK if on_disk else max(gap, tar.BLOCK))
    if np.count_nonzero(apart) >= (0.75 if on_disk else 1) * len(apart):
        return starts.tolist(), (stops - starts).tolist(), list
    firsts = np.concatenate([[0], np.flatnonzero(apart) + 1])
    if stops[-1] - starts[0] > RANGE:
        part = (starts - np.repeat(starts[firsts], np.diff(firsts, append=len(starts)))) // RANGE
        firsts = np.concatenate([[0], np.flatnonzero(apart | (part[1:] != part[:-1])) + 1])
    counts = np.diff(firsts, append=len(starts))
    begins, bases = starts[firsts], np.repeat(starts[firsts], counts)
    cut_up = partial(_cut_pieces, counts, starts - bases, stops - bases)
    return begins.tolist(), (stops[firsts + counts - 1] - begins).tolist(), cut_up


def _cut_pieces(counts: Ints, starts: Ints, stops: Ints, pieces: list[bytes]) -> list[Any]:
    if len(pieces) == 1:
        return cut(pieces[0], starts, stops)
    views = chain.from_iterable(map(repeat, [memoryview(piece) for piece in pieces], counts.tolist()))
    return [view[a:b] for view, a, b in zip(views, starts.tolist(), stops.tolist(), strict=True)]


def _from_segment(shard: Shard, bounds: Ints, stored: bytes, starts: Ints, stops: Ints) -> list[Any]:
    (at, base, checksum), (_, end, _) = bounds.tolist()
    try:
        if shard.compression is None or segment_checksum(stored) != checksum:
            raise ValueError("it fails its checksum")
        data = shard.compression.inflate(bytes(stored), end - base)
    except ImportError:
        raise
    except Exception as error:  # Each compression library has its own.
        problem = f"{shard}: the segment at byte {at:,} is damaged: {error}. Copy or download the file again."
        return [Lost(problem)] * len(starts)
    records = cut(data, starts - base, stops - base)
    # A few views would keep the whole segment alive.
    return records if 2 * int((stops - starts).sum()) > len(data) else list(map(bytes, records))


def _skip_forward(tape: Tape, starts: Ints, stops: Ints) -> list[Any]:
    records: list[Any] = []
    while (first := len(records)) < len(starts):
        base = int(starts[first])
        last = int(np.searchsorted(starts, base + STEP))
        data = tape.fetch(base, int(stops[last - 1]) - base)
        records += map(bytes, cut(data, starts[first:last] - base, stops[first:last] - base))
    return records


def verified(shard: Shard, rows: Ints, records: list[Any], strict: bool) -> tuple[list[Any], Solo | None]:
    """Replace damaged records by `Lost`. If `strict`, any damage to the shard counts for all its rows."""
    offsets = shard.offsets()
    if offsets.problem and (strict or offsets.all_lost):
        return [Lost(offsets.problem)] * len(rows), None
    lost = (
        {place: offsets.lost[row] for place, row in enumerate(rows.tolist()) if row in offsets.lost}
        if offsets.lost
        else {}
    )
    if offsets.segments is not None:
        lost |= {place: record.problem for place, record in enumerate(records) if type(record) is Lost}
    if offsets.checksums is not None:
        sound = (
            [b"" if place in lost else record for place, record in enumerate(records)] if lost else records
        )
        wrong = np.flatnonzero(checksums_of(sound) != offsets.checksums[rows]).tolist()
        if changed := [place for place in wrong if place not in lost]:
            replaced = shard.explain_change(offsets) if strict and shard.file.local else None
            lost |= {p: replaced or _fails(shard, offsets, int(rows[p]), records[p]) for p in changed}
    for place, problem in lost.items():
        records[place] = Lost(problem)
    return records, None if lost else offsets.solo


def _fails(shard: Shard, offsets: Offsets, row: int, record: bytes) -> str:
    try:
        sample = f"sample {key_of(record, None)!r}"
    except (EOFError, tar.BadHeader):
        sample = f"sample number {row:,}"
    return offsets.problem or (
        f"{shard}: {sample}, at byte {int(offsets.starts[row]):,}, fails its checksum. The shard was "
        "damaged or replaced after it was written; restore it, or write the dataset again."
    )
