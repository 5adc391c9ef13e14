"""A dataset as a `webdataset` pipeline."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import Any

from atdata._dataset.epoch import Epoch
from atdata._dataset.options import Options
from atdata._dataset.plan import Plan
from atdata._dataset.process import process
from atdata._samples import rebuild
from atdata._samples.sample import PackableSample
from atdata._shards.grouping import key_of, open_record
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
        epoch = Epoch(self._plan, Options(), None)
        for number, step in enumerate(epoch.steps()):
            epoch.position = step.start
            if number % workers != worker:
                continue
            records = step.records
            urls = [str(self._plan.shards[shard]) for shard in records.shards.tolist()]
            if not any(branch.operations for branch in self._plan.branches):
                for url, record in zip(urls, records.data, strict=True):
                    if isinstance(record, Lost):
                        raise ShardError(record.problem)
                    key, members = open_record(record)
                    yield {"__key__": key, "__url__": url} | {
                        name: bytes(data) for name, data in members.items()
                    }
                continue
            outcome = process(self._plan, step, epoch.options)
            for place, sample in zip(outcome.places or range(len(records)), outcome.items, strict=False):
                packed = vars(PackableSample)["packed"].fget(sample)
                yield {
                    "__key__": key_of(records.data[place], None),
                    "__url__": urls[place],
                    "msgpack": packed,
                }
            if outcome.error is not None:
                raise outcome.error


def _restore(data: bytes) -> _Samples:
    return _Samples(pickle.loads(data))
