"""The mixture that release 1.1 saved, whose rows depend on its length. `_stream.py` has today's.

Saved views and checkpoints rely on these exact numbers: nothing here may ever change.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Any

import msgspec
import numpy as np

from atdata.kit.orders import ALL, Chain, Recipe, Rows, key_of, nesting
from atdata.kit.shards import Ints
from atdata_mix._course import dealt
from atdata_mix._passes import Passes

MOST_ROWS = 1 << 50
"""Up to here a float tells a quotient to within a few."""
Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
Positive = Annotated[int, msgspec.Meta(ge=1, lt=1 << 62)]


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    shares: list[Count]
    blocks: list[Positive]
    seed: int


def shares_of(weights: Sequence[int], count: int) -> list[int]:
    """Divide `count` rows by weight. Those left over go to the largest remainders."""
    total = sum(weights)
    exact = [Fraction(weight * count, total) for weight in weights]
    shares = [int(share) for share in exact]
    for number in sorted(range(len(exact)), key=lambda n: shares[n] - exact[n])[: count - sum(shares)]:
        shares[number] += 1
    return shares


class FixedShares(Rows):
    """Each part gives its share of the rows, evenly spread, in passes that each shuffle its blocks anew."""

    ascending, repeats, operation = False, True, "mix"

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

    @classmethod
    def restored(cls, parts: Sequence[Rows], **arguments: Any) -> FixedShares:
        return cls(parts, **msgspec.structs.asdict(msgspec.convert(arguments, _Arguments)))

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
