"""The iterator that `ordered` and `shuffled` return."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from atdata._reading.epoch import Epoch
from atdata._reading.run_step import Outcome
from atdata._samples.batch import from_samples
from atdata.errors import _warn

T_co = TypeVar("T_co", covariant=True)
Outcomes = Callable[[Epoch], Iterator[Outcome]]
"""Runs an epoch's steps, here or in workers."""


def deliver(
    epoch: Epoch, outcomes: Iterable[Outcome], skip: Callable[[str], None], finish: Callable[[Any], Any]
) -> Generator[Any]:
    """Yield samples or full batches, and keep `epoch.position` at what the consumer has received.

    `finish` makes what is yielded of an outcome's batch, or of a list of samples.
    """
    size, ranks, drop_last = epoch.options.batch_size, epoch.options.world_size, epoch.options.drop_last
    held: list[Any] = []
    for outcome in outcomes:
        for problem in outcome.skipped:
            skip(problem)
        items, start = outcome.items, outcome.start
        if not isinstance(items, list) and not held:
            # A short one is a single rank's last, or all that a rank gets at this step.
            if len(items) == size or ranks > 1 or not drop_last:
                batch, epoch.position = finish(items), outcome.stop
                yield batch
            continue
        places = range(len(items)) if outcome.places is None else outcome.places
        if size is None:
            stop = outcome.stop
            for place, sample in zip(places, items, strict=True):
                epoch.position = start + place + 1 if ranks == 1 else min(start + (place + 1) * ranks, stop)
                yield sample
        elif ranks == 1:
            for place, sample in zip(places, items, strict=True):
                held.append(sample)
                if len(held) == size:
                    batch, held, epoch.position = finish(held), [], start + place + 1
                    yield batch
        if outcome.error is not None:
            raise outcome.error
    if held and not drop_last:
        batch, epoch.position = finish(held), outcome.stop
        yield batch
    if ranks > 1:  # This rank may have had no part in the last step.
        epoch.position = epoch.start + epoch.schedule.taken


class Skipped:
    """Counts and reports what `on_error="warn"` leaves out."""

    def __init__(self) -> None:
        self.count, self._last = 0, ""

    def __call__(self, problem: str) -> None:
        self.count += 1
        if problem != self._last:
            self._last = problem
            _warn(f"Skipped: {problem}")


class DatasetIterator(Generic[T_co]):
    """One pass over a dataset, which can be saved and resumed. Threads may share it.

    >>> first = ds.shuffled(seed=0)
    >>> _ = next(first)
    >>> second = ds.shuffled(seed=0)
    >>> second.load_state_dict(first.state_dict())
    >>> list(second) == list(first)
    True
    """

    def __init__(self, epoch: Epoch, outcomes: Outcomes) -> None:
        self._outcomes, self._lock = outcomes, threading.RLock()
        self._running: Iterator[Outcome] | None = None
        self._items: Iterator[T_co] | None = None
        """None after an exception. A generator that has raised acts as if it were finished."""
        self._spare: list[T_co] = []
        self._skipped = Skipped()
        self._begin(epoch)

    def _begin(self, epoch: Epoch) -> Iterator[T_co]:
        self._items, self._epoch = None, epoch
        self._stop()
        self._running = self._outcomes(epoch)
        self._items = deliver(epoch, self._running, self._skipped, partial(_finished, epoch))
        return self._items

    def _stop(self) -> None:
        """End what runs the steps, which may be processes."""
        running, self._running = self._running, None
        if isinstance(running, Generator):
            running.close()

    __del__ = _stop

    def __iter__(self) -> DatasetIterator[T_co]:
        return self

    def __next__(self) -> T_co:
        # Ctrl-C may strike after any call, even the one that frees the lock. What has not been returned by
        # then is taken back, without a call before that is done.
        after = None
        try:
            with self._lock:
                if self._spare:
                    return self._spare.pop()
                items = self._items or self._begin(self._epoch.again())
                epoch = self._epoch
                before, skipped = epoch.position, self._skipped.count
                try:
                    item = next(items)
                except StopIteration:
                    raise
                except BaseException:
                    self._items, epoch.position, self._skipped.count = None, before, skipped
                    self._stop()
                    raise
                after = epoch.position
            return item
        except BaseException:
            if after is not None:
                with self._lock:
                    if epoch is self._epoch and epoch.position == after:
                        self._items, epoch.position, self._skipped.count = None, before, skipped
                    elif epoch is self._epoch:  # Another thread has gone on.
                        self._spare.append(item)
            raise

    @property
    def skipped(self) -> int:
        """How many damaged samples `on_error="warn"` has left out."""
        return self._skipped.count + self._epoch.plan.rows.left_out()

    def state_dict(self) -> dict[str, Any]:
        """Return a small JSON state that counts what has been yielded. Any rank's state serves all."""
        with self._lock:
            return self._epoch.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state, in its epoch. The batch size and the number of ranks may differ."""
        with self._lock:
            epoch = self._epoch.resumed(state)
            self._skipped, self._spare = Skipped(), []
            self._begin(epoch)


def _finished(epoch: Epoch, items: Any) -> Any:
    return from_samples(items, epoch.plan.branches[0].decoder.layout) if isinstance(items, list) else items
