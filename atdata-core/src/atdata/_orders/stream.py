"""A mixture: the first rows of an endless stream, computed for any position without a table."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._nesting import nesting
from atdata._orders.course import UNIT, Course
from atdata._orders.mixture import MOST_ROWS
from atdata._orders.passes import Passes
from atdata._orders.permutation import key_of
from atdata._orders.rows import ALL, Chain, Recipe, Rows

Name = str | int | float | None
MOST_DRAWN = 1 << 60
"""Rows in all epochs."""


class Stream(Rows):
    """A source's rows depend on its name, and not on its place. So another can be added anywhere."""

    ascending = False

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
