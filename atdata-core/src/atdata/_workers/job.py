"""What a worker does with the steps that it is sent."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from atdata._orders.permutation import key_of
from atdata._reading.epoch import Step
from atdata._reading.options import Options
from atdata._reading.plan import Plan, Retype
from atdata._reading.run_step import Outcome, run_step
from atdata._samples.columns import array_type
from atdata._samples.decoder import Decoder
from atdata._samples.stacking import Allocate
from atdata._shards.records import Records
from atdata._workers.seeds import seed_generators


@dataclass
class Task:
    """Consecutive steps, which travel together since each journey has a cost."""

    steps: list[Step]
    fetched: bool
    """Whether their records hold data, or only name the rows."""
    key: int
    """Stands for the seed, the epoch and the rank."""


@dataclass(frozen=True)
class Job:
    plan: Plan
    options: Options

    @cached_property
    def calls_functions(self) -> bool:
        operations = (operation for branch in self.plan.branches for operation in branch.operations)
        return not all(isinstance(operation, Retype) for operation in operations)

    @property
    def only_decodes(self) -> bool:
        plan = self.plan
        if self.options.batch_size is None or self.calls_functions or plan.has_tables:
            return False
        return len(plan.branches) == 1 and not plan.branches[0].operations

    @property
    def in_kernel(self) -> bool:
        """Whether the batches are columns as they are stored, which the kernel makes."""
        return self.only_decodes and self.plan.listed and _plain(self.plan.branches[0].decoder)

    @property
    def releases_gil(self) -> bool:
        decoder = self.plan.branches[0].decoder
        return self.in_kernel or (self.only_decodes and getattr(decoder, "releases_gil", False))

    def outcome(self, step: Step, allocate: Allocate) -> Outcome:
        return run_step(self.plan, step, self.options, allocate)

    def outcomes(self, allocate: Allocate, task: Task) -> list[Outcome]:
        """They end with the first that has an error."""
        outcomes: list[Outcome] = []
        try:
            for step in task.steps if task.fetched else self._read(task.steps):
                if self.calls_functions:
                    seed_generators(key_of(task.key, step.start))
                outcomes.append(self.outcome(step, allocate))
                if outcomes[-1].error is not None:
                    break
        except Exception as error:  # It belongs after the steps before it.
            step = task.steps[len(outcomes)]
            outcomes.append(Outcome([], step.start, step.stop, error=error))
        return outcomes

    def _read(self, steps: list[Step]) -> Iterator[Step]:
        wanted, at = Records.join([step.records for step in steps]), 0
        records = self.plan.reader(strict=self.options.on_error == "raise").read((wanted.shards, wanted.rows))
        for step in steps:
            yield replace(step, records=records[at : at + len(step.records)])
            at += len(step.records)


def _plain(decoder: Decoder) -> bool:
    layout = decoder.layout
    if not (layout and layout.inert and decoder.transposer and decoder.codec in (None, "msgpack")):
        return False
    return all(field.is_key or field.kind.wire is not Any or array_type(field) for field in layout.fields)
