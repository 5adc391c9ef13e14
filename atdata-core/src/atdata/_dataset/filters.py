"""The arguments of `Dataset.filter`, and its predicates of batches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from atdata._reading import views
from atdata._reading.branch import Filter, Map, Operation
from atdata._reading.options import OnError, Options, whole_number
from atdata._reading.plan import Plan
from atdata._samples.mismatch import describe
from atdata._workers.engines import runner_for
from atdata.errors import ArgumentError


@dataclass(frozen=True)
class _Answers:
    predicate: Callable[[Any], Any]

    def __call__(self, batch: Any) -> dict[str, list[bool]]:
        answers = np.asarray(given := self.predicate(batch))
        if answers.shape != (len(batch),) or answers.dtype != bool:
            raise ArgumentError(
                f"With batch_size, the predicate must return a truth value for each of the {len(batch):,} "
                f"rows, as np.array(batch.score) > 0.5 does. It returned {describe(given)}."
            )
        return {"keep": answers.tolist()}


def filtered(
    plan: Plan,
    predicate: Callable[..., Any],
    eager: bool,
    on_error: OnError,
    batch_size: int | None,
    workers: int,
) -> Plan:
    steps: list[Operation] = [Filter(predicate)]
    workers = whole_number("num_workers", workers, 0)
    if not eager:
        if Options(on_error=on_error).on_error == "warn" or batch_size is not None or workers:
            raise ArgumentError(
                "A lazy filter reads nothing. Pass on_error, batch_size and num_workers to ordered or "
                "shuffled, or eager=True."
            )
        return plan.with_branches(lambda branch: branch.then(steps[0]))
    if batch_size is not None:
        size = whole_number("batch_size", batch_size, 1)
        steps = [Map(_Answers(predicate), None, size, chooses=True), Filter(itemgetter("keep"))]
    runner = runner_for(workers, ahead=4, balanced=2) if workers else None
    plan = views.settled(plan, on_error, runner, steps)
    plan.rows.count()
    return plan
