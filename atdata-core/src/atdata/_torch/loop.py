"""One loop over a loader."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

from atdata._reading.epoch import Epoch
from atdata._reading.iterator import Skipped
from atdata._torch.devices import Mover
from atdata._torch.epochs import Epochs

Batches = Callable[[Epoch, int, Skipped], Generator[Any]]


class Loop:
    """Takes its epoch at the first batch, so that `iter(loader)` alone uses none up.

    With a `mover`, or to tell the `last` batch, it holds one batch ahead, which the state doesn't count.
    """

    def __init__(self, epochs: Epochs, batches: Batches, mover: Mover | None, *, ahead: bool) -> None:
        epochs.finish()
        self._epochs, self._batches, self._mover, self._ahead = epochs, batches, mover, ahead
        self._items: Generator[Any] | None = None
        self._name: object = None
        self._held: list[Any] = []
        self._failure: Exception | None = None
        self.last = False

    def __iter__(self) -> Loop:
        return self

    def __next__(self) -> Any:
        epochs = self._epochs
        if self._name is None:
            self._epoch, self._key, self._name = epochs.begin()
            self._delivered, self._skipped = self._epoch, epochs.skipped
        if self._items is None:
            self._items = self._batches(self._epoch, self._key, self._skipped)
        try:
            batch = self._one_behind(self._items) if self._ahead else next(self._items)
        except StopIteration:
            if epochs.follow(self._name, self._epoch):
                epochs.finish()
            raise
        except BaseException:
            # A generator that has raised acts as if it were finished, which would drop the rest silently.
            self._items.close()
            self._items, self._held, self._failure = None, [], None
            self._epoch = self._delivered = self._delivered.again()
            epochs.follow(self._name, self._delivered)
            raise
        epochs.follow(self._name, self._delivered)
        return batch

    def _one_behind(self, items: Generator[Any]) -> Any:
        if self._failure is not None:
            raise self._failure
        if not self._held:
            self._delivered = self._epoch.again()
            self._hold(next(items))
        batch, delivered = self._held.pop(), self._epoch.again()
        try:
            self._hold(next(items))
        except StopIteration:
            self.last = True
        except Exception as error:  # It belongs after this batch.
            self._failure = error
        batch = self._mover.arrived(batch) if self._mover else batch
        self._delivered = delivered
        return batch

    def _hold(self, batch: Any) -> None:
        self._held.append(self._mover.start(batch) if self._mover else batch)
