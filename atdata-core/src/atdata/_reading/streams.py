"""Reading shards that have not been counted: in order, or several side by side for a windowed shuffle."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from atdata._orders.order import Order
from atdata._orders.permutation import key_of, permute
from atdata._shards.forward_reader import STEP
from atdata._shards.part import Part
from atdata._shards.reader import ShardReader
from atdata._shards.records import Records
from atdata._shards.stream import Piece, ShardStream
from atdata._storage.readahead import BUDGET, RANGE, ReadAhead, each

Cursor = tuple[int, int, int]
"""How many of a lane's shards are done, and the next row and byte of the one after."""
Mark = tuple[int, list[Cursor]]
"""A position, and the cursors from which it can be read again."""

_MOST_LANES = 32
_OPENED_AHEAD = 8


def count_for(shards: int) -> int:
    """Lanes of nearly equal length, so that an epoch doesn't end on the last few shards alone."""
    length = -(-shards // _MOST_LANES)
    return -(-shards // max(length, 1))


class Lane:
    """Some shards, read one after the other."""

    def __init__(
        self,
        shards: Sequence[Part],
        numbers: Sequence[int],
        cursor: Cursor,
        strict: bool,
        share: int = 1,
        window: int = 0,
    ) -> None:
        """`share` lanes divide among them what may be held beside the `window`."""
        step = min((STEP + window // 4) // share, STEP) if window else 0
        budget = BUDGET if share == 1 else min(max(window, BUDGET // 4), BUDGET)
        self.cursor, self._budget = cursor, budget // share
        first, row, byte = cursor
        reader, opening = ShardReader(shards, strict=strict), min(RANGE, self._budget // 2)

        def start(place: int) -> ShardStream:
            return reader.stream(numbers[place], *((row, byte) if place == first else (0, 0)), opening, step)

        places = range(first, len(numbers))
        remote = any(not shards[number].local for number in numbers)
        streams = each(start, places, 1 + max(_OPENED_AHEAD // share, 1)) if remote else map(start, places)
        self._pieces = _pieces(zip(places, streams, strict=True), self._budget)
        self._held: tuple[int, Piece] | None = None

    def take(self, size: int | None) -> list[Records]:
        """Return the samples that start within the next `size` bytes, or without a size, some."""
        taken: list[Records] = []
        while (size > 0 if size is not None else not taken) and (
            held := self._held or next(self._pieces, None)
        ):
            place, piece = held
            count, self._held = len(piece.records), None
            if size is not None:
                ends = np.cumsum((piece.stops - piece.starts + 511) // 512 * 512)
                count = min(int(np.searchsorted(ends, size)) + 1, count)
                size -= int(ends[count - 1])
            if count < len(piece.records):
                self._held = place, Piece(piece.records[count:], piece.starts[count:], piece.stops[count:])
            taken.append(piece.records[:count])
            self.cursor = (place, int(piece.records.rows[count - 1]) + 1, _after(piece, count))
        return taken


def _after(piece: Piece, count: int) -> int:
    stop = int(piece.stops[count - 1])
    return stop + -stop % 512


def _pieces(streams: Iterator[tuple[int, ShardStream]], budget: int) -> Iterator[tuple[int, Piece]]:
    for place, stream in streams:
        stream.forward.speed_up(budget)
        for piece in stream:
            yield place, piece


def records(
    shards: Sequence[Part], order: Order, mark: Mark | None, strict: bool, note: Callable[[Mark], None]
) -> Iterator[Records]:
    """Yield a rank's records. The order depends on the bytes read, so `note` is told where each lies."""
    position, cursors = mark or (0, None)
    if order.window:
        source = _in_windows(shards, cursors, strict, order.window, order.key)
    else:
        source = _in_order(shards, cursors, strict)
    start, given = order.start, 0
    for before, some in source:
        note((position, before))
        first, position = position, position + len(some)
        if (
            order.schedule is not None
        ):  # One rank began this epoch; now each reads it all, and keeps its part.
            own = order.schedule.positions(given, given + len(some)) + start
            some, given = some.take(own[own < position] - first), given + int((own < position).sum())
        elif first < start:
            some = some[start - first :]
        if len(some):
            yield some
        del some


def _in_order(
    shards: Sequence[Part], cursors: list[Cursor] | None, strict: bool
) -> Iterator[tuple[list[Cursor], Records]]:
    """Yield records, each time with the cursors from which they can be read again."""
    lane = Lane(shards, range(len(shards)), cursors[0] if cursors else (0, 0, 0), strict)
    while True:
        before = [lane.cursor]
        if not (taken := lane.take(None)):
            return
        yield before, taken[0]


def _in_windows(
    shards: Sequence[Part], cursors: list[Cursor] | None, strict: bool, window: int, key: int
) -> Iterator[tuple[list[Cursor], Records]]:
    """The same, with the shards shuffled and dealt to lanes, and each window shuffled."""
    numbers = permute(np.arange(len(shards)), len(shards), key).tolist()
    count = count_for(len(shards))
    cursors = cursors or [(0, 0, 0)] * count
    lanes = [
        Lane(shards, numbers[n::count], cursor, strict, count, window) for n, cursor in enumerate(cursors)
    ]
    takes = [(1, partial(lane.take, max(window // count, 1))) for lane in lanes]
    local = all(shard.local for shard in shards)
    while True:
        before = [lane.cursor for lane in lanes]
        # Remote lanes are read at once, since each has little read-ahead and would wait on its own.
        parts = (take() for _, take in takes) if local else ReadAhead(takes, purpose="lanes")
        taken = [records for part in parts for records in part]
        if not taken:
            return
        records = Records.join(taken)
        places = [number for place, row, _ in before for number in (place, row)]
        yield before, records.take(permute(np.arange(len(records)), len(records), key_of(key, *places)))
        del taken, records
