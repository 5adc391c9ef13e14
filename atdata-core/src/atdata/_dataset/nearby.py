"""The fast path for plain shards on this disk: many rows are looked up at once, then read a little at a time.

`Fetcher` does its look-ups for each read, which costs as much as the read when that is small enough to
stay in the processor's cache. It still takes whatever is unusual, and explains what is damaged.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from atdata._dataset.fetch import Chunk, shards_of
from atdata._dataset.places import look_up
from atdata._shards.records import Records, cut
from atdata._shards.shard import Shard
from atdata._storage.local import read_across

Reader = Callable[[Chunk], Iterator[Records]]

PART = 2 << 20
"""Bytes that stay in the processor's cache until they are decoded."""

_MOST_ROWS = 512  # More views at once would set off the garbage collector.
_MOST_OPEN = min(os.sysconf("SC_OPEN_MAX") // 4, 128)


def read_nearby(shards: Sequence[Shard], otherwise: Reader, chunk: Chunk) -> Iterator[Records]:
    used = shards_of(chunk[0])
    places = look_up(shards, chunk) if len(used) <= _MOST_OPEN else None
    if places is None:
        yield from otherwise(chunk)
        return
    infos = {number: shards[number].file.info for number in used}
    local = all(shards[number].file.local for number in used)
    numbers, starts, stops = places.numbers, places.starts, places.starts + places.lengths
    gaps = starts[1:] - stops[:-1]
    runs = np.concatenate([[0], np.cumsum((gaps < 0) | (gaps >= 512) | (numbers[1:] != numbers[:-1]))])
    # Each scattered part opens every shard, so with many the parts must be larger.
    scale = 1 + len(used) // 8 if 4 * runs[-1] >= len(places) else 1
    for span in places.parts(scale * PART, scale * _MOST_ROWS):
        part, breaks, data = places[span], runs[span.stop - 1] - runs[span.start], None
        if not breaks:
            base = int(part.starts[0])
            piece = shards[part.numbers[0]].file.read(base, int(stops[span.stop - 1]))
            data = cut(piece, part.starts - base, stops[span] - base)
        elif 4 * breaks >= len(part) and local:
            data = read_across(infos, part.numbers.tolist(), part.starts.tolist(), part.lengths.tolist())
        records = part.verified(data)
        yield from otherwise(part.chunk) if records is None else [records]
