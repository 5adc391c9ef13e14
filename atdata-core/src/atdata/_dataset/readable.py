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
from atdata._workers.job import outcomes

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
        """Yield samples or batches in stored order, from an iterator that can be saved and resumed.

        Args:
            batch_size: The samples in each of this rank's batches, or a `Budget`. None yields samples.
            drop_last: Leave out a last step that is not full.
            rank: This process's number, from 0. Ranks get different samples.
            world_size: The number of ranks.
            equal_steps: Give all ranks the same number of steps. With False, no sample is ever left out.
            on_error: "warn" skips damaged samples, and counts them in the iterator's `skipped`.
            group_by: A column whose value all samples of a batch share.
            num_workers: Threads or processes that decode and map. They change no batch.
            deal: "parts" gives each rank a consecutive part. With "steps", each global batch is the next
                stretch of the dataset, on any number of ranks.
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
        """Like `ordered`, in a random order that the data, `seed`, `epoch` and `window` fix for good.

        `window=None` shuffles the whole dataset exactly. `window="256MB"` shuffles blocks, then the samples
        within that much data. `"auto"` is exact for local plain tars, and 100 MB otherwise. `virtual_ranks`
        gives the global batches of that many ranks, on any number that divides it. `batch_size`, `drop_last`,
        `rank`, `world_size`, `equal_steps`, `on_error`, `group_by` and `num_workers` are as in `ordered`.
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
