"""Where rows of plain shards lie, looked up for many rows at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata._ints import Ints, grouped
from atdata._shards.grouping import Solo
from atdata._shards.offsets import checksums_of
from atdata._shards.reader import Chunk
from atdata._shards.records import Records, cut
from atdata._shards.shard import Shard
from atdata._shards.tar import BLOCK, Bytes

Reader = Callable[[Chunk], Iterator[Records]]

PART = 2 << 20
"""Bytes that stay in the processor's cache until they are decoded."""
MOST_VIEWS = 512
"""More at once would set off the garbage collector."""


@dataclass(frozen=True)
class Places:
    numbers: Ints
    rows: Ints
    starts: Ints
    lengths: Ints
    runs: Ints
    """Goes up by one at each row that doesn't follow the last one in its file."""
    checksums: NDArray[np.uint64] | None
    solo: Solo | None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def chunk(self) -> Chunk:
        return self.numbers, self.rows

    @property
    def scattered(self) -> bool:
        return 4 * int(self.runs[-1] - self.runs[0]) >= len(self)

    @property
    def span(self) -> tuple[int, int] | None:
        """The start and stop of the one range that holds all the rows, if there is one."""
        if self.runs[-1] != self.runs[0]:
            return None
        return int(self.starts[0]), int(self.starts[-1] + self.lengths[-1])

    def parts(self, size: int, most_rows: int) -> Iterator[Places]:
        """Cut into parts of about `size` bytes, and `most_rows` rows at most."""
        weights = np.cumsum(np.maximum(self.lengths, -(-size // most_rows)))
        ends = np.flatnonzero(np.diff(weights // size)) + 1
        return (self[a:b] for a, b in pairwise([0, *ends.tolist(), len(self)]))

    def __getitem__(self, part: slice) -> Places:
        numbers, rows, starts, lengths = self.numbers, self.rows, self.starts, self.lengths
        checksums = None if self.checksums is None else self.checksums[part]
        return Places(
            numbers[part], rows[part], starts[part], lengths[part], self.runs[part], checksums, self.solo
        )

    def cut(self, piece: Bytes, start: int) -> list[Any]:
        """Return the rows' records, from a piece of their file that begins at `start`."""
        starts = self.starts - start
        return cut(piece, starts, starts + self.lengths)

    def verified(self, data: list[Any] | None, otherwise: Reader) -> Iterator[Records]:
        """Yield what was read from these places. If that is missing or wrong, read it `otherwise`."""
        sums = self.checksums
        if data is None or (sums is not None and checksums_of(data).tobytes() != sums.tobytes()):
            yield from otherwise(self.chunk)
        else:
            yield Records(data, self.numbers, self.rows, self.solo)


def look_up(shards: Sequence[Shard], chunk: Chunk) -> Places | None:
    """Return None if the chunk's shards are damaged, or not alike."""
    numbers, rows = chunk
    groups = grouped(numbers)
    tables = [shards[number].offsets() for number in groups]
    kinds = {(table.solo, table.checksums is not None) for table in tables}
    if len(kinds) != 1 or any(table.problem for table in tables):
        return None
    [(solo, checked)] = kinds
    starts, lengths, checksums = np.empty_like(rows), np.empty_like(rows), np.empty(len(rows), np.uint64)
    for table, here in zip(tables, groups.values(), strict=True):
        own = rows.take(here)
        starts[here], lengths[here] = table.starts.take(own), table.lengths.take(own)
        if table.checksums is not None:
            checksums[here] = table.checksums.take(own)
    gaps = starts[1:] - starts[:-1] - lengths[:-1]
    runs = np.concatenate([[0], np.cumsum((gaps < 0) | (gaps >= BLOCK) | (numbers[1:] != numbers[:-1]))])
    return Places(numbers, rows, starts, lengths, runs, checksums if checked else None, solo)
