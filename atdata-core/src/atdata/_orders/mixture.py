"""The mixture that release 1.1 saved, whose rows depend on its length. `stream.py` has today's.

Saved views and checkpoints rely on these exact numbers: nothing here may ever change.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from itertools import accumulate

import numpy as np

from atdata._ints import Ints
from atdata._nesting import nesting
from atdata._orders.course import dealt
from atdata._orders.passes import Passes
from atdata._orders.permutation import key_of
from atdata._orders.rows import ALL, Chain, Recipe, Rows

MOST_ROWS = 1 << 50
"""Up to here a float tells a quotient to within a few."""


def shares_of(weights: Sequence[int], count: int) -> list[int]:
    """Divide `count` rows by weight. Those left over go to the largest remainders."""
    total = sum(weights)
    exact = [Fraction(weight * count, total) for weight in weights]
    shares = [int(share) for share in exact]
    for number in sorted(range(len(exact)), key=lambda n: shares[n] - exact[n])[: count - sum(shares)]:
        shares[number] += 1
    return shares


class Mixture(Rows):
    """Each part gives its share of the rows, evenly spread, in passes that each shuffle its blocks anew."""

    ascending = False

    def __init__(self, parts: Sequence[Rows], *, shares: list[int], blocks: list[int], seed: int) -> None:
        if (
            not len(parts) == len(shares) == len(blocks)
            or min(shares) < 0
            or min(blocks) < 1
            or sum(shares) > MOST_ROWS
        ):
            raise ValueError("its mixture doesn't suit its parts")
        self._parts, self._shares, self._blocks, self._seed = parts, shares, blocks, seed
        self._chain = Chain(parts)
        self.below = [self._chain]
        self.width, self.depth, self.chains = self._chain.width, self._chain.depth + 1, self._chain.chains

    def count(self, enough: int = ALL) -> int:
        return sum(self._shares)

    def counted(self) -> bool:
        return True

    @nesting
    def recipe(self, enough: int = ALL) -> Recipe:
        parts = [part.recipe() for part in self._parts]
        return {"op": "mix", "shares": self._shares, "blocks": self._blocks, "seed": self._seed, "of": parts}

    @cached_property
    def _passes(self) -> Passes:
        keys = [key_of("mix", self._seed, number) for number in range(len(self._parts))]
        return Passes([part.count() for part in self._parts], self._blocks, keys)

    @nesting
    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        parts, draws = dealt(positions, np.array([0, *accumulate(self._shares)]))
        return self._chain.resolve(self._passes.places(parts, draws))
