"""What a worker does with the steps that it is sent."""

from __future__ import annotations

import pickle
import random
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory

from atdata._orders.permutation import key_of
from atdata._reading.epoch import Step
from atdata._reading.options import Options
from atdata._reading.plan import Filter, Map, Plan
from atdata._reading.run_step import Outcome, place, run_step
from atdata._samples import rebuild
from atdata._samples.batch import SampleBatch, from_samples
from atdata._shards.reader import keep_freed_memory
from atdata._shards.records import Records
from atdata._torch.parcel import Parcel
from atdata._torch.tensors import as_tensors
from atdata.errors import SchemaError, UnsupportedError


@dataclass
class Task:
    """Consecutive steps, which travel together since each journey has a cost."""

    records: Records
    steps: list[tuple[int, int, int]]
    """Each one's number of records, start and stop."""
    fetched: bool
    key: int
    """Stands for the seed, the epoch and the rank."""


@dataclass
class Finished:
    """A batch in the form that the caller gets."""

    batch: Any
    length: int

    def __len__(self) -> int:
        return self.length


@dataclass
class Result:
    outcomes: list[Outcome]
    pinned: bool = False

    def pin_memory(self) -> Result:
        """Torch calls this, on a thread of its own, if there is a device to pin for."""
        for outcome in self.outcomes:
            if isinstance(outcome.items, Finished):
                outcome.items.batch = pin_memory(outcome.items.batch)
        return Result(self.outcomes, pinned=True)


@dataclass(frozen=True)
class Worker:
    """Torch's loader takes this as its dataset, and tasks as the indices."""

    plan: Plan
    options: Options
    collate_fn: Callable[[Any], Any] | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (rebuild.dumps((self.plan, self.options, self.collate_fn)),)

    @cached_property
    def calls_functions(self) -> bool:
        return self.plan.has(Map) or self.plan.has(Filter) or self.collate_fn is not None

    @cached_property
    def _finishes(self) -> bool:
        """False if a batch may have to be filled up from the next step, which only the main process has."""
        options = self.options
        drops = self.plan.filtered or options.on_error == "warn"
        return options.batch_size is not None and (options.world_size > 1 or not drops)

    def finish(self, items: SampleBatch[Any] | list[Any]) -> Any:
        if self.collate_fn is not None:
            return self.collate_fn(list(items))
        layout = self.plan.branches[0].decoder.layout
        return as_tensors(from_samples(items, layout) if isinstance(items, list) else items)

    def __getitem__(self, task: Task) -> Result | Parcel:
        if get_worker_info() is None:
            with _callers_generators_kept() if self.calls_functions else nullcontext():
                return Result(self._outcomes(task))
        keep_freed_memory()
        outcomes = self._outcomes(task)
        if (error := outcomes[-1].error) is not None:
            outcomes[-1].error = _portable(error)
        try:
            return Parcel(Result(outcomes))
        except Exception as cause:  # Objects refuse to be pickled in many ways.
            problem = UnsupportedError(
                f"A worker can't send back what was made of these samples: {cause}. Return values that "
                "pickle from map and collate_fn, or pass num_workers=0."
            )
            return Result([Outcome([], outcomes[0].start, outcomes[0].stop, error=problem)])

    def _outcomes(self, task: Task) -> list[Outcome]:
        outcomes: list[Outcome] = []
        records, at = task.records, 0
        try:
            if not task.fetched:
                reader = self.plan.reader(strict=self.options.on_error == "raise")
                records = reader.read((records.shards, records.rows))
            for count, start, stop in task.steps:
                if self.calls_functions:
                    _seed(key_of(task.key, start))
                outcomes.append(self._outcome(Step(records[at : at + count], start, stop)))
                at += count
                if outcomes[-1].error is not None:
                    break
        except Exception as error:  # Torch would raise another one in its place, of its text alone.
            _, start, stop = task.steps[len(outcomes)]
            outcomes.append(Outcome([], start, stop, error=error))
        return outcomes

    def _outcome(self, step: Step) -> Outcome:
        # A collate_fn takes samples, which need not be fit for stacking.
        options = replace(self.options, batch_size=None) if self.collate_fn else self.options
        outcome: Any = run_step(self.plan, step, options)
        try:
            if self.options.batch_size is None and self.collate_fn:
                outcome.items = list(map(self.collate_fn, outcome.items))
            elif self._finishes and outcome.error is None:
                outcome.items = Finished(self.finish(outcome.items), len(outcome.items))
        except Exception as error:
            where = f"{place(self.plan, step.records, 0)}, and the rest of its batch"
            if type(error) is SchemaError:
                raise SchemaError(f"{where}: {error}") from None
            error.add_note(f"While collating {where}.")
            raise
        return outcome


def _restore(state: bytes) -> Worker:
    return Worker(*pickle.loads(state))


def _portable(error: BaseException) -> BaseException:
    """Keep the traceback as a note, and turn what can't be pickled into text."""
    lines = traceback.format_exception(error.__cause__) if error.__cause__ else []
    lines += traceback.format_tb(error.__traceback__)
    if lines:
        error.add_note(f"In the loader's worker process:\n{''.join(lines).rstrip()}")
    error.args = tuple(map(_or_text, error.args))
    vars(error).update({name: _or_text(value) for name, value in vars(error).items()})
    return error


def _or_text(value: Any) -> Any:
    try:
        Parcel(value)
    except Exception:
        return repr(value)
    return value


def _seed(key: int) -> None:
    """Tie random functions to the step, so that they don't depend on which worker takes it."""
    random.seed(key)
    np.random.seed([key >> 32, key & 0xFFFFFFFF, 1])  # Without the 1, it would draw what `random` does.
    torch.default_generator.manual_seed(key)


@contextmanager
def _callers_generators_kept() -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
