"""A dataset as a `webdataset` pipeline."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from atdata import PackableSample
from atdata.kit import Plan, scan
from atdata.kit.reading import Retype, ViewBlock
from atdata.kit.samples import pickled
from atdata.kit.writing import copies_records


def pipeline(plan: Plan) -> Any:
    import webdataset  # It imports torch, if that is there.

    return webdataset.FluidWrapper(_Samples(plan))


class _Samples:
    """atdata does the reading, so its checks hold, and no shard's name is ever run as a command."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (pickled(self._plan),)

    def __call__(self) -> Iterator[dict[str, Any]]:
        from webdataset.utils import pytorch_worker_info

        _, _, worker, workers = pytorch_worker_info()
        for block in scan(self._plan):
            # By position, since workers need not see the same blocks.
            step = block.step
            if len(mine := np.arange((worker - step.start) % workers, len(step.records), workers)):
                yield from self._of_block(replace(block, step=step.part(mine, step.start, step.stop)))

    def _of_block(self, block: ViewBlock) -> Iterator[dict[str, Any]]:
        as_stored = copies_records(self._plan) and not self._plan.has(Retype)
        samples = [] if as_stored else block.sound_samples()
        for row, (key, (part, _), place) in enumerate(
            zip(block.keys, block.origins, block.places, strict=True)
        ):
            members = (
                block.members_at(place)
                if as_stored
                else {"msgpack": vars(PackableSample)["packed"].fget(samples[row])}
            )
            yield {"__key__": key, "__url__": str(part)} | {
                name: bytes(data) for name, data in (members or {}).items()
            }
        if (self._plan.filtered or not as_stored) and block.error is not None:
            raise block.error


def _restore(data: bytes) -> _Samples:
    return _Samples(pickle.loads(data))
