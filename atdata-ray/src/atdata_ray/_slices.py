"""Cutting a dataset into parts of about one size, each of which a task can read by itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from atdata.errors import ArgumentError, ShardError
from atdata.kit import Plan
from atdata.kit.orders import Pick, Whole
from atdata.kit.reading import Branch
from atdata.kit.shards import Ints, Shard, ShardCounts, grouped, over

MOST_PARTS = 1_000_000
_RESOLVED_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Slice:
    plan: int
    """The number of the plan that it is a part of."""
    start: int
    stop: int | None
    by_bytes: bool
    """Whether the ends are bytes of the plan's one shard, or positions among its rows."""
    size: int
    samples: int | None

    def of(self, plan: Plan) -> Plan:
        start, stop = self.start, self.stop
        if not start and stop is None:
            return plan
        if self.by_bytes:
            offsets = cast(Shard, plan.shards[0]).offsets()
            if offsets.problem:
                raise ShardError(offsets.problem)
            start = offsets.row_at(start)
            stop = None if stop is None else offsets.row_at(stop)
        # Not a view's slice, which would count only the rows that a lazy filter keeps.
        return replace(plan, rows=Pick(plan.rows, "slice", start=start, stop=stop, step=None))


def cut(plan: Plan, size: int) -> tuple[list[Plan], list[Slice]]:
    """Return parts in the dataset's order, and the plans that they refer to."""
    if not plan.whole or not plan.streamable:
        return [plan], list(_by_rows(plan, size))
    # A task gets only its own shard and finds its own rows, so no offsets pass through this process.
    shards, branches = cast(tuple[Shard, ...], plan.shards), plan.branch_of_each_shard()
    plans = [_alone(shard, branch) for shard, branch in zip(shards, branches, strict=True)]
    measures = list(over(_measure, shards))
    _limit(sum(total for total, divisible in measures if divisible), size)
    parts = []
    for number, (shard, (total, divisible)) in enumerate(zip(shards, measures, strict=True)):
        count = max(-(-total // size), 1) if divisible else 1
        count = min(count, shard.count() or 1) if shard.entry else count
        samples = shard.count() if shard.entry and count == 1 and not plan.filtered else None
        for piece in range(count):
            stop = total * (piece + 1) // count if piece + 1 < count else None
            parts.append(Slice(number, total * piece // count, stop, True, total // count, samples))
    return plans, parts


def _alone(shard: Shard, branch: Branch) -> Plan:
    shards = (Shard(shard.file, shard.compression, shard.entry),)
    return Plan(shards, Whole(ShardCounts(shards)), (replace(branch, width=1),))


def _measure(shard: Shard) -> tuple[int, bool]:
    """Return the bytes of tar, and whether several tasks can share them without each reading all."""
    if shard.entry:
        return shard.data_size(), True
    if shard.ours:
        return shard.data_size(), shard.seekable
    return shard.file.info.size or 0, shard.file.local and shard.seekable


def _by_rows(plan: Plan, size: int) -> Iterator[Slice]:
    count, divisible = plan.rows.count(), plan.forward_only is None
    start = held = total = 0
    for first in range(0, count, _RESOLVED_AT_ONCE):
        sizes = _sizes(plan, *plan.rows.resolve(np.arange(first, min(first + _RESOLVED_AT_ONCE, count))))
        ends, at = np.cumsum(sizes), 0
        total += int(ends[-1])
        _limit(total * divisible, size)
        while divisible and (last := int(np.searchsorted(ends, at + size - held))) < len(ends):
            stop = first + last + 1
            yield _rows_part(plan, start, stop, held + int(ends[last]) - at)
            start, held, at = stop, 0, int(ends[last])
        held += int(ends[-1]) - at
    if start < count:
        yield _rows_part(plan, start, count, held)


def _rows_part(plan: Plan, start: int, stop: int, size: int) -> Slice:
    return Slice(0, start, stop, False, size, None if plan.filtered else stop - start)


def _sizes(plan: Plan, numbers: Ints, rows: Ints) -> Ints:
    sizes = np.empty_like(rows)
    for number, here in grouped(numbers).items():
        shard = plan.shards[number]
        by_mean = shard.borders is not None and not plan.whole  # A view may leave out a group's last row.
        sizes[here] = shard.data_size() // shard.count() if by_mean else shard.sizes(rows[here])
    return sizes


def _limit(total: int, size: int) -> None:
    if total // size > MOST_PARTS:
        raise ArgumentError(
            f"block_size={size:,} would cut the dataset into over {MOST_PARTS:,} blocks. Choose a larger one."
        )
