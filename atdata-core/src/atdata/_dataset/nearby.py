"""The fast path for plain shards on this disk: many rows are looked up at once, then read a little at a time.

`Fetcher` does its look-ups for each read, which costs as much as the read when that is small enough to
stay in the processor's cache. It still takes whatever is unusual, and explains what is damaged.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from atdata._dataset.places import MOST_VIEWS, PART, Reader, look_up
from atdata._ints import distinct
from atdata._shards.reader import Chunk
from atdata._shards.records import Records
from atdata._shards.shard import Shard
from atdata._storage.local import read_across

_MOST_OPEN = min(os.sysconf("SC_OPEN_MAX") // 4, 128)


def read_nearby(shards: Sequence[Shard], otherwise: Reader, chunk: Chunk) -> Iterator[Records]:
    used = distinct(chunk[0])
    places = look_up(shards, chunk) if len(used) <= _MOST_OPEN else None
    if places is None:
        yield from otherwise(chunk)
        return
    infos = {number: shards[number].file.info for number in used}
    local = all(shards[number].file.local for number in used)
    # Each scattered part opens every shard, so with many the parts must be larger.
    scale = 1 + len(used) // 8 if places.scattered else 1
    for part in places.parts(scale * PART, scale * MOST_VIEWS):
        data = None
        if span := part.span:
            data = part.cut(shards[part.numbers[0]].file.read(*span), span[0])
        elif part.scattered and local:
            data = read_across(infos, part.numbers.tolist(), part.starts.tolist(), part.lengths.tolist())
        yield from part.verified(data, otherwise)
