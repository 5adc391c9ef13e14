"""Cutting a dataset into steps for writing, and turning a step into encoded samples, in any process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from atdata._orders.permutation import key_of
from atdata._publishing.encoder import SplitEncoder
from atdata._publishing.originals import with_originals
from atdata._reading.epoch import Epoch
from atdata._reading.options import Options
from atdata._reading.plan import Branch, Plan, Retype
from atdata._reading.run_step import run_step
from atdata._reading.steps import Step, draws_at
from atdata._shards.records import Records
from atdata._workers.pickling import portable
from atdata._workers.seeds import seed_generators

_MOST_ROWS = 1024
_MOST_BYTES = 1 << 20
_GROWTH = 32


def steps_of(plan: Plan, options: Options, start: int) -> Iterator[Step]:
    """Yield the steps from `start`, where one began, on.

    They depend on the rows alone, so a function gets the same batches wherever it runs, and after a resume.
    A step is a small share of what came before it, which keeps workers evenly busy however many rows follow.
    """
    epoch = Epoch(plan.with_branches(_without_functions), options, None)
    if start:
        epoch.position = start
        epoch = epoch.again()
    together = plan.mapped_together
    held: list[Records] = []
    count = size = 0

    def cut(rows: int) -> Step:
        nonlocal held, count, size, start
        records = Records.join(held)
        rest, first, start = records[rows:], start, start + rows
        if len(rest) and len(rest.buffers) > 1:  # Each join would pass on the buffers of all before it.
            rest = rest.trimmed()
        held, count, size = [rest] if len(rest) else [], len(rest), int(rest.lengths.sum())
        return Step(records[:rows], first, start, draws_at(plan, np.arange(first, start)))

    for read in epoch.steps():
        epoch.position = read.start
        held.append(read.records)
        count, size = count + len(read.records), size + int(read.records.lengths.sum())
        while count >= together:
            most = max(min(start // _GROWTH, _MOST_ROWS) // together, 1) * together
            if size > _MOST_BYTES:
                fitting = int(np.searchsorted(np.cumsum(Records.join(held).lengths), _MOST_BYTES, "right"))
                most = min(most, max(fitting // together, 1) * together)
            if count < most:
                break
            yield cut(most)
    if count:
        yield cut(count)


def _without_functions(branch: Branch) -> Branch:
    return replace(branch, operations=tuple(step for step in branch.operations if isinstance(step, Retype)))


@dataclass
class Encoded:
    """What came of a step."""

    samples: list[Any] = field(default_factory=list)
    """The arguments of `SplitEncoder.add` for each."""
    places: list[int] | None = None
    """Which of the step's rows each came from, unless it is one from each."""
    sample_type: type | None = None
    """Of the first."""
    skipped: list[str] = field(default_factory=list)
    error: BaseException | None = None
    """To be raised after the samples."""


def type_of(sample: Any) -> type:
    return dict if isinstance(sample, Mapping) else type(sample)


def encoded(plan: Plan, options: Options, step: Step, encoder: SplitEncoder, renumber: bool) -> Encoded:
    outcome = run_step(plan, step, options)
    samples, count = list(outcome.items), encoder.count
    made = Encoded(
        [], outcome.places, type_of(samples[0]) if samples else None, outcome.skipped, outcome.error
    )
    samples = with_originals(plan, step, outcome, renumber=renumber)
    if payloads := encoder.encode_plain(samples):
        made.samples = [(None, payload) for payload in payloads]
        return made
    try:
        for sample in samples:
            made.samples.append(encoder.encode(sample))
            encoder.count += 1  # Errors name a sample by its number.
    finally:
        encoder.count = count
    return made


@dataclass(frozen=True)
class Work:
    """What a worker does with a step."""

    plan: Plan
    options: Options
    new_encoder: Callable[[], SplitEncoder]
    declared: type | None
    renumber: bool
    key: int
    """Functions that use the global generators draw by it, and by the step."""

    def seed(self, step: Step) -> None:
        seed_generators(key_of(self.key, step.start))

    def __call__(self, step: Step) -> Encoded | None:
        """Return None where a sample is refused. Only the caller knows its number, and the split's type."""
        self.seed(step)
        encoder = self.new_encoder()
        if self.declared:
            encoder.declare(self.declared)
        try:
            made = encoded(self.plan, self.options, step, encoder, self.renumber)
        except Exception:
            return None
        made.error = made.error and portable(made.error)
        return made
