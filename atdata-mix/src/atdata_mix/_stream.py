"""A mixture: the first rows of an endless stream, computed for any position without a table."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from atdata.errors import ArgumentError
from atdata.kit import Plan
from atdata.kit.orders import ALL, Chain, Checkpoint, Drawn, Mixture, Pick, Recipe, Rows, key_of, nesting
from atdata.kit.reading import Shuffle
from atdata.kit.shards import Ints
from atdata_mix import _states
from atdata_mix._course import UNIT, Course
from atdata_mix._fixed_shares import MOST_ROWS, Count, FixedShares, Positive, shares_of
from atdata_mix._passes import Passes
from atdata_mix._windowed import WindowedPasses

Name = str | int | float | None
MOST_DRAWN = 1 << 60
"""Rows in all epochs."""


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    names: list[str | int | float | bool | None]
    starts: list[Count]
    weights: list[list[Count]]
    blocks: list[Positive]
    seed: int
    length: Count
    shuffles: list[int]


class Stream(Mixture):
    """A source's rows depend on its name, and not on its place. So another can be added anywhere."""

    operation = "stream"

    def __init__(
        self,
        parts: Sequence[Rows],
        *,
        names: list[Name],
        starts: list[int],
        weights: list[list[int]],
        blocks: list[int],
        seed: int,
        length: int,
        shuffles: Sequence[int] = (),
    ) -> None:
        """`weights` has a line for each of `starts`. `shuffles` are the seeds given to `ds.shuffle`."""
        if (
            {len(set(map(str, names))), len(names), len(blocks), *map(len, weights)} != {len(parts)}
            or len(starts) != len(weights)
            or starts[:1] != [0]
            or any(start >= later for start, later in pairwise([*starts, MOST_DRAWN + 1]))
            or not all(0 < sum(line) < 2 * UNIT for line in weights)
            or length > MOST_ROWS
        ):
            raise ValueError("its mixture doesn't suit its parts")
        self.names, self.starts, self.weights, self.seed = names, starts, weights, seed
        self._blocks, self._length, self.shuffles = blocks, length, list(shuffles)
        self.chain = Chain(parts)
        self.below = [self.chain]
        self.width, self.depth, self.chains = self.chain.width, self.chain.depth + 1, self.chain.chains
        self._courses: dict[int, Course] = {}

    @classmethod
    def restored(cls, parts: Sequence[Rows], **arguments: Any) -> Stream:
        return cls(parts, **msgspec.structs.asdict(msgspec.convert(arguments, _Arguments)))

    @classmethod
    def as_released(cls, parts: Sequence[Rows], **arguments: Any) -> Rows:
        given = _Arguments(**arguments)
        if len(given.weights) > 1:
            raise ValueError("it had no changes")
        shares = shares_of(given.weights[0], given.length)
        rows: Rows = FixedShares(parts, shares=shares, blocks=given.blocks, seed=given.seed)
        for seed in given.shuffles:
            rows = Pick(rows, "shuffle", seed=seed)
        return rows

    @property
    def _arguments(self) -> dict[str, Any]:
        course = {"names": self.names, "starts": self.starts, "weights": self.weights, "seed": self.seed}
        return course | {"blocks": self._blocks, "length": self._length, "shuffles": self.shuffles}

    def shuffled(self, seed: int) -> Stream:
        arguments: dict[str, Any] = self._arguments | {"shuffles": [*self.shuffles, seed]}
        return Stream(self.chain.parts, **arguments)

    def count(self, enough: int = ALL) -> int:
        return self._length

    def counted(self) -> bool:
        return True

    @nesting
    def recipe(self, enough: int = ALL) -> Recipe:
        return {"op": "stream", **self._arguments, "of": [part.recipe() for part in self.chain.parts]}

    def stretches_before(self, position: int) -> int:
        return bisect_left(self.starts, position)

    @cached_property
    def turn(self) -> list[int]:
        """The sources in the order of their names, in which numbers ascend."""
        texts = list(map(str, self.names))
        return sorted(range(len(texts)), key=lambda number: (len(texts[number]), texts[number]))

    def course(self, ranks: int = 1) -> Course:
        if ranks not in self._courses:
            weights, turn = np.array(self.weights), np.array(self.turn)
            self._courses[ranks] = Course(self.starts, weights, turn, self.seed, ranks)
        return self._courses[ranks]

    @cached_property
    def counts(self) -> list[int]:
        return [part.count() for part in self.chain.parts]

    def keys(self, shuffle: int | None) -> list[int]:
        """Return what each source's passes depend on, given the seed of a shuffle."""
        purpose = ("mix",) if shuffle is None else ("shuffled mix", shuffle)
        return [key_of(*purpose, self.seed, str(name)) for name in self.names]

    def passes(self, shuffle: int | None) -> Passes:
        blocks = self._blocks if shuffle is None else [1] * len(self.names)
        return Passes(self.counts, blocks, self.keys(shuffle))

    @cached_property
    def own_passes(self) -> Passes:
        return self.passes(self.shuffles[-1] if self.shuffles else None)

    @nesting
    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        return self.chain.resolve(self.own_passes.places(*self.course().draws(positions)))

    def order(self, plan: Plan, shuffle: Shuffle | None, epoch: int, ranks: int) -> Callable[[Ints], Ints]:
        if (epoch + 1) * self._length > MOST_DRAWN:
            raise ArgumentError(
                f"A mixture has {MOST_DRAWN:,} rows in all, so epoch {epoch:,} is past its end."
            )
        if shuffle and shuffle.window:
            places = WindowedPasses(plan, self, shuffle.seed, shuffle.window, ranks).places
        else:
            places = (self.passes(shuffle.seed) if shuffle else self.own_passes).places
        return partial(self._in_epoch, places, epoch * self._length, ranks)

    def _in_epoch(
        self, places: Callable[[Ints, Ints], Ints], origin: int, ranks: int, positions: Ints
    ) -> Ints:
        return places(*self.course(ranks).draws(positions + origin))

    def totals(self, ranks: int, stop: int, more: Ints) -> dict[Any, int]:
        course = self.course(ranks)
        totals = course.totals(stop) + np.bincount(course.draws(more)[0], minlength=len(self.names))
        return dict(zip(self.names, totals.tolist(), strict=True))

    def drawn_from(self, plan: Plan, reach: int) -> tuple[str, Drawn]:
        return _states.drawn_from(plan, self, reach)

    def check_state(self, plan: Plan, saved: Checkpoint, then: Drawn) -> str:
        return _states.check_state(plan, self, saved, then)
