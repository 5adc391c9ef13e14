"""Where rows of plain shards lie, looked up for many rows at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata._dataset.fetch import Chunk, by_shard, shards_of
from atdata._shards.grouping import Solo
from atdata._shards.offsets import checksums_of
from atdata._shards.records import Records
from atdata._shards.shard import Shard
from atdata._shards.walk import Ints


@dataclass(frozen=True)
class Places:
    numbers: Ints
    rows: Ints
    starts: Ints
    lengths: Ints
    checksums: NDArray[np.uint64] | None
    solo: Solo | None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> Places:
        checksums = None if self.checksums is None else self.checksums[part]
        return Places(
            self.numbers[part], self.rows[part], self.starts[part], self.lengths[part], checksums, self.solo
        )

    @property
    def chunk(self) -> Chunk:
        return self.numbers, self.rows

    def parts(self, size: int, most_rows: int) -> Iterator[slice]:
        """Cut into parts of about `size` bytes, and `most_rows` rows at most."""
        weights = np.cumsum(np.maximum(self.lengths, -(-size // most_rows)))
        ends = np.flatnonzero(np.diff(weights // size)) + 1
        return (slice(a, b) for a, b in pairwise([0, *ends.tolist(), len(self)]))

    def verified(self, data: list[Any] | None) -> Records | None:
        """Return what was read from these places, unless any of it fails its checksum."""
        if data is None:
            return None
        if self.checksums is not None and checksums_of(data, len(self)).tobytes() != self.checksums.tobytes():
            return None
        return Records(data, self.numbers, self.rows, self.solo)


def look_up(shards: Sequence[Shard], chunk: Chunk) -> Places | None:
    """Return None if the chunk's shards are damaged, or not alike."""
    numbers, rows = chunk
    used = shards_of(numbers)
    tables = [shards[number].offsets() for number in used]
    kinds = {(table.solo, table.checksums is not None) for table in tables}
    if len(kinds) != 1 or any(table.problem for table in tables):
        return None
    [(solo, checked)] = kinds
    starts, lengths, checksums = np.empty_like(rows), np.empty_like(rows), np.empty(len(rows), np.uint64)
    for table, here in zip(tables, by_shard(numbers, used), strict=True):
        own = rows[here]
        starts[here], lengths[here] = table.starts[own], table.lengths[own]
        if table.checksums is not None:
            checksums[here] = table.checksums[own]
    return Places(numbers, rows, starts, lengths, checksums if checked else None, solo)
