"""The arguments of `ordered` and `shuffled`, checked."""

from __future__ import annotations

import math
import operator
import secrets
from collections.abc import Sequence
from dataclasses import InitVar, dataclass
from typing import Any, Literal

from atdata._orders.checkpoint import SEEDS
from atdata._reading.plan import Plan
from atdata._samples.kinds import as_python
from atdata._storage.sizes import parse_size
from atdata.errors import ArgumentError

AUTO_WINDOW = 100_000_000
OnError = Literal["raise", "warn"]
Dealing = Literal["parts", "steps"]


@dataclass(frozen=True)
class Budget:
    """A `batch_size` of samples of like size, whose number times the largest size is at most `most`.

    A size is the length of `field`, or its value if that is a number. A length is rounded up as the field's
    `Pad(multiple=)` will pad it. The sizes of several fields add up.

    >>> [batch.number for batch in ds.ordered(atdata.Budget("number", 18))]
    [[0, 1, 2], [3, 4, 5], [6, 7], [8, 9]]
    """

    field: str | Sequence[str]
    most: int | float

    def __post_init__(self) -> None:
        most = as_python(self.most)
        if isinstance(self.field, list | tuple):
            object.__setattr__(self, "field", self.field[0] if len(self.field) == 1 else tuple(self.field))
        named = self.fields and all(isinstance(name, str) for name in self.fields)
        if not named or type(most) not in (int, float) or not 0 < most < math.inf:
            raise ArgumentError(
                f"Budget takes a field's name, or a list of them, and a positive number, as in "
                f"Budget('input_ids', 16384), not {self.field!r} and {self.most!r}."
            )
        object.__setattr__(self, "most", int(most) if most == int(most) else most)

    @property
    def fields(self) -> tuple[Any, ...]:
        """The names in `field`, as a tuple."""
        return self.field if isinstance(self.field, tuple) else (self.field,)


@dataclass(frozen=True)
class Sizing:
    """What decides the batches, where a plain number doesn't."""

    budget: Budget | None
    group_by: str | None
    size: int
    drop_last: bool
    first_axis: bool = False
    """Whether an array's size is its first axis even if another varies, as for a checkpoint of 1.1."""

    def __str__(self) -> str:
        """Checkpoints keep this text."""
        if self.budget:
            return f"Budget({self.budget.field!r}, {self.budget.most}), group_by={self.group_by!r}"
        return f"batch_size={self.size}, group_by={self.group_by!r}, drop_last={self.drop_last}"


@dataclass(frozen=True)
class Options:
    batch_size: Any = None
    """An int or None, once it has been checked."""
    drop_last: bool = False
    rank: int = 0
    world_size: int = 1
    equal_steps: bool = True
    on_error: OnError = "raise"
    group_by: InitVar[str | None] = None
    sizing: Sizing | None = None
    """Made of a `Budget` or `group_by`. It takes over `drop_last`, and under a budget `batch_size` is 1."""
    deal: Dealing = "parts"
    virtual_ranks: int | None = None

    def __post_init__(self, group_by: str | None) -> None:
        budget = self.batch_size if isinstance(self.batch_size, Budget) else None
        if self.batch_size is not None:
            object.__setattr__(
                self, "batch_size", 1 if budget else whole_number("batch_size", self.batch_size, 1)
            )
        if group_by is not None and (
            not isinstance(group_by, str) or not group_by or self.batch_size is None
        ):
            raise ArgumentError(
                "group_by takes a field's name, and needs a batch_size, as in (32, group_by='bucket')."
            )
        if budget or group_by:
            object.__setattr__(
                self, "sizing", Sizing(budget, group_by, self.batch_size or 1, bool(self.drop_last))
            )
            object.__setattr__(self, "drop_last", False)
        object.__setattr__(self, "world_size", whole_number("world_size", self.world_size, 1, 1 << 16))
        object.__setattr__(self, "rank", whole_number("rank", self.rank, 0, self.world_size - 1))
        if self.on_error not in ("raise", "warn"):
            raise ArgumentError(f"on_error must be 'raise' or 'warn', not {self.on_error!r}.")
        if self.deal not in ("parts", "steps"):
            raise ArgumentError(f"deal must be 'parts' or 'steps', not {self.deal!r}.")
        if self.virtual_ranks is not None:
            self._check_virtual_ranks(whole_number("virtual_ranks", self.virtual_ranks, 1, 1 << 16))

    def _check_virtual_ranks(self, ranks: int) -> None:
        object.__setattr__(self, "virtual_ranks", ranks)
        if ranks % self.world_size:
            raise ArgumentError(
                f"world_size={self.world_size} doesn't divide virtual_ranks={ranks}. Run on a number "
                "that does. For a new run, choose a multiple of every number that it may have."
            )
        if self.sizing:
            raise ArgumentError(
                "Under a Budget or group_by, the batches are the same on any number of ranks already, and a "
                "rank takes one a step. Leave virtual_ranks out, and on fewer ranks accumulate gradients."
            )

    @property
    def fills(self) -> bool:
        """Whether a batch that lost samples is filled up from the next step. Ranks would drift apart."""
        return (self.virtual_ranks or self.world_size) == 1 and self.sizing is None


@dataclass(frozen=True)
class Shuffle:
    seed: int
    epoch: int
    window: int | None
    """Bytes, or None for the exact shuffle."""
    open_choices: tuple[str, ...] = ()
    """What the user left to us, and a checkpoint may therefore decide."""
    virtual_ranks: int | None = None
    """Of a mixture that a checkpoint began. Its later epochs keep them."""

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
