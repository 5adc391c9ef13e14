"""The fast path for plain shards on this disk: many rows are looked up at once, then read a little at a time.

`Fetcher` does its look-ups for each read, which costs as much as the read when that is small enough to
stay in the processor's cache. It still takes whatever is unusual, and explains what is damaged.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from atdata._dataset.fetch import Chunk
from atdata._shards.offsets import checksums_of
from atdata._shards.records import Records, cut
from atdata._shards.shard import Shard
from atdata._storage.local import read_across

_MOST_OPEN = min(os.sysconf("SC_OPEN_MAX") // 4, 128)
_MOST_ROWS = 512  # More views at once would set off the garbage collector.


def read_nearby(
    shards: Sequence[Shard], chunk: Chunk, size: int, otherwise: Callable[[Chunk], Iterator[Records]]
) -> Iterator[Records]:
    """Yield a chunk's records in parts of about `size` bytes."""
    numbers, rows = chunk
    used, files = np.unique(numbers, return_inverse=True)
    tables = [shards[number].offsets() for number in used.tolist()] if len(used) <= _MOST_OPEN else []
    kinds = {(table.solo, table.checksums is not None) for table in tables}
    if len(kinds) != 1 or any(table.problem for table in tables):
        yield from otherwise(chunk)
        return
    [(solo, checked)] = kinds
    starts, lengths, checksums = np.empty_like(rows), np.empty_like(rows), np.empty(len(rows), np.uint64)
    for number, table in enumerate(tables):
        here = np.flatnonzero(files == number)
        starts[here], lengths[here] = table.starts[rows[here]], table.lengths[rows[here]]
        if table.checksums is not None:
            checksums[here] = table.checksums[rows[here]]
    stops, infos = starts + lengths, [shards[number].file.info for number in used.tolist()]
    local = all(shards[number].file.local for number in used.tolist())
    gaps = starts[1:] - stops[:-1]
    runs = np.concatenate([[0], np.cumsum((gaps < 0) | (gaps >= 512) | (files[1:] != files[:-1]))])
    weights = np.cumsum(np.maximum(lengths, size // _MOST_ROWS))
    if 4 * runs[-1] >= len(rows):  # Each part opens every shard, so with many the parts must be larger.
        size *= 1 + len(used) // 8
    ends = np.flatnonzero(np.diff(weights // size)) + 1
    for a, b in pairwise([0, *ends.tolist(), len(rows)]):
        breaks, data = runs[b - 1] - runs[a], None
        if not breaks:
            base = int(starts[a])
            piece = shards[numbers[a]].file.read(base, int(stops[b - 1]))
            data = cut(piece, starts[a:b] - base, stops[a:b] - base)
        elif 4 * breaks >= b - a and local:
            data = read_across(infos, files[a:b].tolist(), starts[a:b].tolist(), lengths[a:b].tolist())
        if data is None or (checked and checksums_of(data, b - a).tobytes() != checksums[a:b].tobytes()):
            yield from otherwise((numbers[a:b], rows[a:b]))
        else:
            yield Records(data, numbers[a:b], rows[a:b], solo)
