"""The one judge of counted rows: which of those that were read are damaged, and why."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from atdata._shards import tar
from atdata._shards.grouping import key_of
from atdata._shards.records import Records

if TYPE_CHECKING:
    from atdata._shards.shard import Shard


def verified(shard: Shard, records: Records, strict: bool) -> Records:
    """Mark damaged records as lost. If `strict`, any damage to the shard counts for all its rows."""
    offsets, rows = shard.offsets(), records.rows
    if offsets.problem and (strict or offsets.all_lost):
        return records.losing(dict.fromkeys(range(len(rows)), offsets.problem))
    if offsets.lost:
        places = enumerate(rows.tolist())
        records = records.losing({place: offsets.lost[row] for place, row in places if row in offsets.lost})
    starts, _, checksums = offsets.take(rows)
    if checksums is None or not len(wrong := np.flatnonzero(records.checksums() != checksums)):
        return records
    changed = sorted(set(wrong.tolist()) - records.problems().keys())
    replaced = shard.explain_change(offsets) if changed and strict and shard.file.local else None
    said = replaced or offsets.problem
    return records.losing({p: said or _fails(shard, records.view(p), rows[p], starts[p]) for p in changed})


def _fails(shard: Shard, record: memoryview, row: int, start: int) -> str:
    try:
        sample = f"sample {key_of(record, None)!r}"
    except (EOFError, tar.BadHeader):
        sample = f"sample number {row:,}"
    return (
        f"{shard}: {sample}, at byte {start:,}, fails its checksum. The shard was "
        "damaged or replaced after it was written; restore it, or write the dataset again."
    )
