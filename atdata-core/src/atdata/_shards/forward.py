"""The route for counted rows of a shard that is read from front to back."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from atdata._ints import Ints
from atdata._shards.forward_reader import STEP, ForwardReader
from atdata._shards.records import Records
from atdata._storage.readahead import BUDGET

if TYPE_CHECKING:
    from atdata._shards.shard import Shard

_LEAST_AHEAD = 128 << 10


class ForwardReaders:
    """The shards that a reader is in the middle of.

    A reader is dropped at its shard's end, or when it is the oldest of too many. If that was too early, room
    is made for one more. So a view may take turns among any number of shards, and begins each twice at most.
    """

    def __init__(self) -> None:
        self._open: dict[int, tuple[ForwardReader, int]] = {}
        self._dropped: dict[int, int] = {}
        """Like `_open`, it has the last row that was read."""
        self._room = 16

    def read(self, shard: Shard, number: int, rows: Ints) -> Records:
        again = number == next(reversed(self._open), None)
        reader, _ = self._open.pop(number, (None, 0))
        if reader is None:
            self._room += number in self._dropped and self._dropped.pop(number) <= int(rows[0])
            budget = max(BUDGET // 8 // (1 + len(self._open)), _LEAST_AHEAD)
            reader = ForwardReader(shard.file, shard.compression, 0, budget)
        elif again:
            reader.speed_up(BUDGET // 8)
        records = read(shard, number, rows, reader)
        if rows[-1] + 1 < shard.count():
            self._open[number] = reader, int(rows[-1])
        if len(self._open) > self._room:
            oldest = next(iter(self._open))
            self._dropped[oldest] = self._open.pop(oldest)[1]
        return records


def read(shard: Shard, number: int, rows: Ints, reader: ForwardReader) -> Records:
    """Read ascending rows, skipping what lies between them."""
    offsets = shard.offsets()
    starts, lengths, _ = offsets.take(rows)
    stops, parts, first = starts + lengths, [], 0
    while first < len(rows):
        base = int(starts[first])
        part = slice(first, int(np.searchsorted(starts, base + STEP)))
        size = int(stops[part].max()) - base
        data = reader.fetch(base, size)
        records = Records.cut(
            number, rows[part], data, starts[part] - base, stops[part] - base, offsets.single
        )
        parts.append(records.lean())
        first = part.stop
    return Records.join(parts)
