"""Moving a pass by whole steps, and asking which rows it takes. None of that reads a counted shard."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._orders.batches import Deal
from atdata._orders.order import Order
from atdata._orders.rows import Pick
from atdata._orders.schedule import Span, share, spans, within
from atdata._reading import streams
from atdata._reading.epoch import Epoch
from atdata._reading.groups import by_groups
from atdata._reading.options import whole_number
from atdata._reading.plan import Plan
from atdata.errors import RowError, UnsupportedError


def skipped(epoch: Epoch, steps: int) -> tuple[Epoch, int]:
    """Return the pass that begins some steps later, and how many steps there were to skip."""
    steps = whole_number("steps", steps, 0)
    epoch.plan.length("skip")
    rest = epoch.again()
    count, samples = rest.schedule.after(steps)
    rest.position += samples
    return rest.again(), count


def drawn(epoch: Epoch) -> dict[Any, int]:
    if (mixture := epoch.mixture) is None:
        raise UnsupportedError(
            "drawn() counts the sources of a mixture, and this dataset is none, or is a view of one that "
            "takes other rows. Call atdata.mix last. For any dataset, samples_at(step) tells the samples."
        )
    ranks = epoch.virtual_ranks or 1
    if not epoch.options.sizing:
        return mixture.totals(ranks, epoch.origin + epoch.position, np.empty(0, np.int64))
    return mixture.totals(ranks, epoch.origin, epoch.origin + _positions(epoch, 0, epoch.position))


def samples_at(epoch: Epoch, step: int) -> Plan:
    """Return a step's global batch, rank after rank. A step that was taken has the size that it had then."""
    step = whole_number("step", step, 0)
    epoch.plan.length("samples_at")
    positions = _positions(epoch, *_span(epoch, step))
    route, plan = epoch.route, epoch.plan
    rows = Pick(route.base, "select", rows=route.places(positions)) if route else None
    return replace(plan, rows=rows or Pick(plan.rows, "select", rows=positions), weighted=False)


def _span(epoch: Epoch, step: int) -> Span:
    """Return the positions before and after a step."""
    schedule, left = epoch.schedule, step
    earlier = epoch.earlier_steps
    if earlier is None:
        earlier = [(schedule.width, epoch.start)]
    if sum(samples for _, samples in earlier) != epoch.start or epoch.irregular:
        raise UnsupportedError(
            "This run has lost count of its steps: it filled batches up after damaged samples, or changed "
            "its global batch size too often in this epoch. Ask a pass that begins the epoch instead."
        )
    runs = [*earlier, *schedule.runs(schedule.taken)]
    for (width, samples), start in zip(runs, accumulate((n for _, n in runs), initial=0), strict=False):
        if isinstance(schedule, Deal):
            ends = replace(schedule, start=start, rank=0, ranks=width).step_ends(start + samples)
            if left < len(ends):
                return int(ends[left - 1]) if left else start, int(ends[left])
            left -= len(ends)
        elif left * width < samples:
            return start + left * width, start + min((left + 1) * width, samples)
        else:
            left -= -(-samples // width)
    raise RowError(f"Step {step:,} is outside the epoch, which has {step - left:,} steps, counted from 0.")


def _positions(epoch: Epoch, start: int, stop: int) -> Ints:
    schedule, plan = epoch.schedule, epoch.plan
    if isinstance(schedule, Deal):
        return schedule.batches.positions[start:stop].astype(np.int64)
    order, count = epoch.order, plan.rows.count()
    if order.method == "lanes":
        return _of_lanes(plan, order, start, stop)
    if order.by_steps:
        return order.at(np.arange(start, stop), start, stop - start, count)
    wanted = list(_of_each_rank(order, count, start, stop))
    if order.window is None:
        return np.concatenate([np.arange(*span) for span in wanted])
    windows = by_groups(plan.shards, plan.rows, order.windows(count, plan.sample_size))
    return np.concatenate(list(windows.positions(wanted)))


def _of_each_rank(order: Order, count: int, start: int, stop: int) -> Iterator[Span]:
    """Where each rank has a part of its own: return what they took of those between two positions."""
    first = 0
    for number, (ranks, taken) in enumerate(order.stages, 1):
        last = count if number == len(order.stages) else first + taken
        before, after = max(start, first) - first, min(stop, last) - first
        for rank in range(ranks if before < after else 0):
            left = spans(count, [*order.stages[: number - 1], (ranks, before)], rank)
            yield from within(left, [(0, share(after, ranks, rank) - share(before, ranks, rank))])
        first = last


def _of_lanes(plan: Plan, order: Order, start: int, stop: int) -> Ints:
    """That order depends on the bytes read, so the shards are read up to the step."""
    firsts = np.cumsum([0, *(shard.count() for shard in plan.shards)])
    alone, found = replace(order, stages=[(1, start)], schedule=None), []
    for records in streams.records(plan.shards, alone, None, False, lambda mark: None):
        found.append(firsts[records.shards] + records.rows)
        if sum(map(len, found)) >= stop - start:
            break
    return np.concatenate(found)[: stop - start]
