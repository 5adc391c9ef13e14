"""Running an epoch's steps."""

from __future__ import annotations

from collections.abc import Iterator

from atdata._reading.epoch import Epoch, Ready
from atdata._reading.run_step import Outcome, run_step


def outcomes(epoch: Epoch) -> Iterator[Outcome]:
    for step in epoch.steps_or_batches():
        yield (
            Outcome(step.batch, step.start, step.stop)
            if isinstance(step, Ready)
            else run_step(epoch.plan, step, epoch.options)
        )
