"""From rows to records: grouping by shard, reading ahead, and putting the order back."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise

import numpy as np

from atdata._ints import Ints, distinct, grouped
from atdata._shards import ranges
from atdata._shards.ranges import GAP, Request
from atdata._shards.records import Records
from atdata._shards.shard import Shard
from atdata._shards.tape import Tape
from atdata._storage.readahead import BUDGET, ReadAhead, each

Chunk = tuple[Ints, Ints]
"""Shard numbers and rows, in the order wanted."""

_OPEN_TAPES = 16


@cache
def keep_freed_memory() -> None:
    """Stop glibc from giving each freed buffer back to the system, only to fault the next one in.

    It keeps up to twice the largest block that it has seen freed. This one is never touched.
    """
    bytes(24 << 20)


class Fetcher:
    def __init__(
        self, shards: Sequence[Shard], *, strict: bool, gap: int = GAP, budget: int = BUDGET
    ) -> None:
        self._shards, self._strict, self._gap, self._budget = shards, strict, gap, budget
        self._tapes: dict[Shard, Tape] = {}

    def one(self, chunk: Chunk) -> Records:
        """Read a chunk on this thread."""
        requests, order = self._plan(chunk)
        return self._finish(chunk, requests, order, [request.read() for request in requests])

    def many(self, chunks: Iterable[Chunk]) -> Iterator[Records]:
        """Read chunks, with the requests for later ones already under way."""
        planned: deque[tuple[Chunk, list[Request], Ints | None]] = deque()

        def tasks() -> Iterator[tuple[int, Callable[[], bytes]]]:
            for chunk in chunks:
                requests, order = self._plan(chunk)
                far = [not request.shard.file.on_disk for request in requests]
                planned.append((chunk, requests, order))
                sizes = [sum(r.lengths) if not away else 0 for r, away in zip(requests, far, strict=True)]
                # Marks the chunk's start, and says which of its requests are being fetched.
                yield max(sum(sizes), 64 * len(chunk[0])), partial(bytes, far)
                for request, away in zip(requests, far, strict=True):
                    for start, length in zip(request.starts, request.lengths, strict=True) if away else ():
                        yield length, partial(request.shard.file.read, start, start + length)

        results = ReadAhead(tasks(), self._budget)
        try:
            for far in results:
                chunk, requests, order = planned.popleft()
                pieces = [
                    [next(results) for _ in request.starts] if away else request.read()
                    for request, away in zip(requests, far, strict=True)
                ]
                yield self._finish(chunk, requests, order, pieces)
                del pieces
        finally:
            results.close()

    def opened(self, chunks: Iterable[Chunk], ahead: int = 16) -> Iterator[Chunk]:
        """Pass chunks on, while the offsets of the shards that come next are being fetched."""
        asked: set[int] = set()
        waiting: deque[tuple[Chunk, Iterator[object]]] = deque()
        for chunk in chunks:
            new = set(distinct(chunk[0])) - asked if len(asked) < len(self._shards) else set()
            asked |= new
            waiting.append((chunk, each(_open, [self._shards[number] for number in new], len(new))))
            while len(waiting) > ahead or (waiting and len(asked) == len(self._shards)):
                yield _when_ready(*waiting.popleft())
        while waiting:
            yield _when_ready(*waiting.popleft())

    def bounded(self, chunks: Iterable[Chunk], most: int) -> Iterator[Chunk]:
        """Cut up chunks that hold over `most` bytes, as when a shard's samples are far above the mean."""
        for numbers, rows in chunks:
            if len(rows) * max(self._shards[n].offsets().longest for n in distinct(numbers)) <= most:
                yield numbers, rows
                continue
            sizes = np.zeros(len(rows), np.int64)
            for number, here in grouped(numbers).items():
                sizes[here] = self._shards[number].offsets().lengths[rows[here]]
            cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // most)) + 1
            yield from zip(np.split(numbers, cuts), np.split(rows, cuts), strict=True)

    def _plan(self, chunk: Chunk) -> tuple[list[Request], Ints | None]:
        numbers, rows = chunk
        places = numbers * (int(rows.max()) + 1) + rows
        order = None if (places[1:] >= places[:-1]).all() else np.argsort(places)
        if order is not None:
            numbers, rows = numbers[order], rows[order]
        bounds = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(rows)]
        requests = [
            ranges.request(self._shards[numbers[a]], rows[a:b], self._tape, self._gap)
            for a, b in pairwise(bounds)
        ]
        return requests, order

    def _finish(
        self, chunk: Chunk, requests: list[Request], order: Ints | None, pieces: list[list[bytes]]
    ) -> Records:
        data, solos = [], set()
        for request, read in zip(requests, pieces, strict=True):
            records, solo = request.finish(read, self._strict)
            data += records
            solos.add(solo)
        if order is not None:
            back = np.empty_like(order)
            back[order] = np.arange(len(order))
            data = list(map(data.__getitem__, back.tolist()))
        return Records(data, *chunk, solos.pop() if len(solos) == 1 else None)

    def _tape(self, shard: Shard) -> Tape:
        tape = self._tapes.pop(shard, None) or Tape(shard.file, shard.compression, 0, BUDGET // 8)
        self._tapes[shard] = tape
        if len(self._tapes) > _OPEN_TAPES:
            del self._tapes[next(iter(self._tapes))]
        return tape


def _open(shard: Shard) -> object:
    return shard.offsets(), shard.seekable


def _when_ready(chunk: Chunk, opening: Iterator[object]) -> Chunk:
    deque(opening, maxlen=0)
    return chunk
