"""From one step's records to its samples or its batch. This is the part that runs in workers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from atdata._reading.decoding import batch_of, place, samples_of
from atdata._reading.operations import Item, Operations, Raised, all_sound
from atdata._reading.options import Options
from atdata._reading.plan import Plan
from atdata._reading.seeding import Seeding
from atdata._reading.steps import Step
from atdata._samples.batch import SampleBatch, from_samples
from atdata._samples.stacking import Allocate
from atdata._shards.block import Failed
from atdata._shards.keys import Keys
from atdata.errors import SchemaError


@dataclass
class Outcome:
    items: SampleBatch[Any] | list[Any]
    """A batch, or samples that may still have to be made into one."""
    start: int
    stop: int
    places: list[int] | None = None
    """Which of the step's records the samples came from, unless it is all of them."""
    skipped: list[str] = field(default_factory=list)
    error: BaseException | None = None
    """To be raised after the items."""
    keys: Callable[[], Keys] | None = None
    """Finds those of the step's records. It is set in the process that delivers the items."""
    sources: list[tuple[Any, int, int]] | None = None
    """In place of `keys`, if the items are of several steps."""


def run_step(
    plan: Plan, step: Step, options: Options, allocate: Allocate = np.empty, *, keyed: bool = True
) -> Outcome:
    """Without `keyed`, the caller finds the keys itself, so single samples need not be given theirs."""
    records, decoder, strict = step.records, plan.only_decodes, options.on_error == "raise"
    outcome = Outcome([], step.start, step.stop)
    operations = Operations(plan, records, strict, step.draws)
    work = operations.with_keys if keyed and options.batch_size is None else operations.items
    if plan.functions:
        seeding = plan.memo.get("seeding") or plan.memo.setdefault("seeding", Seeding(plan.functions))
        items = seeding.run(work)
    elif decoder is None:
        items = work()
    else:
        batch = batch_of(plan, decoder, records, allocate, step.draws) if options.batch_size else None
        if batch is not None:
            return Outcome(batch, step.start, step.stop)
        outcome.items = samples = samples_of(plan, records, strict, step.draws)
        items = list(enumerate(samples)) if Failed in set(map(type, samples)) else []
    if items:
        _sort_out(items, outcome, strict)
    if (items or not outcome.items) and (plan.flat or len(outcome.items) < len(records)):
        outcome.places = outcome.places or []
    else:
        outcome.places = None
    if options.batch_size is not None:
        _make_batch(plan, step, options, allocate, outcome)
    return outcome


def _sort_out(items: list[Item], outcome: Outcome, strict: bool) -> None:
    if all_sound(items):
        outcome.places, outcome.items = (list(map(itemgetter(which), items)) for which in (0, 1))
        return
    samples, places = [], []
    for number, sample in items:
        if type(sample) is Raised or (strict and type(sample) is Failed):
            outcome.error = sample.error
            break
        if type(sample) is Failed:
            outcome.skipped.append(str(sample.error))
        else:
            samples.append(sample)
            places.append(number)
    outcome.items, outcome.places = samples, places


def _make_batch(plan: Plan, step: Step, options: Options, allocate: Allocate, outcome: Outcome) -> None:
    if outcome.error is not None:
        if not options.fills:
            outcome.items, outcome.places = [], []
    elif outcome.places is None or (not options.fills and (len(outcome.items) or options.world_size > 1)):
        try:
            outcome.items = from_samples(list(outcome.items), plan.branches[0].decoder.layout, allocate)
        except SchemaError as error:
            # These samples may yet go to other batches than each other's, or to none.
            short = options.drop_last and len(outcome.items) != options.batch_size
            if not (options.fills and (plan.filtered or short)):
                where = f"{place(plan, step.records, 0)}, and the rest of its batch"
                outcome.items, outcome.places, outcome.error = [], [], SchemaError(f"{where}: {error}")
