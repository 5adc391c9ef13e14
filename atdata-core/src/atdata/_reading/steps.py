"""Cutting the records that were read into steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._orders.permutation import Words, key_of, scramble
from atdata._reading.options import Options
from atdata._reading.plan import Plan
from atdata._samples.batch import SampleBatch
from atdata._shards.reader import Read
from atdata._shards.records import Records

# Without batches, samples are still decoded some at a time: few at first, so that `head` stays cheap.
_MOST_AT_ONCE = 256
_MOST_BYTES_AT_ONCE = 512 << 10


@dataclass
class Step:
    records: Records
    start: int
    stop: int
    """The positions before and after it, counting the samples of all ranks."""
    draws: Words | None = None
    """A random number for each record, if the plan may need one."""

    def part(self, places: Any, start: int, stop: int) -> Step:
        """Return some of its records, given by a slice or by their places."""
        records = self.records[places] if isinstance(places, slice) else self.records.take(places)
        return Step(records, start, stop, None if self.draws is None else self.draws[places])


def draws_at(plan: Plan, positions: Ints, key: int) -> Words | None:
    return scramble(positions, _draws_key(key)) if plan.needs_draws else None


@lru_cache(maxsize=16)
def _draws_key(key: int) -> int:
    return key_of("draws", key)


def pass_key(seed: int, epoch: int = 0) -> int:
    """Return what the order and the draws of one pass depend on."""
    return key_of("shuffle", seed, epoch)


def ordered_key(seed: int, epoch: int = 0) -> int:
    """Like `pass_key`, for a pass in order. Saved views have the crops of the key 0."""
    return pass_key(seed, epoch) if seed or epoch else 0


@dataclass
class Ready:
    """A step that needs no more work."""

    batch: SampleBatch[Any]
    start: int
    stop: int


@dataclass(frozen=True)
class Cutter:
    plan: Plan
    options: Options
    start: int
    draw_key: int

    def batches(
        self, chunks: Iterator[Read], shares: Iterable[tuple[int, int, int]]
    ) -> Iterator[Step | Ready]:
        position = self.start
        chunk: Any = None
        used = 0
        for total, first, wanted in shares:
            parts: list[Records] = []
            while wanted:
                if chunk is None or used == len(chunk):
                    chunk = None  # Lets a whole window go before the next one is read.
                    chunk, used = next(chunks, None), 0
                    if chunk is None:
                        break
                if type(chunk) is SampleBatch:
                    yield Ready(chunk, position, position + total)
                    chunk, wanted = None, 0
                    break
                parts.append(chunk[used : used + wanted])
                used, wanted = used + len(parts[-1]), wanted - len(parts[-1])
            if parts:
                yield self._step(
                    Records.join(parts), position, position + total - wanted, position + first, 1
                )
            if wanted:
                return
            position += total

    def runs(self, chunks: Iterator[Records], end: int | None) -> Iterator[Step]:
        position, most, together = self.start, 1, self.plan.mapped_together
        rank, ranks = self.options.rank, self.options.world_size
        for chunk in _in_multiples(chunks, together) if together > 1 else chunks:
            used = 0
            while used < len(chunk):
                first = int(chunk[used : used + 1].lengths[0])
                fitting = _MOST_BYTES_AT_ONCE // (first + 1) + 1 if first else 16
                records = chunk[used : used + max(min(most, fitting) // together, 1) * together]
                stop = position + len(records) * ranks
                yield self._step(
                    records, position, stop if end is None else min(stop, end), position + rank, ranks
                )
                position, used, most = stop, used + len(records), min(2 * most, _MOST_AT_ONCE)
            del chunk

    def _step(self, records: Records, start: int, stop: int, first: int, stride: int) -> Step:
        """The records have the positions `first`, `first + stride` and so on."""
        if not self.plan.needs_draws:
            return Step(records, start, stop)
        return Step(
            records, start, stop, draws_at(self.plan, first + stride * np.arange(len(records)), self.draw_key)
        )


def _in_multiples(chunks: Iterator[Records], size: int) -> Iterator[Records]:
    """Move the cuts between chunks, so that a function of `size` samples gets that many."""
    held: list[Records] = []
    for chunk in chunks:
        held.append(chunk)
        if (count := sum(map(len, held))) >= size:
            chunk, cut = Records.join(held), count - count % size
            held = [chunk[cut:].lean()] if cut < count else []
            yield chunk[:cut]
    if held:
        yield Records.join(held)
