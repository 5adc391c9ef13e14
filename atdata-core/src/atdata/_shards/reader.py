"""From rows to records. Every read of a shard's samples comes through here, and takes one of four routes.

`gather` reads plain shards on this disk, `ranges` any that allow ranged reads, `forward` counted rows of the
others, and `scan` shards that have not been counted. `damage` judges what the middle two have read.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, pairwise
from operator import methodcaller
from typing import Any, NamedTuple, cast

import numpy as np

from atdata import _kernel
from atdata._ints import Ints, distinct, grouped
from atdata._samples.batch import SampleBatch
from atdata._samples.decoder import Decoder
from atdata._samples.fused import FusedDecoder
from atdata._samples.stacking import Allocate
from atdata._shards import damage, forward
from atdata._shards.block import Fields
from atdata._shards.forward_reader import ForwardReader
from atdata._shards.gather import Gather
from atdata._shards.keys import keys_again
from atdata._shards.part import Asking, Part, Request
from atdata._shards.ranges import GAP
from atdata._shards.records import Records
from atdata._shards.shard import Shard
from atdata._shards.stream import ShardStream
from atdata._storage.readahead import BUDGET, ReadAhead, each

Chunk = tuple[Ints, Ints]
"""Shard numbers and rows, in the order wanted."""
Read = Records | SampleBatch[Any]


class _Cut(NamedTuple):
    """A chunk between whose rows nothing is read, such as a part of one that was too large."""

    numbers: Ints
    rows: Ints


def without_gaps(chunk: Chunk) -> Chunk:
    return _Cut(*chunk)


@cache
def keep_freed_memory() -> None:
    """Stop glibc from giving each freed buffer back to the system, only to fault the next one in.

    It keeps up to twice the largest block that it has seen freed. This one is never touched.
    """
    bytes(24 << 20)


@dataclass(frozen=True)
class WholeSteps:
    """Says that the first `rows` that are read will only be decoded, in batches of `size`."""

    decoder: Decoder
    size: int
    rows: int
    allocate: Allocate

    def hold(self, start: int, stop: int) -> bool:
        return start % self.size == stop % self.size == 0 and stop <= self.rows

    def fused_like(self, records: Records) -> FusedDecoder | None:
        if _kernel.native is None or records.single is None or records.single.extension != "msgpack":
            return None
        return FusedDecoder.like(records[:1], records.single.skip, self.decoder, self.size, self.allocate)


@dataclass
class _Sorted:
    """A chunk's rows in stored order."""

    given: Chunk
    numbers: Ints
    rows: Ints
    order: Ints | None
    groups: list[tuple[Part, slice]]
    gather: Gather | None = None

    def waited(self) -> _Sorted:
        """Have the kernel finish its reading, with another core's help."""
        if self.gather:
            self.gather.start()
            self.gather.wait()
        return self

    def restored(self, records: Records) -> Records:
        if self.order is None:
            return records
        back = np.empty_like(self.order)
        back[self.order] = np.arange(len(back))
        return records.take(back)


