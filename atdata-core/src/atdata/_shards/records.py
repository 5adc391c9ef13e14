"""Samples as they lie in a tar, headers included, on their way to being decoded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata._ints import Ints, distinct, grouped
from atdata._samples.spans import BUFFER, START, STOP, Spans
from atdata._shards.block import Block
from atdata._shards.grouping import SingleMember
from atdata._shards.tar import Bytes

_SHARD, _ROW = 3, 4


@dataclass(frozen=True)
class Lost:
    """Takes the place of a damaged sample, so that the error comes when that sample is due."""

    problem: str


class Records(Spans):
    """Spans, each with its shard and row. Taking and joining them copies no data.

    A damaged one has a `Lost` for its buffer. `single` is None unless all are sound, and alike. A row that is
    no tar record has a `Block` for its buffer, its place in that for its start, and a length that is a guess.
    """

    __slots__ = ("single",)

    def __init__(self, buffers: list[Any], table: Ints, single: SingleMember | None) -> None:
        self.buffers, self.table, self.single = buffers, table, single

    @staticmethod
    def at(
        shards: Ints | int,
        rows: Ints,
        buffers: list[Any],
        buffer: Ints | int = 0,
        starts: Ints | int = 0,
        stops: Ints | int = 0,
        single: SingleMember | None = None,
    ) -> Records:
        """With no `buffers`, they only name the rows, for another process to read."""
        table = np.empty((len(rows), 5), np.int64)
        for column, values in enumerate((buffer, starts, stops, shards, rows)):
            table[:, column] = values
        return Records(buffers, table, single)

    @staticmethod
    def cut(
        shard: int, rows: Ints, data: Bytes, starts: Ints, stops: Ints, single: SingleMember | None
    ) -> Records:
        """Return records of one piece of a tar, which may end too early."""
        size, starts, stops = len(data), np.maximum(starts, 0), np.maximum(stops, 0)
        return Records.at(shard, rows, [data], 0, np.minimum(starts, size), np.minimum(stops, size), single)

    @staticmethod
    def of_block(shard: Ints | int, rows: Ints, block: Block, length: Ints | int) -> Records:
        places = np.arange(len(rows))
        return Records.at(shard, rows, [block], 0, places, places + length)

    def by_block(self) -> list[tuple[Block | None, Ints, Records]]:
        """Return each block, or None for the tar records, with the places that it has and those records."""
        if self.single or not any(isinstance(buffer, Block) for buffer in self.buffers):
            return []
        if len(self.buffers) == 1:
            return [(self.buffers[0], np.arange(len(self)), self)]
        own = np.array([n + 1 if isinstance(buffer, Block) else 0 for n, buffer in enumerate(self.buffers)])
        groups = grouped(own[self.table[:, BUFFER]])
        found = [
            (self.buffers[n - 1] if n else None, places, self.take(places)) for n, places in groups.items()
        ]
        for block, _, records in found:
            if block is None:
                records.buffers = [b"" if isinstance(buffer, Block) else buffer for buffer in self.buffers]
        return found

    @property
    def starts(self) -> Ints:
        return self.table[:, START]

    @property
    def shards(self) -> Ints:
        return self.table[:, _SHARD]

    @property
    def rows(self) -> Ints:
        return self.table[:, _ROW]

    def __getitem__(self, part: slice) -> Records:
        return Records(self.buffers, self.table[part], self.single)

    def take(self, places: Ints) -> Records:
        return Records(self.buffers, self.table.take(places, axis=0), self.single)

    def record(self, place: int) -> memoryview | Lost:
        number, start, stop, _, _ = self.table[place].tolist()
        buffer = self.buffers[number]
        return buffer if type(buffer) is Lost else memoryview(buffer)[start:stop]

    def each(self) -> list[memoryview | Lost]:
        return list(self.views() if self.single else map(self.record, range(len(self))))

    def problems(self) -> dict[int, str]:
        """Return what is wrong at each place that is lost."""
        lost = [number for number, buffer in enumerate(self.buffers) if type(buffer) is Lost]
        places = np.flatnonzero(np.isin(self.table[:, BUFFER], lost)).tolist() if lost else []
        return {place: self.buffers[self.table[place, BUFFER]].problem for place in places}

    def losing(self, problems: Mapping[int, str]) -> Records:
        if not problems:
            return self
        table, places = self.table.copy(), list(problems)
        numbers = {text: n for n, text in enumerate(dict.fromkeys(problems.values()), len(self.buffers))}
        table[places, BUFFER], table[places, START : STOP + 1] = [numbers[p] for p in problems.values()], 0
        return Records([*self.buffers, *map(Lost, numbers)], table, None)

    def _spans(self) -> Spans:
        """A lost record has no bytes."""
        return Spans([b"" if type(buffer) is Lost else buffer for buffer in self.buffers], self.table)

    def checksums(self) -> NDArray[np.uint64]:
        return self._spans().hashes()

    def packed(self) -> Records:
        """Return a copy that keeps only the bytes in use alive."""
        if blocks := self.by_block():
            parts = [
                Records.of_block(r.shards, r.rows, block.take(r.starts), r.lengths)
                if block is not None
                else r.packed()
                for block, _, r in blocks
            ]
            return Records.join(parts).take(np.argsort(np.concatenate([places for _, places, _ in blocks])))
        data = np.empty(int(self.lengths.sum()), np.uint8)  # Unlike bytes, it can travel outside a pickle.
        self._spans().join_into(data)
        data.flags.writeable, stops = False, np.cumsum(self.lengths)
        sound = Records.at(self.shards, self.rows, [data], 0, stops - self.lengths, stops, self.single)
        return sound.losing(self.problems()) if self.single is None else sound

    def merged(self) -> Records:
        """Return rows of blocks as one block in their order, if those can, so that a batch is a slice."""
        first = self.buffers[0] if self.buffers else None
        whole = (
            first.merge(self.buffers, self.table[:, BUFFER], self.starts)
            if isinstance(first, Block)
            else None
        )
        return self if whole is None else Records.of_block(self.shards, self.rows, whole, self.lengths)

    def trimmed(self) -> Records:
        """Return them without the buffers that none of them uses."""
        used, table = distinct(self.table[:, BUFFER]), self.table.copy()
        table[:, BUFFER] = np.searchsorted(used, table[:, BUFFER])
        return Records([self.buffers[number] for number in used], table, self.single)

    def lean(self) -> Records:
        """Pack records that use under half of their buffers, or that point into blocks of unknown size."""
        if any(isinstance(buffer, Block) for buffer in self.buffers):
            return self.packed()
        held = sum(len(buffer) for buffer in self.buffers if not isinstance(buffer, Lost))
        return self.packed() if 2 * int(self.lengths.sum()) < held else self

    def __reduce__(self) -> tuple[Any, ...]:
        records = self.packed() if self.buffers else self
        return Records, (records.buffers, records.table, records.single)

    @staticmethod
    def join(parts: Sequence[Records]) -> Records:
        if len(parts) == 1:
            return parts[0]
        buffers: list[Any] = []
        firsts: dict[int, int] = {}  # Slices of the same records share one list.
        table, at = np.concatenate([part.table for part in parts]), 0
        for part in parts:
            if id(part.buffers) not in firsts:
                firsts[id(part.buffers)] = len(buffers)
                buffers += part.buffers
            table[at : at + len(part), BUFFER] += firsts[id(part.buffers)]
            at += len(part)
        singles = {part.single for part in parts}
        return Records(buffers, table, singles.pop() if len(singles) == 1 else None)
