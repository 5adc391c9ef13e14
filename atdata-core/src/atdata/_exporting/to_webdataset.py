"""A dataset as a `webdataset` pipeline."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from atdata._reading.decoding import key_at
from atdata._reading.epoch import steps_in_order
from atdata._reading.options import Options
from atdata._reading.plan import Filter, Plan
from atdata._reading.run_step import Outcome, run_step
from atdata._reading.steps import Step
from atdata._samples import rebuild
from atdata._samples.sample import PackableSample
from atdata._shards.grouping import open_record
from atdata._shards.records import Lost
from atdata.errors import ShardError


def pipeline(plan: Plan) -> Any:
    import webdataset  # It imports torch, if that is there.

    return webdataset.FluidWrapper(_Samples(plan))


class _Samples:
    """atdata does the reading, so its checks hold, and no shard's name is ever run as a command."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (rebuild.dumps(self._plan),)

    def __call__(self) -> Iterator[dict[str, Any]]:
        from webdataset.utils import pytorch_worker_info

        _, _, worker, workers = pytorch_worker_info()
        for step in steps_in_order(self._plan):
            # By position, since workers need not see the same steps.
            mine = np.arange((worker - step.start) % workers, len(step.records), workers)
            if len(mine):
                yield from self._of_step(step.part(mine, step.start, step.stop))

    def _of_step(self, step: Step) -> Iterator[dict[str, Any]]:
        plan, records = self._plan, step.records
        operations = [operation for branch in plan.branches for operation in branch.operations]
        changed = plan.has_tables or not all(isinstance(operation, Filter) for operation in operations)
        decoded = changed or operations
        outcome = (
            run_step(plan, step, Options()) if decoded else Outcome(records.each(), step.start, step.stop)
        )
        places = range(len(records)) if outcome.places is None else outcome.places
        results: Counter[int] = Counter()
        for place, sample in zip(places, outcome.items, strict=True):
            members: dict[str, Any]
            if changed:
                key = key_at(plan, records, place) or f"{records.rows[place]:06d}"
                key += f"_{results[place]}" * plan.flat
                results[place] += 1
                members = {"msgpack": vars(PackableSample)["packed"].fget(sample)}
            elif isinstance(record := records.record(place), Lost):
                raise ShardError(record.problem)
            else:
                key, members = open_record(record)
            origin = {"__key__": key, "__url__": str(plan.shards[records.shards[place]])}
            yield origin | {name: bytes(data) for name, data in members.items()}
        if outcome.error is not None:
            raise outcome.error


def _restore(data: bytes) -> _Samples:
    return _Samples(pickle.loads(data))
