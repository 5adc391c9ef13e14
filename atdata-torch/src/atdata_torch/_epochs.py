"""Which epoch a loader is in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

from torch.utils.data import DistributedSampler

from atdata import Dataset
from atdata.errors import ArgumentError, UnsupportedError
from atdata.kit import Plan, view
from atdata.kit.orders import checkpoint
from atdata.kit.reading import Epoch, Options, Shuffle, Skipped, steering, whole_number
from atdata_torch._callers import DISTRIBUTED_CHECKPOINT, FABRIC_LOADER, LIGHTNING_FIT, caller

OWN_ORDER = (
    "atdata's DataLoader decides the order itself, and deals the samples to the ranks, so it has no "
    "sampler. Use shuffle, rank and world_size; or torch's DataLoader with collate_fn=atdata.torch.collate."
)


class Epochs(DistributedSampler[int]):
    """It stands where torch has the sampler, since training scripts call `loader.sampler.set_epoch`.

    Frameworks put a sampler of their own in the place of any that is not a `DistributedSampler`.
    """

    def __init__(
        self, plan: Plan, options: Options, order: Shuffle | None, seed: int, *, drawn: bool
    ) -> None:
        """`drawn` says that the caller gave no seed."""
        self._plan, self.options, self.order, self.seed, self._drawn = plan, options, order, seed, drawn
        self.skipped = Skipped()
        self.assumed_alone = False
        """Whether there is one rank only because `torch.distributed` was not yet set up."""
        self.guessed = False
        """Whether neither the caller nor a framework has said which ranks there are."""
        self._left: object = None
        self._prepare(0)

    def _prepare(self, number: int, resumed: Epoch | None = None) -> None:
        order = self.order and replace(self.order, seed=self.seed, epoch=number)
        self.current = resumed or Epoch(self._plan, self.options, order, seed=(self.seed, number))
        self.epoch, self._loaded = number, resumed and resumed.again()
        """A state that was loaded, until a batch after it has been used. Looking at one doesn't count."""
        self.rank, self.num_replicas = self.options.rank, self.options.world_size
        self._loop: object = None
        """Stands for the loop that has begun this epoch."""
        self._left = None
        """And for one that had, before `set_epoch` put the same epoch back to its start."""

    def __iter__(self) -> NoReturn:
        # A wrapper that builds a new loader from this one's parts would lose the shuffle and the ranks.
        raise UnsupportedError(OWN_ORDER)

    def __len__(self) -> NoReturn:
        raise UnsupportedError(OWN_ORDER)

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        number = whole_number("epoch", epoch, 0)
        if caller(FABRIC_LOADER, 3):  # Fabric counts loops from 0 in each process, and knows of no state.
            return
        if self._loaded and number < self.epoch:
            if caller(LIGHTNING_FIT, 4):  # It has cycled this loader, to last as long as a longer one.
                return
            raise ArgumentError(
                f"set_epoch({number}) would drop the state that was just loaded, which is of epoch "
                f"{self.epoch}. Begin the loop over epochs at loader.epoch."
            )
        if number != self.epoch:
            self._prepare(number)
        elif left := self._loop:
            self._prepare(number, self._loaded)
            self._left = left

    def begin(self, loop: object) -> Epoch:
        """Return the pass for a new loop. Asking twice, as after Ctrl-C, gives the same."""
        if loop is not self._loop:
            self.finish()
            self._loop, self._left, self.skipped = loop, None, Skipped()
        return self.current

    def follow(self, loop: object, current: Epoch) -> bool:
        """Take a loop's position as ours, unless something newer has come since."""
        if loop is not self._loop and loop is not self._left:
            return False
        self._loop, self._left, self.current = loop, None, current
        return True

    def finish(self) -> None:
        if self._loop:
            self._prepare(self.epoch + (not self._loaded), self._loaded)

    def used(self, loop: object) -> None:
        """Note that a loop has come back for more."""
        if loop is self._loop or loop is self._left:
            self._loaded = None

    @property
    def awaited(self) -> bool:
        """Whether a state was loaded that no loop has begun."""
        return self._loaded is not None and self._loop is None and self._left is None

    def state(self) -> dict[str, Any]:
        state = self.current.state()
        if caller(DISTRIBUTED_CHECKPOINT):  # It demands these very keys of a saved state, and 1.1's lack one.
            state["dataset"] = [state["dataset"], state.pop("steps")]
        return state

    def load(self, state: Mapping[str, Any]) -> None:
        match state:
            case {"dataset": [identity, steps]}:
                state = {**state, "dataset": identity, "steps": steps}
        resumed, saved = self.current.resumed(state), checkpoint.parse(state)
        self.seed, self.order, self._drawn = saved.seed, resumed.shuffle, False
        self._prepare(saved.epoch, resumed)

    def skip(self, steps: int) -> int:
        later, count = steering.skipped(self.current, steps)
        self._prepare(self.epoch, later)
        return count

    def samples_at(self, dataset: Any, step: int) -> Dataset[Any]:
        return view(dataset, steering.samples_at(self.current, step), f"samples_at({step})")

    def drawn(self) -> dict[Any, int]:
        return steering.drawn(self.current)

    def steps(self, *, left: bool) -> int:
        self._plan.length("steps_left" if left else "len()")
        current = self.current
        if left:
            return current.again().schedule.steps
        return Epoch(self._plan, self.options, current.shuffle, seed=current.seed).schedule.steps

    def deal(self, rank: int, world_size: int) -> None:
        """Go on as one of several ranks."""
        if self._drawn and self.order:
            raise ArgumentError("With world_size > 1, pass a seed: every rank must compute the same order.")
        self._plan.check_seeded("Reading on several ranks")
        self.finish()
        state = self.state() if self._loaded else None
        self.options = replace(self.options, rank=rank, world_size=world_size)
        self.seed, self.assumed_alone = 0 if self._drawn else self.seed, False
        self._prepare(self.epoch)
        if state:
            self.load(state)

    def for_predicting(self) -> Epochs:
        """Return a copy that leaves no sample out."""
        sizing = self.options.sizing and replace(self.options.sizing, drop_last=False)
        options = replace(self.options, drop_last=False, equal_steps=False, sizing=sizing)
        copy = Epochs(self._plan, options, self.order, self.seed, drawn=self._drawn)
        copy.assumed_alone, copy.guessed = self.assumed_alone, self.guessed
        return copy
