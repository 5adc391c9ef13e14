"""What is done with each step of an epoch, and doing it in this process."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from atdata import _forwarded
from atdata._orders.permutation import key_of
from atdata._reading.epoch import Epoch
from atdata._reading.options import Options
from atdata._reading.plan import Plan
from atdata._reading.run_step import Outcome, run_step
from atdata._reading.steps import Ready, Step
from atdata._samples.batch import SampleBatch
from atdata._samples.stacking import Allocate
from atdata._workers.buffers import Buffers


def outcomes(epoch: Epoch, num_workers: int) -> Generator[Outcome]:
    """Run an epoch's steps. This process decides every step, so no batch depends on where that happens."""
    if num_workers:
        return _forwarded.module("workers", "num_workers").outcomes(epoch, num_workers)
    return StepJob(epoch.plan, epoch.options).run_here(epoch, Buffers().allocate)


def rank_key(epoch: Epoch) -> int:
    """Return what the draws depend on that belong to no row, such as those of a `collate_fn`."""
    return key_of("functions", *epoch.seed, epoch.options.rank)


@dataclass(frozen=True)
class StepJob:
    plan: Plan
    options: Options

    def outcome(self, step: Step, allocate: Allocate, key: int) -> Outcome:
        return run_step(self.plan, step, self.options, allocate)

    def ready(self, batch: SampleBatch[Any], start: int, stop: int) -> Outcome:
        """For a batch that the kernel made as it read."""
        return Outcome(batch, start, stop)

    def run_here(self, epoch: Epoch, allocate: Allocate) -> Generator[Outcome]:
        key, batched = rank_key(epoch), epoch.options.batch_size is not None
        for step in epoch.steps_or_batches(allocate):
            if isinstance(step, Ready):
                yield self.ready(step.batch, step.start, step.stop)
                continue
            made = [self.outcome(step, allocate, key)]
            made[0].keys = epoch.plan.keys_later(step.records) if batched else None
            yield made.pop()  # So the batch's memory goes as soon as the caller lets it.
