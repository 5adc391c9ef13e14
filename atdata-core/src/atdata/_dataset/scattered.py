"""The fast path for scattered rows of plain local shards: the kernel reads a part while the last is decoded.

A system call for each sample costs more than decoding a small one, and makes a disk serve one read at a
time. Whatever a ring can't read, for any reason, is read again in the plain way.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from weakref import WeakSet

import numpy as np

from atdata._dataset.fetch import Chunk, shards_of
from atdata._dataset.nearby import Reader
from atdata._dataset.places import Places, look_up
from atdata._shards.records import Records
from atdata._shards.shard import Shard
from atdata._storage.local import check_unchanged, explained
from atdata._storage.readahead import ONE_AT_A_TIME, ReadAhead
from atdata._storage.ring import MOST_READS, Reads, Ring

_FEWEST_ROWS = 1024
"""In the chunk that opens a ring. The first is smaller, so a glance at a dataset reads nothing ahead."""
_MOST_SHARDS = 1024
_MOST_RINGS = 8
_PART = 1 << 20
_AHEAD = 6 << 20  # Keeps the kernel busy while the next chunk is looked up.

_rings: WeakSet[Ring] = WeakSet()


def read_scattered(shards: Sequence[Shard], otherwise: Reader, chunks: Iterable[Chunk]) -> Iterator[Records]:
    chunks = iter(chunks)
    for chunk in chunks:
        if len(chunk[0]) >= _FEWEST_ROWS and _is_scattered(chunk) and (ring := _new_ring(len(shards))):
            tasks = _Tasks(shards, otherwise, ring).of(chain([chunk], chunks))
            with closing(ReadAhead(tasks, _AHEAD, ONE_AT_A_TIME)) as parts:
                for part in parts:
                    yield from part
        else:
            yield from otherwise(chunk)


def _is_scattered(chunk: Chunk) -> bool:
    numbers, rows = chunk
    return 4 * int(np.count_nonzero((np.diff(rows) != 1) | (np.diff(numbers) != 0))) >= len(rows)


def _new_ring(slots: int) -> Ring | None:
    if slots <= _MOST_SHARDS and len(_rings) < _MOST_RINGS and not os.environ.get("ATDATA_NO_IO_URING"):
        with suppress(OSError):
            _rings.add(ring := Ring(slots))
            return ring
    return None


class _Tasks:
    """A task runs on the ring's thread, and returns a generator, which runs on the consumer's."""

    def __init__(self, shards: Sequence[Shard], otherwise: Reader, ring: Ring) -> None:
        self._shards, self._otherwise, self._ring = shards, otherwise, ring
        self._held: set[int] = set()

    def of(self, chunks: Iterable[Chunk]) -> Iterator[tuple[int, Callable[[], Iterator[Records]]]]:
        for chunk in chunks:
            places = look_up(self._shards, chunk) if self._ring.usable and _is_scattered(chunk) else None
            if places is None or not self._hold(shards_of(places.numbers)):
                yield _AHEAD, partial(self._plainly, chunk)
                continue
            for span in places.parts(_PART, MOST_READS):
                part = places[span]
                reads = Reads(part.numbers, part.starts, part.lengths)
                yield len(reads.buffer), partial(self._read, part, reads)

    def _hold(self, numbers: list[int]) -> bool:
        try:
            for number in set(numbers) - self._held:
                with open(self._shards[number].file.info.url, "rb", buffering=0) as file:
                    self._ring.hold(number, file.fileno())
                self._held.add(number)
        except OSError:
            return False
        self._check(numbers)
        return True

    def _check(self, numbers: list[int]) -> None:
        for number in numbers:
            info = self._shards[number].file.info
            with explained(info.url):
                check_unchanged(info, os.stat(info.url))

    def _plainly(self, chunk: Chunk) -> Iterator[Records]:
        yield from self._otherwise(chunk)

    def _read(self, places: Places, reads: Reads) -> Iterator[Records]:
        self._ring.run(reads)
        return self._records(places, reads)

    def _records(self, places: Places, reads: Reads) -> Iterator[Records]:
        pieces = reads.pieces()
        if places.checksums is None:  # Then nothing else would show a change during the read.
            self._check(shards_of(places.numbers))
        records = places.verified(pieces)
        yield from self._otherwise(places.chunk) if records is None else [records]
