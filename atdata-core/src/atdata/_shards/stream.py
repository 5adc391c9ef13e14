"""Reading a whole shard in order, without having to count its samples first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from atdata._ints import Ints
from atdata._shards.forward_reader import ForwardReader
from atdata._shards.records import Records
from atdata._shards.scan import Scan
from atdata._shards.shard import Shard
from atdata.errors import ShardError


@dataclass
class Piece:
    records: Records
    starts: Ints
    stops: Ints


class ShardStream:
    """Yields a shard's records from `row`, which lies at byte `start`. Creating one starts its download."""

    def __init__(
        self,
        shard: Shard,
        number: int,
        counted: Callable[[Ints, ForwardReader], Records],
        strict: bool,
        row: int,
        start: int,
        budget: int,
        step: int,
    ) -> None:
        """`counted` reads rows whose offsets are known. A piece has about `step` bytes, if given."""
        self._shard, self._number, self._counted = shard, number, counted
        self._strict, self._row = strict, row
        # What a scan makes of damage must not depend on whether the shard happens to be counted.
        self._known = shard.ours or (shard.opened and (strict or not shard.offsets().problem))
        if self._known:
            shard.offsets()
        # What is skipped depends on the keys and the damage that came before, so that is scanned again.
        self._start, self._first = (start, row) if strict or self._known else (0, 0)
        self.forward = ForwardReader(shard.for_a_pass(), shard.compression, self._start, budget)
        self._step = step or self.forward.step

    def __iter__(self) -> Iterator[Piece]:
        return self._by_offsets() if self._known else self._by_scan()

    def _by_scan(self) -> Iterator[Piece]:
        first = self._first
        for found in Scan(self.forward, self._start, step=self._step):
            # An ordinary member may have a partner anywhere in a badly sorted tar. On disk it is cheap
            # to make sure, before half a sample gets out.
            whole = found.single is not None and found.single.extension == "msgpack"
            if not whole and self._shard.file.local and self._shard.seekable:
                yield from self._by_offsets()
                return
            records = found.records(self._number, first).losing(found.lost)
            new, first = slice(self._row - first, None), first + len(records)
            if first > self._row:
                self._row = first
                yield Piece(records[new], found.starts[new], found.stops[new])

    def _by_offsets(self) -> Iterator[Piece]:
        offsets = self._shard.offsets()
        if offsets.problem and self._strict:
            raise ShardError(offsets.problem)
        while self._row < len(offsets):
            base = int(offsets.starts[self._row])
            end = self._row + 1024 if offsets.all_lost else offsets.row_at(base + self._step)
            rows = np.arange(self._row, min(max(end, self._row + 1), len(offsets)))
            starts, lengths, _ = offsets.take(rows)
            self._row += len(rows)
            yield Piece(self._counted(rows, self.forward), starts, starts + lengths)
