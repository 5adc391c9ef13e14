"""Which epoch a loader is in, and the loops over it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from atdata._orders import checkpoint
from atdata._orders.permutation import key_of
from atdata._reading.epoch import Epoch
from atdata._reading.iterator import Skipped
from atdata._reading.options import Options, Shuffle, whole_number
from atdata._reading.plan import Plan
from atdata.errors import UnsupportedError

OWN_ORDER = (
    "atdata's DataLoader decides the order itself, and deals the samples to the ranks, so it has no "
    "sampler. Use shuffle, rank and world_size; or torch's DataLoader with collate_fn=atdata.torch.collate."
)


class Epochs:
    """It stands where torch has the sampler, since training scripts call `loader.sampler.set_epoch`."""

    def __init__(self, plan: Plan, options: Options, shuffle: Shuffle | None, seed: int) -> None:
        self._plan, self._options, self._shuffle, self._seed = plan, options, shuffle, seed
        self.skipped = Skipped()
        self._prepare(0)

    def _prepare(self, number: int, resumed: Epoch | None = None) -> None:
        shuffle = self._shuffle and replace(self._shuffle, seed=self._seed, epoch=number)
        self.current = resumed or Epoch(self._plan, self._options, shuffle)
        self.number, self._begun = number, False

    def __iter__(self) -> NoReturn:
        # A wrapper that builds a new loader from this one's parts would lose the shuffle and the ranks.
        raise UnsupportedError(OWN_ORDER)

    def set_epoch(self, epoch: int) -> None:
        number = whole_number("epoch", epoch, 0)
        if number != self.number or self._begun:
            self._prepare(number)

    def begin(self) -> tuple[Epoch, int]:
        """Return the pass for a new loop, and the key of its random numbers."""
        self.finish()
        self._begun, self.skipped = True, Skipped()
        return self.current, key_of("functions", self._seed, self.number, self._options.rank)

    def finish(self) -> None:
        if self._begun:
            self._prepare(self.number + 1)

    def state(self) -> dict[str, Any]:
        return self.current.state() | {"seed": self._seed, "epoch": self.number}

    def load(self, state: Mapping[str, Any]) -> None:
        resumed, saved = self.current.resumed(state), checkpoint.parse(state)
        self._seed, self._shuffle = saved.seed, resumed.shuffle
        self._prepare(saved.epoch, resumed)


class Loop:
    """Takes its epoch at the first batch, so that `iter(loader)` alone uses none up."""

    def __init__(self, epochs: Epochs, batches: Callable[[Epoch, int, Skipped], Iterator[Any]]) -> None:
        epochs.finish()
        self._epochs, self._batches = epochs, batches
        self._items: Iterator[Any] | None = None

    def __iter__(self) -> Loop:
        return self

    def __next__(self) -> Any:
        epochs = self._epochs
        if self._items is None:
            self._epoch, self._key = epochs.begin()
            self._items = self._batches(self._epoch, self._key, epochs.skipped)
        try:
            return next(self._items)
        except StopIteration:
            if epochs.current is self._epoch:
                epochs.finish()
            raise
        except BaseException:
            # A generator that has raised acts as if it were finished, which would drop the rest silently.
            failed, self._epoch = self._epoch, self._epoch.again()
            if epochs.current is failed:
                epochs.current = self._epoch
            self._items = self._batches(self._epoch, self._key, epochs.skipped)
            raise
