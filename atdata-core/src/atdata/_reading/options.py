"""The arguments of `ordered` and `shuffled`, checked."""

from __future__ import annotations

import operator
import secrets
from dataclasses import dataclass
from typing import Any, Literal

from atdata._orders.checkpoint import SEEDS
from atdata._reading.plan import Plan
from atdata._storage.sizes import parse_size
from atdata.errors import ArgumentError

AUTO_WINDOW = 100_000_000
OnError = Literal["raise", "warn"]


@dataclass(frozen=True)
class Options:
    batch_size: int | None = None
    drop_last: bool = False
    rank: int = 0
    world_size: int = 1
    equal_steps: bool = True
    on_error: OnError = "raise"

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            object.__setattr__(self, "batch_size", whole_number("batch_size", self.batch_size, 1))
        object.__setattr__(self, "world_size", whole_number("world_size", self.world_size, 1, 1 << 16))
        object.__setattr__(self, "rank", whole_number("rank", self.rank, 0, self.world_size - 1))
        if self.on_error not in ("raise", "warn"):
            raise ArgumentError(f"on_error must be 'raise' or 'warn', not {self.on_error!r}.")

    @property
    def fills(self) -> bool:
        """Whether a batch that lost samples is filled up from the next step. Ranks would drift apart."""
        return self.world_size == 1


@dataclass(frozen=True)
class Shuffle:
    seed: int
    epoch: int
    window: int | None
    """Bytes, or None for the exact shuffle."""
    open_choices: tuple[str, ...] = ()
    """What the user left to us, and a checkpoint may therefore decide."""

    @staticmethod
    def of(plan: Plan, seed: int | None, epoch: int, window: int | str | None, world_size: int) -> Shuffle:
        if seed is None and world_size > 1:
            raise ArgumentError("With world_size > 1, pass a seed: every rank must compute the same order.")
        choices = ("seed",) * (seed is None) + ("window",) * (window == "auto")
        if window == "auto":
            window = None if plan.local and not plan.compressed else AUTO_WINDOW
        size = None if window is None else parse_size(window, "window")
        return Shuffle(seed_of(seed), whole_number("epoch", epoch, 0), size, choices)


def seed_of(seed: int | None) -> int:
    # 53 bits survive any JSON reader.
    return secrets.randbits(53) if seed is None else whole_number("seed", seed, SEEDS[0], SEEDS[-1])


def whole_number(name: str, value: Any, lowest: int, highest: int = (1 << 62) - 1) -> int:
    try:
        if not isinstance(value, bool) and lowest <= operator.index(value) <= highest:
            return operator.index(value)
    except TypeError:
        pass
    limits = f"from {lowest} to {highest}" if highest < 1 << 61 else f"of at least {lowest}" * (lowest >= 0)
    raise ArgumentError(f"{name} must be a whole number {limits or 'of 64 bits'}, not {value!r}.")