class ShardReader:
    def __init__(
        self,
        shards: Sequence[Part],
        *,
        strict: bool,
        gap: int = GAP,
        budget: int = BUDGET,
        fields: Callable[[int], Fields] = lambda number: None,
    ) -> None:
        """`fields` tells which fields of a part will be decoded, so that it may leave the others unread."""
        self._shards, self._strict, self._gap, self._budget = shards, strict, gap, budget
        self._fields, self._forward = fields, forward.ForwardReaders()

    def read(self, chunk: Chunk) -> Records:
        """Read a chunk on this thread."""
        return self._records(self._planned(chunk, None))

    def read_batches(self, chunk: Chunk, fused: FusedDecoder) -> Iterator[Read]:
        """Read a chunk of whole batches on this thread: as batches as far as that goes, then as records."""
        planned = self._planned(chunk, fused)
        if planned.gather:
            planned.gather.wait()
        return self._batches(planned)

    def read_from_disk(self, chunks: Iterable[Chunk], steps: WholeSteps | None) -> Iterator[Read]:
        """Read chunks, each while the one before is decoded. The second is begun only when it is asked for.

        Chunks that are whole `steps` come as batches, as long as they are like the first record.
        """
        chunks = iter(chunks)
        if (first := next(chunks, None)) is None:
            return
        fused, done = self._fused_like(first, steps) if steps else None, 0

        def plan(chunk: Chunk) -> _Sorted:
            nonlocal done
            start, done = done, done + len(chunk[1])
            return self._planned(chunk, fused if steps and steps.hold(start, done) else None)

        if (yield from self._batches(plan(first).waited())):
            fused = None
        planned = map(plan, chunks)
        current = next(planned, None)
        while current:
            try:
                following = next(planned, None)
            except Exception:  # It belongs after the rows that precede it.
                yield self._records(current)
                raise
            current.waited()
            if following and following.gather:
                following.gather.start()
            if (yield from self._batches(current)):
                fused = None
            current = following

    def _fused_like(self, chunk: Chunk, steps: WholeSteps) -> FusedDecoder | None:
        example = self._planned((chunk[0][:1], chunk[1][:1]), None)
        return steps.fused_like(self._records(example)) if example.gather else None

    def _batches(self, chunk: _Sorted) -> Generator[Read, None, bool]:
        """Yield batches as far as that goes, and the rest as records. Return whether it broke off."""
        gather = chunk.gather
        if gather is None or gather.fused is None:
            yield self._records(chunk)
            return False
        for number, start in enumerate(range(0, len(chunk.rows), gather.fused.size)):
            if (batch := gather.batch(number)) is None:
                yield self.read((chunk.given[0][start:], chunk.given[1][start:]))
                return True
            batch._keys = partial(keys_again, self._shards, chunk.given, start, start + gather.fused.size)
            yield batch
        return False

    def read_remote(self, chunks: Iterable[Chunk]) -> Iterator[Records]:
        """Read chunks, with the requests for later ones already under way."""
        planned: deque[tuple[_Sorted, list[Request]]] = deque()

        def tasks() -> Iterator[tuple[int, Callable[[], bytes]]]:
            for chunk in map(self._sorted, chunks):
                requests = self._requests(chunk)
                far = [request.far for request in requests]
                planned.append((chunk, requests))
                sizes = [
                    sum(r.lengths) + r.own if not away else r.own
                    for r, away in zip(requests, far, strict=True)
                ]
                # Marks the chunk's start, and says which of its requests are being fetched.
                yield max(sum(sizes), 64 * len(chunk.rows)), partial(bytes, far)
                for request, away in zip(requests, far, strict=True):
                    if away and request.file:
                        for start, length in zip(request.starts, request.lengths, strict=True):
                            yield length, partial(request.file.read, start, start + length)

        results = ReadAhead(tasks(), self._budget)
        try:
            for far in results:
                chunk, requests = planned.popleft()
                pieces = [
                    islice(results, len(request.starts)) if away else request.read()
                    for request, away in zip(requests, far, strict=True)
                ]
                yield self._judged(chunk, requests, pieces)
                del pieces
        finally:
            results.close()

    def stream(
        self, number: int, row: int = 0, start: int = 0, budget: int = BUDGET, step: int = 0
    ) -> ShardStream:
        """Read a shard in order from `row`, which lies at byte `start`, without having to count it first."""
        shard = cast(Shard, self._shards[number])  # The caller has seen that it is `streamable`.

        def counted(rows: Ints, reader: ForwardReader) -> Records:
            if shard.offsets().all_lost or (shard.file.on_disk and shard.seekable):
                return self.read((np.full(len(rows), number), rows))
            return damage.verified(shard, forward.read(shard, number, rows, reader), self._strict)

        return ShardStream(shard, number, counted, self._strict, row, start, budget, step)

    def opened(self, chunks: Iterable[Chunk], ahead: int = 16) -> Iterator[Chunk]:
        """Pass chunks on, while the offsets of the shards that come next are being fetched."""
        asked: set[int] = set()
        waiting: deque[tuple[Chunk, Iterator[object]]] = deque()
        for chunk in chunks:
            new = set(distinct(chunk[0])) - asked if len(asked) < len(self._shards) else set()
            asked |= new
            waiting.append(
                (chunk, each(methodcaller("open"), [self._shards[number] for number in new], len(new)))
            )
            while len(waiting) > ahead or (waiting and len(asked) == len(self._shards)):
                yield _when_ready(*waiting.popleft())
        while waiting:
            yield _when_ready(*waiting.popleft())

    def bounded(self, chunks: Iterable[Chunk], most: int) -> Iterator[Chunk]:
        """Cut up chunks that hold over `most` bytes, as when a shard's samples are far above the mean."""
        for numbers, rows in chunks:
            longest = {number: self._shards[number].longest() for number in distinct(numbers)}
            sizes = np.zeros(len(rows), np.int64)
            if len(rows) * max(longest.values(), default=0) > most:
                for number, here in grouped(numbers).items():
                    sizes[here] = self._shards[number].sizes(rows[here]) if longest[number] else 0
            if sizes.sum() <= most:
                yield numbers, rows
                continue
            cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // most)) + 1
            yield from map(_Cut, np.split(numbers, cuts), np.split(rows, cuts))

    def _sorted(self, chunk: Chunk) -> _Sorted:
        numbers, rows = chunk
        if (numbers == numbers[0]).all() and (rows[1:] >= rows[:-1]).all():
            return _Sorted(chunk, numbers, rows, None, [(self._shards[numbers[0]], slice(0, len(rows)))])
        places = numbers * (int(rows.max()) + 1) + rows
        order = None if (places[1:] >= places[:-1]).all() else np.argsort(places)
        if order is not None:
            numbers, rows = numbers[order], rows[order]
        bounds = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(rows)]
        return _Sorted(
            chunk,
            numbers,
            rows,
            order,
            [(self._shards[numbers[a]], slice(a, b)) for a, b in pairwise(bounds)],
        )

    def _planned(self, chunk: Chunk, fused: FusedDecoder | None) -> _Sorted:
        planned = self._sorted(chunk)
        planned.gather = Gather.of(planned.groups, planned.rows, planned.order, fused)
        return planned

    def _records(self, chunk: _Sorted) -> Records:
        if chunk.gather and not chunk.gather.fused:
            chunk.gather.wait()
            if records := chunk.gather.records(chunk.numbers, chunk.rows):
                return chunk.restored(records)
        chunk.gather = None
        requests = self._requests(chunk)
        return self._judged(chunk, requests, [request.read() for request in requests])

    def _requests(self, chunk: _Sorted) -> list[Request]:
        gap = 0 if isinstance(chunk.given, _Cut) else self._gap
        requests = []
        for part, own in chunk.groups:
            number = int(chunk.numbers[own.start])
            requests.append(
                part.request(
                    chunk.rows[own], Asking(number, self._fields(number), self._strict, gap, self._forward)
                )
            )
        return requests

    def _judged(self, chunk: _Sorted, requests: list[Request], pieces: list[Iterator[bytes]]) -> Records:
        return chunk.restored(Records.join([r.records(p) for r, p in zip(requests, pieces, strict=True)]))


def _when_ready(chunk: Chunk, opening: Iterator[object]) -> Chunk:
    deque(opening, maxlen=0)
    return chunk
