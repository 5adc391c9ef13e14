"""Making one plan from another."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, get_origin, get_type_hints

import numpy as np

from atdata._ints import Ints
from atdata._orders.rows import Kept, Pick, shallow
from atdata._reading.epoch import Epoch, Step
from atdata._reading.iterator import Skipped
from atdata._reading.options import OnError, Options
from atdata._reading.plan import Branch, Plan
from atdata._reading.run_step import run_step
from atdata._samples.layout import is_sample_type
from atdata._samples.sample import DictSample
from atdata._shards.counts import ShardCounts
from atdata.errors import ArgumentError, RowError, _warn


def as_base(plan: Plan) -> Plan:
    """Return the same plan, fit to have another view put on it."""
    rows = shallow(plan.rows, ShardCounts(plan.shards))
    return plan if rows is plan.rows else replace(plan, rows=rows)


def settled(plan: Plan, on_error: OnError = "raise") -> Plan:
    """Turn lazy filters into row numbers, which are found when they are first needed.

    With `on_error="warn"`, damaged samples are left out, and a warning counts them.
    """
    options = Options(on_error=on_error)
    if not plan.filtered:
        return plan
    plan = as_base(plan)
    kept = Kept(plan.rows, partial(_kept, plan.with_branches(Branch.through_last_filter), options))
    return replace(plan.with_branches(Branch.unfiltered), rows=kept)


def _kept(plan: Plan, options: Options, start: int, wanted: int) -> Ints:
    found, count = [np.empty(0, np.int64)], 0
    epoch, skip = Epoch(plan, options, None), Skipped()
    for step in epoch.steps():
        epoch.position = step.start
        if step.stop <= start:
            continue
        outcome = run_step(plan, step, options)
        for problem in outcome.skipped:
            skip(problem)
        places = np.array(range(len(outcome.items)) if outcome.places is None else outcome.places, np.int64)
        found.append((places + step.start)[places + step.start >= start])
        count += len(found[-1])
        if count >= wanted:
            break
        if outcome.error is not None:
            raise outcome.error
    if skip.count:
        _warn(f"The filter left out {skip.count:,} damaged sample{'s' * (skip.count != 1)}.")
    return np.concatenate(found)


def picked(plan: Plan, op: str, **arguments: Any) -> Plan:
    plan = settled(plan) if op == "interleave" else as_base(settled(plan))  # That one needs its parts.
    return replace(plan, rows=Pick(plan.rows, op, **arguments))


def row_numbers(rows: Iterable[int]) -> Ints:
    try:
        numbers = np.array(rows if hasattr(rows, "__array__") else list(rows))
    except (TypeError, ValueError):
        numbers = np.array(None)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise ArgumentError(
            "select takes row numbers, as in select([0, 5, 2]). For a mask, use np.flatnonzero(mask)."
        )
    if numbers.size and numbers.max() >= 1 << 62:
        raise RowError(f"Row {numbers.max():,} is outside the dataset.")
    return numbers.astype(np.int64)


def samples_at(plan: Plan, rows: Ints) -> list[Any]:
    """Read a few rows now."""
    if plan.filtered:
        plan.length("Indexing")
    if not len(rows):
        return []
    if plan.shards and not plan.shards[0].measurable:  # Refused before counting would read it through.
        raise plan.not_seekable("Indexing needs ranged reads")
    chunk = Pick(plan.rows, "select", rows=rows).resolve(np.arange(len(rows)))
    if not all(plan.shards[number].seekable for number in set(chunk[0].tolist())):
        raise plan.not_seekable("Indexing needs ranged reads")
    outcome = run_step(plan, Step(plan.reader(strict=True).read(chunk), 0, len(rows)), Options())
    if outcome.error is not None:
        raise outcome.error
    return list(outcome.items)


def return_type(function: Callable[[Any], Any]) -> type | None:
    """Return the sample type that a function is declared to return, if any."""
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, type):
        return function if is_sample_type(function) else None
    target = function if inspect.isroutine(function) else type(function).__call__
    declared = getattr(target, "__annotations__", {}).get("return")
    if isinstance(declared, str) and inspect.isfunction(plain := getattr(target, "__func__", target)):
        # Only the return annotation has to resolve. A class local to a function is among the closure.
        holder = type("Holder", (), {"__annotations__": {"return": declared}})
        try:
            declared = get_type_hints(
                holder, plain.__globals__, dict(inspect.getclosurevars(plain).nonlocals)
            )["return"]
        except (NameError, AttributeError, TypeError, ValueError):
            return None
    if (get_origin(declared) or declared) in (dict, DictSample):
        return DictSample
    return declared if is_sample_type(declared) else None
