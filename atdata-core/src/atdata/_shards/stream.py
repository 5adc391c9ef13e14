"""Reading a whole shard in order, without having to count its samples first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._shards import ranges
from atdata._shards.grouping import Solo
from atdata._shards.records import Lost, Records, cut
from atdata._shards.scan import STEP, Scan
from atdata._shards.shard import Shard
from atdata._shards.tape import Tape
from atdata._storage.readahead import BUDGET
from atdata.errors import ShardError


@dataclass
class Piece:
    records: Records
    starts: Ints
    stops: Ints


class ShardStream:
    """Yields a shard's records from `row`, which lies at byte `start`. Creating one starts its download."""

    def __init__(
        self, shard: Shard, number: int, *, strict: bool, row: int = 0, start: int = 0, budget: int = BUDGET
    ) -> None:
        self._shard, self._number, self._strict, self._row, self._start = shard, number, strict, row, start
        shard.reopen()
        self._known = shard.opened or shard.ours
        if self._known:
            shard.offsets()
        self.tape = Tape(shard.file, shard.compression, start, budget)

    def __iter__(self) -> Iterator[Piece]:
        return self._by_offsets() if self._known else self._by_scan()

    def _piece(self, data: list[Any], starts: Ints, stops: Ints, solo: Solo | None) -> Piece:
        rows = np.arange(self._row, self._row + len(data))
        self._row += len(data)
        return Piece(Records(data, np.full(len(data), self._number), rows, solo), starts, stops)

    def _by_scan(self) -> Iterator[Piece]:
        for found in Scan(self.tape, self._start):
            # An ordinary member may have a partner anywhere in a badly sorted tar. On disk it is cheap
            # to make sure, before half a sample gets out.
            whole = found.solo is not None and found.solo.extension == "msgpack"
            if not whole and self._shard.file.local and self._shard.seekable:
                yield from self._by_offsets()
                return
            data = cut(found.data, found.starts - found.at, found.stops - found.at)
            for place, problem in found.lost.items():
                data[place] = Lost(problem)
            yield self._piece(data, found.starts, found.stops, None if found.lost else found.solo)

    def _by_offsets(self) -> Iterator[Piece]:
        shard, offsets = self._shard, self._shard.offsets()
        if offsets.problem and self._strict:
            raise ShardError(offsets.problem)
        while self._row < len(offsets):
            base = int(offsets.starts[self._row])
            end = self._row + 1024 if offsets.all_lost else int(np.searchsorted(offsets.starts, base + STEP))
            rows = np.arange(self._row, min(end, len(offsets)))
            starts = offsets.starts[rows]
            stops = starts + offsets.lengths[rows]
            if offsets.segments is not None and shard.file.on_disk:
                wanted = ranges.request(shard, rows, lambda _: self.tape)
                data, solo = wanted.finish(wanted.read(), self._strict)
            else:
                data = cut(self.tape.fetch(base, int(stops[-1]) - base), starts - base, stops - base)
                data, solo = ranges.verified(shard, rows, data, self._strict)
            yield self._piece(data, starts, stops, solo)
