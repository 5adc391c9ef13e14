"""What a state holds of a mixture, and whether it can resume on another one."""

from __future__ import annotations

from collections.abc import Iterable
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import msgspec
import xxhash

from atdata.errors import CheckpointError
from atdata.kit import Plan
from atdata.kit.orders import Checkpoint, Drawn, shards_of
from atdata.kit.reading import identity_of
from atdata.kit.shards import over

if TYPE_CHECKING:
    from atdata_mix._stream import Stream


def _digest(facts: Iterable[Any]) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(list(facts)))


def drawn_from(plan: Plan, stream: Stream, reach: int) -> tuple[str, Drawn]:
    count = stream.stretches_before(reach)
    if ("drawn", count) not in (known := plan.memo.setdefault("mixture", {})):
        names, lines = list(map(str, stream.names)), stream.weights[:count]
        used = [number for number in stream.turn if any(line[number] for line in lines)]
        shards = shards_of(plan, stream.chain)
        parts = list(dict.fromkeys(part for number in used for part in shards[number]))
        prints = dict(zip(parts, over(methodcaller("fingerprint"), parts), strict=True))
        data = [
            identity_of([prints[part] for part in shards[n]], stream.chain.parts[n], plan.filtered)
            for n in used
        ]
        course = [
            [names[n] for n in used],
            stream.starts[:count],
            [[line[n] for n in used] for line in lines],
        ]
        known["drawn", count] = _digest(data), _digest(course)
    data, course = known["drawn", count]
    return data, Drawn(stream.count(), reach, count, course, [stream.seed, *stream.shuffles[-1:]])


def check_state(plan: Plan, stream: Stream, saved: Checkpoint, then: Drawn) -> str:
    data, now = drawn_from(plan, stream, then.reach)
    if saved.epoch and now.length != then.length:
        raise CheckpointError(
            f"The checkpoint is in epoch {saved.epoch} of a mixture of {then.length:,} samples, and epochs "
            f"of {now.length:,} begin at other rows. Pass num_samples={then.length}, and add epochs."
        )
    if now.length < then.reach - saved.epoch * then.length:
        raise CheckpointError(
            f"The checkpoint has drawn {then.reach:,} rows, and this mixture has {now.length:,}. "
            "Raise num_samples."
        )
    if now.course != then.course:
        ahead = " A Budget or group_by plans that far ahead." * (saved.batches is not None)
        what = (
            f"has a change at row {stream.starts[now.stretches - 1]:,} or before that the run had not"
            if now.stretches > then.stretches
            else "has other weights, changes or names of sources before that row"
        )
        raise CheckpointError(
            f"The checkpoint has drawn up to row {then.reach:,}, and this mixture {what}.{ahead} Keep what "
            f"the run had until then, and steer with changes={{{then.reach}: ...}} or at a later row."
        )
    if then.reach and now.seeds != then.seeds:
        raise CheckpointError(
            f"The checkpoint is of a mixture with seed={', then shuffled by '.join(map(str, then.seeds))}. "
            "Pass the same."
        )
    return data
