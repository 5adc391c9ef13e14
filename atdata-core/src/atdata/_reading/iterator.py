"""The one loop that delivers samples and batches, and counts them only once the caller has them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, groupby
from typing import Any, Generic, TypeVar

import numpy as np

from atdata._orders.permutation import key_of, permute
from atdata._reading import steering
from atdata._reading.epoch import Epoch
from atdata._reading.options import AUTO_WINDOW
from atdata._reading.plan import Plan
from atdata._reading.run_step import Outcome
from atdata._samples.batch import SampleBatch, from_samples, tuple_columns
from atdata._samples.weight import weight_of
from atdata._shards.keys import Keys
from atdata.errors import _warn

T_co = TypeVar("T_co", covariant=True)

Outcomes = Callable[[Epoch], Iterator[Outcome]]
"""Runs an epoch's steps, here or in workers."""
Delivery = Generator[tuple[Any, int]]
"""Each sample or batch, with the position that the pass has reached once the caller has it."""


def deliver(
    epoch: Epoch, outcomes: Iterable[Outcome], skip: Callable[[str], None], finish: Callable[[Any], Any]
) -> Delivery:
    """Yield samples or full batches. `finish` makes a batch of an outcome's items, or of samples."""
    size, ranks, drop_last = epoch.options.batch_size, epoch.options.world_size, epoch.options.drop_last
    held: list[Any] = []
    sources: list[tuple[Any, int, int]] = []
    for outcome in _mixed(epoch, outcomes) if epoch.plan.flat and epoch.shuffle else outcomes:
        for problem in outcome.skipped:
            skip(problem)
            epoch.irregular = epoch.options.fills and size is not None
        items, start = outcome.items, outcome.start
        if not isinstance(items, list) and not held:
            # A short one is a single rank's last, or all that a rank gets at this step.
            if len(items) == size or not epoch.options.fills or not drop_last:
                batch = finish(items)
                if outcome.keys and isinstance(batch, SampleBatch):
                    whole = outcome.places is None
                    batch._keys = outcome.keys if whole else partial(_keys_of, _sources(epoch, outcome))
                yield batch, outcome.stop
                del batch
            continue
        places = range(len(items)) if outcome.places is None else outcome.places
        if size is None:
            stop = outcome.stop
            for place, sample in zip(places, items, strict=True):
                yield sample, start + place + 1 if ranks == 1 else min(start + (place + 1) * ranks, stop)
        elif ranks == 1:
            for source, sample in zip(_sources(epoch, outcome), items, strict=True):
                held.append(sample)
                sources.append(source)
                if len(held) == size:
                    batch, held, sources = _with_keys(finish(held), sources), [], []
                    yield batch, start + source[1] + 1
                    del batch
        if outcome.error is not None:
            raise outcome.error
    if held and not drop_last:
        yield _with_keys(finish(held), sources), outcome.stop


