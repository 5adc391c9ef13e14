"""What the loader's workers do beyond decoding: they make tensors, and call `collate_fn`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch.utils.data._utils import worker as torch_worker

from atdata import SampleBatch
from atdata.errors import SchemaError
from atdata.kit.orders import key_of
from atdata.kit.reading import Options, Outcome, Step, place, run_step, seed_globals, seeded
from atdata.kit.samples import Allocate, from_samples
from atdata_torch._tensors import as_tensors
from atdata_workers import WorkerJob


@dataclass
class Finished:
    """A batch in the form that the caller gets."""

    batch: Any
    length: int

    def __len__(self) -> int:
        return self.length


@dataclass(frozen=True)
class TensorJob(WorkerJob):
    collate_fn: Callable[[Any], Any] | None

    @property
    def calls_functions(self) -> bool:
        return self.collate_fn is not None or bool(self.plan.functions)

    @cached_property
    def _finishes(self) -> bool:
        """False if a batch may have to be filled up from the next step, which only the main process has."""
        options = self.options
        drops = self.plan.filtered or self.plan.flat or options.on_error == "warn"
        return options.batch_size is not None and not (options.fills and drops)

    @cached_property
    def _unbatched(self) -> Options:
        options = copy.copy(self.options)
        object.__setattr__(options, "batch_size", None)
        return options

    def finish(self, items: SampleBatch[Any] | list[Any]) -> Any:
        if self.collate_fn is not None:
            return self.collate_fn(list(items))
        layout = self.plan.branches[0].decoder.layout
        return as_tensors(from_samples(items, layout) if isinstance(items, list) else items)

    def outcome(self, step: Step, allocate: Allocate, key: int) -> Outcome:
        with seeded(key_of(key, step.start)) if self.collate_fn else nullcontext():
            return self._outcome(step, allocate)

    def _outcome(self, step: Step, allocate: Allocate) -> Outcome:
        options, collate_fn = self.options, self.collate_fn
        # A collate_fn takes samples, which need not be fit for stacking.
        outcome: Any = run_step(self.plan, step, self._unbatched if collate_fn else options, allocate)
        try:
            if options.batch_size is None:
                outcome.items = list(map(collate_fn, outcome.items)) if collate_fn else outcome.items
            elif outcome.error is not None:
                if not options.fills:
                    outcome.items, outcome.places = [], []
            elif self._finishes and self._is_batch(outcome.items):
                outcome.items = Finished(self.finish(outcome.items), len(outcome.items))
        except Exception as error:
            where = f"{place(self.plan, step.records, 0)}, and the rest of its batch"
            if type(error) is SchemaError:
                raise SchemaError(f"{where}: {error}") from None
            error.add_note(f"While collating {where}.")
            raise
        return outcome

    def ready(self, batch: SampleBatch[Any], start: int, stop: int) -> Outcome:
        items: Any = Finished(self.finish(batch), len(batch)) if self._finishes else batch
        return Outcome(items, start, stop)

    def _is_batch(self, items: SampleBatch[Any] | list[Any]) -> bool:
        if self.collate_fn is None:
            return not isinstance(items, list)
        return bool(items) or self.options.world_size > 1


def become_worker(
    dataset: Any, count: int, key: int, worker_init_fn: Callable[[int], object] | None, number: int
) -> None:
    """Make this process look like a worker of torch's, to `get_worker_info` and `worker_init_fn`."""
    seed = (key >> 2) + number
    seed_globals(seed)
    torch_worker._worker_info = torch_worker.WorkerInfo(
        id=number, num_workers=count, seed=seed, dataset=dataset
    )
    if worker_init_fn is not None:
        worker_init_fn(number)
