"""A dataset as a Ray datasource."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import ray
from ray.data.block import BlockMetadata
from ray.data.datasource import Datasource, ReadTask

from atdata import Dataset
from atdata.kit import plan_of
from atdata.kit.orders import key_of
from atdata.kit.reading import drawn_seed
from atdata.kit.samples import kinds_of
from atdata_arrow.tables import gathered
from atdata_ray._blocks import block_of
from atdata_ray._runner import Shipped, retried
from atdata_ray._slices import Slice, cut

# Samples are Python objects only this much at a time. Ray joins the pieces into blocks.
_PIECE = 32 << 20


def read(dataset: Dataset[Any], block_size: int) -> Any:
    source = AtdataDatasource(dataset, block_size)
    blocks = ray.data.read_datasource(source, override_num_blocks=len(source.parts))
    blocks.context.target_max_block_size = block_size
    blocks.context.execution_options.preserve_order = True  # A view's order is part of its meaning.
    return blocks


class AtdataDatasource(Datasource):
    def __init__(self, dataset: Dataset[Any], block_size: int) -> None:
        super().__init__()
        plans, parts = cut(plan_of(dataset), block_size)
        # An empty dataset still has columns.
        self.parts = parts or [Slice(0, 0, None, False, 0, 0)]
        self._piece = min(block_size, _PIECE)
        layout = plan_of(dataset).layout
        seed = drawn_seed()
        self._plans: list[Any] = [Shipped((plan, layout, seed)) for plan in plans or [plan_of(dataset)]]
        if len(plans) == 1 and len(parts) > 1:  # A view's plan is large, and every task needs all of it.
            self._plans = [ray.put(self._plans[0])]

    def estimate_inmemory_data_size(self) -> int:
        return sum(part.size for part in self.parts)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[ReadTask]:
        return [
            ReadTask(
                partial(_read_part, self._plans[part.plan], part, self._piece),
                BlockMetadata(num_rows=part.samples, size_bytes=part.size, input_files=None, exec_stats=None),
                per_task_row_limit=per_task_row_limit,
            )
            for part in self.parts
        ]


def _read_part(shipped: Any, part: Slice, piece: int) -> Iterator[Any]:
    with (ray.get(shipped) if isinstance(shipped, ray.ObjectRef) else shipped).opened() as (
        plan,
        layout,
        seed,
    ):
        pieces: Iterator[Any] | None = None
        given = 0

        def take() -> Any:
            nonlocal pieces
            # A generator that has raised is dropped, and the next one passes over what Ray already has.
            going, pieces = (
                pieces
                or islice(
                    gathered(part.of(plan), piece, seed=key_of(seed, part.plan, part.start) or 1), given, None
                ),
                None,
            )
            columns, pieces = next(going, None), going
            return columns

        while (columns := retried(take)) is not None:
            given += 1
            yield block_of(columns, kinds_of(layout))
