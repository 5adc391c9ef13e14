"""The fast path for small, scattered rows of plain local shards: one part is read while the last is decoded.

A system call for each sample costs more than decoding it, and makes a disk serve one read at a time.
Whatever a ring can't read, for any reason, is read in the plain way, which also explains what is wrong.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain

import numpy as np

from atdata._dataset.fetch import Chunk, shards_of
from atdata._dataset.nearby import Reader
from atdata._dataset.places import Places, look_up
from atdata._shards.records import Records
from atdata._shards.shard import Shard
from atdata._shards.walk import Ints
from atdata._storage.local import check_unchanged, explained
from atdata._storage.readahead import ONE_AT_A_TIME, ReadAhead
from atdata._storage.ring import MOST_READS, Reads, Ring

_FEWEST_ROWS = 1024
"""In the chunk that opens a ring. The first is smaller, so a glance at a dataset reads nothing ahead."""
_LONGEST = 16 << 10
"""Mean bytes of a record. Above this, copying outweighs the call, and is quicker on the core that decodes."""
_PART = 1 << 20
_AHEAD = 6 << 20  # Keeps the kernel busy while the next chunk is looked up.


def read_scattered(shards: Sequence[Shard], otherwise: Reader, chunks: Iterable[Chunk]) -> Iterator[Records]:
    chunks, reader = iter(chunks), _RingReader(shards, otherwise)
    for chunk in chunks:
        if len(chunk[0]) >= _FEWEST_ROWS and reader.prepare(chunk):
            with closing(ReadAhead(reader.tasks(chain([chunk], chunks)), _AHEAD, ONE_AT_A_TIME)) as parts:
                for part in parts:
                    yield from part
        else:
            yield from otherwise(chunk)


class _RingReader:
    def __init__(self, shards: Sequence[Shard], otherwise: Reader) -> None:
        self._shards, self._otherwise = shards, otherwise
        self._ring: Ring | None = None
        self._refused = False

    def prepare(self, chunk: Chunk) -> tuple[Ring, Places] | None:
        """Return a ring that holds the chunk's shards, if that is the better way to read it."""
        if self._refused or (self._ring and not self._ring.usable) or not _is_scattered(chunk):
            return None
        places = look_up(self._shards, chunk)
        if places is None or places.lengths.mean() > _LONGEST:
            return None
        try:
            self._ring = self._ring or Ring(len(self._shards))
            for number in shards_of(places.numbers):
                self._ring.hold(number, self._shards[number].file.info.url)
        except OSError:
            self._ring, self._refused = None, True
            return None
        self._check(places.numbers)
        return self._ring, places

    def tasks(self, chunks: Iterable[Chunk]) -> Iterator[tuple[int, Callable[[], Iterator[Records]]]]:
        """A task runs on the reading thread, and returns a generator, which runs on the consumer's."""
        for chunk in chunks:
            prepared = self.prepare(chunk)
            if prepared is None:
                yield _AHEAD, partial(self._plainly, chunk)
                continue
            ring, places = prepared
            # Without checksums each part looks at every shard, so with many the parts must be larger.
            scale = 1 + len(self._shards) // 100 if places.checksums is None else 1
            for span in places.parts(scale * _PART, MOST_READS):
                part = places[span]
                reads = Reads(part.numbers, part.starts, part.lengths)
                yield len(reads.buffer), partial(self._read, ring, reads, part)

    def _plainly(self, chunk: Chunk) -> Iterator[Records]:
        yield from self._otherwise(chunk)

    def _read(self, ring: Ring, reads: Reads, places: Places) -> Iterator[Records]:
        ring.run(reads)
        return self._records(reads, places)

    def _records(self, reads: Reads, places: Places) -> Iterator[Records]:
        if places.checksums is None:  # Then nothing else would show a change during the read.
            self._check(places.numbers)
        records = places.verified(reads.pieces())
        yield from self._otherwise(places.chunk) if records is None else [records]

    def _check(self, numbers: Ints) -> None:
        for number in shards_of(numbers):
            info = self._shards[number].file.info
            with explained(info.url):
                check_unchanged(info, os.stat(info.url))


def _is_scattered(chunk: Chunk) -> bool:
    numbers, rows = chunk
    return 4 * int(np.count_nonzero((np.diff(rows) != 1) | (np.diff(numbers) != 0))) >= len(rows)
