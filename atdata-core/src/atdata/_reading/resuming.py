"""Whether a saved state can go on exactly, and with which plan and shuffle."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from operator import methodcaller
from typing import Any

import msgspec
import xxhash

from atdata._orders.checkpoint import Checkpoint, Drawn
from atdata._orders.stream import Stream
from atdata._reading.options import Options, Shuffle
from atdata._reading.plan import Plan, identity_of
from atdata._reading.released import as_released
from atdata._reading.routes import shards_of
from atdata._shards.counts import over
from atdata.errors import CheckpointError

_OTHER_DATA = (
    "The checkpoint is of other data: the shards, or the views of them, differ from those it was saved "
    "with. Load the same dataset, or start the epoch afresh."
)


def _digest(facts: Iterable[Any]) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(list(facts)))


def drawn_from(plan: Plan, stream: Stream, reach: int) -> tuple[str, Drawn]:
    """Return what stands for the sources, and for all else, on which a mixture's first rows depend."""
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


def plan_for(plan: Plan, saved: Checkpoint) -> Plan:
    """Return the plan as the checkpoint knows it, or refuse."""
    if saved.mixture and isinstance(plan.rows, Stream):
        _check_mixture(plan, plan.rows, saved, saved.mixture)
        return plan
    if saved.mixture is None:
        if same := plan.known_as(saved.dataset):
            if isinstance(same.rows, Stream):
                raise CheckpointError(_OTHER_DATA)
            return same
        if (earlier := as_released(plan)) and (same := earlier.known_as(saved.dataset)):
            return same
    raise CheckpointError(_OTHER_DATA)


def _check_mixture(plan: Plan, stream: Stream, saved: Checkpoint, then: Drawn) -> None:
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
    if data != saved.dataset:
        raise CheckpointError(_OTHER_DATA)


def shuffle_for(shuffle: Shuffle | None, options: Options, saved: Checkpoint) -> Shuffle | None:
    """Return the shuffle that the checkpoint was saved from, or refuse if another was asked for."""
    if (saved.method == "ordered") != (shuffle is None):
        made, given = ("ordered", "shuffled") if shuffle else ("shuffled", "ordered")
        raise CheckpointError(
            f"The checkpoint was saved from {made} reading, and can't resume {given} reading."
        )
    if shuffle is None:
        if (options.deal == "steps" or options.virtual_ranks) and not saved.is_prefix:
            raise CheckpointError(
                "The checkpoint was saved with deal='parts', so what is left of the epoch can't be dealt by "
                "steps. Finish the epoch with deal='parts'."
            )
        return None
    for name in ("seed", "window"):
        if name not in shuffle.open_choices and getattr(saved, name) != getattr(shuffle, name):
            raise CheckpointError(
                f"The checkpoint was saved with {name}={getattr(saved, name)}, not {getattr(shuffle, name)}. "
                f"Pass the same {name}."
            )
    begun = saved.mixture.reach if saved.mixture else saved.position
    asked, kept = options.virtual_ranks, saved.virtual_ranks
    if begun and saved.window and asked and asked != kept and (saved.mixture or kept != 1):
        raise CheckpointError(
            f"The checkpoint was saved with virtual_ranks={kept}, not {asked}. Pass the same virtual_ranks."
        )
    ranks = kept if saved.mixture and begun else None
    return replace(shuffle, seed=saved.seed, epoch=saved.epoch, window=saved.window, virtual_ranks=ranks)


def options_for(options: Options, saved: Checkpoint) -> list[Options]:
    """Return the options under which the checkpoint may have been saved, the likeliest first."""
    if not (options.sizing and options.sizing.budget and saved.position):
        return [options]
    return [replace(options, sizing=replace(options.sizing, first_axis=first)) for first in (False, True)]
