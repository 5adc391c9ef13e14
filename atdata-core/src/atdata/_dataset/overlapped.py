"""The fastest path for plain shards on this disk: a ring reads the next parts while this one is decoded.

For scattered rows it also saves a system call a sample, which costs more than decoding a small one, and
lets a disk serve many reads at once. Whatever a ring can't read, for any reason, is read in the plain way,
which also explains what is wrong.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain

import numpy as np

from atdata._dataset.places import MOST_VIEWS, Places, Reader, look_up
from atdata._ints import distinct
from atdata._shards.reader import Chunk
from atdata._shards.records import Records
from atdata._shards.shard import Shard
from atdata._storage.readahead import ONE_AT_A_TIME, ReadAhead
from atdata._storage.ring import MOST_READS, Reads, Ring

_FEWEST_ROWS = 1024
"""In the chunk that opens a ring. The first is smaller, so a glance at a dataset reads nothing ahead."""
_LONGEST_SCATTERED = 16 << 10
"""Mean bytes of a record. Above this, the copy outweighs the call, and a ring gains nothing."""
_SMALLEST_PART, _LARGEST_PART = 1 << 20, 6 << 20
_AHEAD = 8 << 20  # Over one part, or nothing would be read while one is decoded.


def read_overlapped(shards: Sequence[Shard], otherwise: Reader, chunks: Iterable[Chunk]) -> Iterator[Records]:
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
        if self._refused or (self._ring and not self._ring.usable):
            return None
        places = look_up(self._shards, chunk)
        if places is None or not _gains(places):
            return None
        try:
            self._ring = self._ring or Ring(len(self._shards))
            for number in distinct(places.numbers):
                self._ring.hold(number, self._shards[number].file.path())
        except OSError:
            self._ring, self._refused = None, True
            return None
        return self._ring, places

    def tasks(self, chunks: Iterable[Chunk]) -> Iterator[tuple[int, Callable[[], Iterator[Records]]]]:
        """A task runs on the reading thread, and returns a generator, which runs on the consumer's."""
        for chunk in chunks:
            prepared = self.prepare(chunk)
            if prepared is None:
                yield _AHEAD, partial(self._plainly, chunk)
                continue
            ring, places = prepared
            # Each scattered part checks every shard, so with many the parts must be larger.
            size = (1 + len(self._shards) // 8) * _SMALLEST_PART if places.scattered else _LARGEST_PART
            for part in places.parts(min(size, _LARGEST_PART), MOST_READS):
                if span := part.span:
                    reads = Reads(part.numbers[:1], part.starts[:1], np.array([span[1] - span[0]]))
                else:
                    reads = Reads(part.numbers, part.starts, part.lengths)
                yield len(reads.buffer), partial(self._read, ring, reads, part)

    def _plainly(self, chunk: Chunk) -> Iterator[Records]:
        yield from self._otherwise(chunk)

    def _read(self, ring: Ring, reads: Reads, places: Places) -> Iterator[Records]:
        ring.run(reads)
        return self._records(reads, places)

    def _records(self, reads: Reads, places: Places) -> Iterator[Records]:
        span = places.span
        used = places.numbers[:1] if span else distinct(places.numbers)
        pieces = reads.pieces() if all(self._shards[number].file.vouch() for number in used) else None
        if pieces and span:
            for at in range(0, len(places), MOST_VIEWS):
                part = places[at : at + MOST_VIEWS]
                yield from part.verified(part.cut(pieces[0], span[0]), self._otherwise)
        else:
            yield from places.verified(pieces, self._otherwise)


def _gains(places: Places) -> bool:
    if places.scattered:
        return bool(places.lengths.mean() <= _LONGEST_SCATTERED)
    # Long runs take few calls anyway, so all that they gain is another core.
    return hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) > 1