def _mixed(epoch: Epoch, outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """Shuffle a flat_map's results a window at a time, since those of one row come together."""
    window = (epoch.shuffle and epoch.shuffle.window) or AUTO_WINDOW
    items: list[Any] = []
    whole = Outcome(items, 0, 0, sources=[])
    weight = 0
    for outcome in chain(outcomes, [None]):
        if outcome is not None and whole.sources is not None:
            whole.sources += _sources(epoch, outcome)
            items += outcome.items
            whole.skipped += outcome.skipped
            whole.stop, whole.error = outcome.stop, outcome.error
            weight += len(outcome.items) * weight_of(items[-1]) if items else 0
        if outcome is None or outcome.error is not None or weight >= window:
            order = permute(np.arange(len(items)), len(items), key_of(epoch.draw_key, whole.stop)).tolist()
            whole.items, whole.sources = ([own[n] for n in order] for own in (items, whole.sources or []))
            whole.places = [0] * len(order)
            yield whole
            whole, weight = Outcome(items := [], whole.stop, whole.stop, sources=[]), 0


def _sources(epoch: Epoch, outcome: Outcome) -> list[tuple[Any, int, int]]:
    """Return for each item what finds its step's keys, its place there, and its number among a flat_map's."""
    if outcome.sources is not None:
        return outcome.sources
    places = range(len(outcome.items)) if outcome.places is None else outcome.places
    numbers = results_before(places) if epoch.plan.flat else [-1] * len(places)
    return [(outcome.keys, place, number) for place, number in zip(places, numbers, strict=True)]


def results_before(places: Iterable[int]) -> list[int]:
    """Return for each of a flat_map's results how many came of the same row before it."""
    return [number for _, run in groupby(places) for number, _ in enumerate(run)]


def _with_keys(batch: Any, sources: list[tuple[Any, int, int]]) -> Any:
    if isinstance(batch, SampleBatch):
        batch._keys = partial(_keys_of, sources)
    return batch


def _keys_of(sources: list[tuple[Any, int, int]]) -> Keys:
    steps = {find: find() for find in {find for find, _, _ in sources}}
    return [steps[find][place] if n < 0 else f"{steps[find][place]}_{n}" for find, place, n in sources]


class Skipped:
    """Counts and reports what `on_error="warn"` leaves out."""

    def __init__(self) -> None:
        self.count, self._last = 0, ""

    def __call__(self, problem: str) -> None:
        self.count += 1
        if problem != self._last:
            self._last = problem
            _warn(f"Skipped: {problem}")


class Loop(Generic[T_co]):
    """Hands out what `deliver` yields, and keeps `epoch.position` at what the caller has received.

    After an exception, Ctrl-C included, the next call goes on with the item that was not returned. Threads
    may share it.
    """

    def __init__(self, epoch: Epoch | None) -> None:
        self._lock, self._skipped = threading.RLock(), Skipped()
        self._epoch: Any = epoch
        self._items: Delivery | None = None
        """None after an exception too, since a generator that has raised acts as if it were finished."""
        self._spare: list[T_co] = []

    def _delivery(self, epoch: Epoch) -> Delivery:
        """Return the items of an epoch that has not begun. Closing the generator ends its workers."""
        raise NotImplementedError

    def _next_epoch(self) -> Epoch:
        return self._epoch.again()

    def _ended(self) -> None:
        """Called whenever the items have run out."""

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> T_co:
        # Ctrl-C may strike after any call, even the one that frees the lock. What has not been returned by
        # then is taken back, without a call before that is done.
        after = None
        try:
            with self._lock:
                if self._spare:
                    return self._spare.pop()
                if (items := self._items) is None:
                    self._epoch = self._next_epoch()
                    items = self._items = self._delivery(self._epoch)
                epoch = self._epoch
                before, skipped = epoch.position, self._skipped.count
                try:
                    item, position = next(items)
                except StopIteration:
                    if epoch.options.world_size > 1:  # This rank may have had no part in the last step.
                        epoch.position = epoch.start + epoch.schedule.taken
                    self._ended()
                    raise
                except BaseException:
                    self._items, self._skipped.count = None, skipped
                    items.close()
                    raise
                after = epoch.position = position
            return item
        except BaseException:
            if after is not None:
                with self._lock:
                    if epoch is self._epoch and epoch.position == after:
                        self._items, epoch.position, self._skipped.count = None, before, skipped
                    elif epoch is self._epoch:  # Another thread has gone on.
                        self._spare.append(item)
            raise


class DatasetIterator(Loop[T_co]):
    """One pass over a dataset, which can be saved and resumed. Threads may share it.

    `ordered` and `shuffled` make it, from an `epoch`, the `outcomes` of reading that, and the dataset's
    `view`.

    >>> first = ds.shuffled(seed=0)
    >>> _ = next(first)
    >>> second = ds.shuffled(seed=0)
    >>> second.load_state_dict(first.state_dict())
    >>> list(second) == list(first)
    True
    """

    def __init__(self, epoch: Epoch, outcomes: Outcomes, view: Callable[[Plan, str], Any]) -> None:
        """`view` makes a dataset of a plan, and of words that describe it."""
        super().__init__(epoch)
        self._outcomes, self._view = outcomes, view
        self._items = self._delivery(epoch)

    def _delivery(self, epoch: Epoch) -> Delivery:
        return _closing(epoch, self._outcomes(epoch), self._skipped)

    def __iter__(self) -> DatasetIterator[T_co]:
        return self

    @property
    def skipped(self) -> int:
        """How many damaged samples `on_error="warn"` has left out."""
        return self._skipped.count + self._epoch.plan.rows.left_out()

    def state_dict(self) -> dict[str, Any]:
        """Return a small JSON state that counts what has been yielded. Any rank's state serves all."""
        with self._lock:
            return self._epoch.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved `state`, in its epoch. The batch size and the number of ranks may differ."""
        with self._lock:
            self._epoch, self._items = self._epoch.resumed(state), None
            self._skipped, self._spare = Skipped(), []
            self._items = self._delivery(self._epoch)

    def skip(self, steps: int) -> int:
        """Pass over some `steps` without reading them. Return how many the epoch still had."""
        with self._lock:
            epoch, count = steering.skipped(self._epoch, steps)
            self._epoch, self._items, self._spare = epoch, None, []
            return count

    def samples_at(self, step: int) -> Any:
        """Return a dataset of what all ranks get at one `step` of this epoch, counted from 0."""
        return self._view(steering.samples_at(self._epoch, step), f"samples_at({step})")

    def drawn(self) -> dict[Any, int]:
        """Return how many rows of each source of a mixture all ranks have taken, in all epochs."""
        return steering.drawn(self._epoch)


def _closing(epoch: Epoch, outcomes: Any, skipped: Skipped) -> Delivery:
    try:
        yield from deliver(epoch, outcomes, skipped, partial(_finished, epoch))
    finally:
        outcomes.close()


def _finished(epoch: Epoch, items: Any) -> Any:
    batch = from_samples(items, epoch.plan.branches[0].decoder.layout) if isinstance(items, list) else items
    return batch if batch._layout else tuple_columns(batch, _column) or batch


def _column(name: str, values: list[Any]) -> Any:
    batch = from_samples(values, None)
    return batch if batch._columns else from_samples([{name: value} for value in values], None)[name]
