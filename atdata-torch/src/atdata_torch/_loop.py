"""One loop over a loader."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Any

from atdata.kit.reading import Delivery, Epoch, Loop, Skipped
from atdata_torch._devices import Mover
from atdata_torch._epochs import Epochs

Batches = Callable[[Epoch, Skipped], Delivery]


class LoaderLoop(Loop[Any]):
    """Takes its epoch at the first batch, so that `iter(loader)` alone uses none up.

    With a `mover`, or to tell the `last` batch, it holds one batch ahead, which the state doesn't count.
    """

    def __init__(self, epochs: Epochs, batches: Batches, mover: Mover | None, *, ahead: bool) -> None:
        super().__init__(None)
        epochs.finish()
        self._epochs, self._batches, self._mover, self._ahead = epochs, batches, mover, ahead
        self._name, self._over = object(), False
        self._last: list[None] = []

    def __next__(self) -> Any:
        if self._epoch and self._epochs.awaited and not self._over:  # A state was loaded inside the loop.
            self._epoch, self._items, self._last[:] = None, None, []
        return super().__next__()

    def _next_epoch(self) -> Epoch:
        epoch = self._epoch.again() if self._epoch else self._epochs.begin(self._name)
        self._skipped = self._skipped if self._epoch else self._epochs.skipped
        self._epochs.follow(self._name, epoch)
        return epoch

    def _delivery(self, epoch: Epoch) -> Delivery:
        batches = self._batches(epoch, self._skipped)
        batches = _one_behind(batches, self._mover, self._last) if self._ahead else batches
        return _followed(batches, self._epochs, self._name, epoch)

    @property
    def last(self) -> bool:
        """Whether the batch that was returned last ends the epoch. Only a loop that reads ahead can tell."""
        return bool(self._last)

    def _ended(self) -> None:
        self._over = True
        if self._epochs.follow(self._name, self._epoch):
            self._epochs.used(self._name)
            self._epochs.finish()


# These are not methods, so that dropping a loop ends its workers at once, without a garbage collection.


def _followed(batches: Delivery, epochs: Epochs, name: object, epoch: Epoch) -> Delivery:
    """A loop that goes on after `set_epoch` of the same epoch is the one that the loader's state is of."""
    with closing(batches):
        for held in map(_listed, batches):
            epochs.follow(name, epoch)
            yield held.pop()
            epochs.used(name)


def _listed(item: Any) -> list[Any]:
    return [item]


def _one_behind(batches: Delivery, mover: Mover | None, last: list[None]) -> Delivery:
    with closing(batches):
        started = ((mover.start(batch) if mover else batch, position) for batch, position in batches)
        held, failure = next(started, None), None
        while held is not None:
            try:
                following = next(started, None)
                last += [None] * (following is None)
            except Exception as error:  # It belongs after this batch.
                following, failure = None, error
            yield mover.arrived(held[0]) if mover else held[0], held[1]
            held = following
        if failure is not None:
            raise failure
