"""The iterator that `ordered` and `shuffled` return."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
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
    """One pass over a dataset, which can be saved and resumed.

    >>> first = ds.shuffled(seed=0)
    >>> _ = next(first)
    >>> second = ds.shuffled(seed=0)
    >>> second.load_state_dict(first.state_dict())
    >>> list(second) == list(first)
    True
    """

    def __init__(self, epoch: Epoch, outcomes: Outcomes) -> None:
        self._outcomes = outcomes
        self._begin(epoch)

    def _begin(self, epoch: Epoch) -> None:
        self._epoch, self._skipped = epoch, Skipped()
        self._items = _items(epoch, self._skipped, self._outcomes)

    def __iter__(self) -> DatasetIterator[T_co]:
        return self

    def __next__(self) -> T_co:
        try:
            return next(self._items)
        except StopIteration:
            raise
        except BaseException:
            # A generator that has raised acts as if it were finished, which would drop the rest silently.
            self._epoch = self._epoch.again()
            self._items = _items(self._epoch, self._skipped, self._outcomes)
            raise

    @property
    def skipped(self) -> int:
        """How many damaged samples `on_error="warn"` has left out."""
        return self._skipped.count

    def state_dict(self) -> dict[str, Any]:
        """Return a small JSON state that counts what has been yielded. Any rank's state serves all."""
        return self._epoch.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state, in its epoch. The batch size and the number of ranks may differ."""
        self._begin(self._epoch.resumed(state))


def _items(epoch: Epoch, skipped: Skipped, outcomes: Outcomes) -> Generator[Any]:
    layout = epoch.plan.branches[0].decoder.layout

    def finish(items: Any) -> Any:
        return from_samples(items, layout) if isinstance(items, list) else items

    return deliver(epoch, outcomes(epoch), skipped, finish)
