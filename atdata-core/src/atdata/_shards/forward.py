"""The route for counted rows of a shard that is read from front to back."""

from __future__ import annotations

import numpy as np

from atdata._ints import Ints
from atdata._shards.records import Records
from atdata._shards.scan import STEP
from atdata._shards.shard import Shard
from atdata._shards.tape import Tape


def read(shard: Shard, number: int, rows: Ints, tape: Tape) -> Records:
    """Read ascending rows, skipping what lies between them."""
    offsets = shard.offsets()
    starts, lengths, _ = offsets.take(rows)
    stops, parts, first = starts + lengths, [], 0
    while first < len(rows):
        base = int(starts[first])
        part = slice(first, int(np.searchsorted(starts, base + STEP)))
        size = int(stops[part].max()) - base
        data = tape.fetch(base, size)
        records = Records.cut(number, rows[part], data, starts[part] - base, stops[part] - base, offsets.solo)
        parts.append(records.lean())
        first = part.stop
    return Records.join(parts)
