"""`ordered` and `shuffled`: the two ways to make a pass over a dataset."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar, overload

from atdata._reading.epoch import Epoch
from atdata._reading.iterator import DatasetIterator, Outcomes
from atdata._reading.options import Budget, Dealing, OnError, Options, Shuffle, whole_number
from atdata._reading.plan import Plan
from atdata._samples.batch import SampleBatch
from atdata._workers.outcomes import outcomes

T = TypeVar("T")


class _Readable(Generic[T]):
    _plan: Plan
    _view: Callable[[Plan, str], Any]

    # fmt: off
    @overload
    def ordered(
        self, batch_size: None = None, *, drop_last: bool = ..., rank: int = ..., world_size: int = ...,
        equal_steps: bool = ..., on_error: OnError = ..., group_by: str | None = ...,
        num_workers: int = ..., deal: Dealing = ...,
    ) -> DatasetIterator[T]: ...
    @overload
    def ordered(
        self, batch_size: int | Budget, *, drop_last: bool = ..., rank: int = ..., world_size: int = ...,
        equal_steps: bool = ..., on_error: OnError = ..., group_by: str | None = ...,
        num_workers: int = ..., deal: Dealing = ...,
    ) -> DatasetIterator[SampleBatch[T]]: ...
    def ordered(
        self, batch_size: int | Budget | None = None, *, drop_last: bool = False, rank: int = 0,
        world_size: int = 1, equal_steps: bool = True, on_error: OnError = "raise",
        group_by: str | None = None,
        num_workers: int = 0, deal: Dealing = "parts",
    ) -> DatasetIterator[Any]:
        """Yield samples, or with `batch_size` batches, in stored order.

        Ranks get disjoint parts and the same number of steps. `equal_steps=False` gives up the latter
        so that no sample is ever left out. `on_error="warn"` skips what is damaged, and counts it.
        A `Budget` makes batches of like size, and `group_by` batches whose samples share a field's value.
        `num_workers` decode and map in parallel, and change no batch. With `deal="steps"` each global batch
        is the next stretch of the dataset, on any number of ranks.
        """
        options = Options(batch_size, drop_last, rank, world_size, equal_steps, on_error, group_by, deal=deal)
        return DatasetIterator(Epoch(self._plan, options, None), _run_by(num_workers), self._view)

    @overload
    def shuffled(
        self, batch_size: None = None, *, seed: int | None = ..., epoch: int = ...,
        window: int | str | None = ..., drop_last: bool = ..., rank: int = ..., world_size: int = ...,
        equal_steps: bool = ..., on_error: OnError = ..., group_by: str | None = ...,
        num_workers: int = ..., virtual_ranks: int | None = ...,
    ) -> DatasetIterator[T]: ...
    @overload
    def shuffled(
        self, batch_size: int | Budget, *, seed: int | None = ..., epoch: int = ...,
        window: int | str | None = ..., drop_last: bool = ..., rank: int = ..., world_size: int = ...,
        equal_steps: bool = ..., on_error: OnError = ..., group_by: str | None = ...,
        num_workers: int = ..., virtual_ranks: int | None = ...,
    ) -> DatasetIterator[SampleBatch[T]]: ...
    def shuffled(
        self, batch_size: int | Budget | None = None, *, seed: int | None = None, epoch: int = 0,
        window: int | str | None = "auto", drop_last: bool = False, rank: int = 0, world_size: int = 1,
        equal_steps: bool = True, on_error: OnError = "raise", group_by: str | None = None,
        num_workers: int = 0, virtual_ranks: int | None = None,
    ) -> DatasetIterator[Any]:
        """Like `ordered`, in an order that the data, `seed`, `epoch` and `window` fix for good.

        `window=None` shuffles the whole dataset exactly. `window="256MB"` shuffles blocks, then the
        samples within that much data. `"auto"` is exact for local plain tars, and 100 MB otherwise.
        `virtual_ranks` gives the global batches of that many ranks, on any number that divides it.
        """
        options = Options(
            batch_size, drop_last, rank, world_size, equal_steps, on_error, group_by,
            virtual_ranks=virtual_ranks,
        )
        shuffle = Shuffle.of(self._plan, seed, epoch, window, options.world_size)
        return DatasetIterator(Epoch(self._plan, options, shuffle), _run_by(num_workers), self._view)
    # fmt: on


def _run_by(num_workers: int) -> Outcomes:
    return partial(outcomes, num_workers=whole_number("num_workers", num_workers, 0))
