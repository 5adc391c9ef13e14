"""A weighted mixture of views, computed for any position without a table.

Saved views and checkpoints rely on these exact numbers: nothing here may ever change.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from math import isqrt

import numpy as np

from atdata._ints import Ints
from atdata._nesting import nesting
from atdata._orders.permutation import Words, key_of, scramble
from atdata._orders.rows import ALL, Chain, Recipe, Rows
from atdata.errors import FormatError

MOST_ROWS = 1 << 50
"""Up to here a float tells a quotient to within a few."""
_LARGEST_BLOCK, _FEWEST_BLOCKS = 128 << 10, 256
_ROUNDS = 6
_U = np.uint64


def shares_of(weights: Sequence[Fraction], count: int) -> list[int]:
    """Divide `count` rows by weight. Those left over go to the largest remainders."""
    total = sum(weights)
    exact = [weight * count / total for weight in weights]
    shares = [int(share) for share in exact]
    for number in sorted(range(len(exact)), key=lambda n: shares[n] - exact[n])[: count - sum(shares)]:
        shares[number] += 1
    return shares


def block_of(count: int, sample_size: int) -> int:
    """Return how many neighbours a pass takes together, so that they are worth a request."""
    return max(min(_LARGEST_BLOCK // sample_size, count // _FEWEST_BLOCKS), 1)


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
    def _facts(self) -> tuple[Ints, Words]:
        counts, blocks = np.array([part.count() for part in self._parts]), np.array(self._blocks)
        if any(share and not count for share, count in zip(self._shares, counts, strict=True)):
            raise FormatError(
                "A saved mixture takes rows from an empty part. Restore the index, or save it again."
            )
        sides = np.array([isqrt(max(whole - 1, 1)) + 1 for whole in (counts // blocks).tolist()])
        keys = np.array([key_of("mix", self._seed, number) for number in range(len(counts))], _U)
        return np.stack([np.cumsum(counts) - counts, counts, blocks, sides]), keys

    @nesting
    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        parts, draws = _dealt(positions, np.array([0, *accumulate(self._shares)]))
        first, count, block, side = self._facts[0].take(parts, axis=1)
        passes, turn = np.divmod(draws, count)
        key = scramble(scramble(passes, 0) ^ self._facts[1][parts], 0)
        number, inside = np.divmod(turn, block)
        whole = np.flatnonzero(number < count // block)  # A short last block stays.
        number[whole] = _permuted(number[whole], (count // block)[whole], side[whole], key[whole])
        # Turning the whole moves the blocks' borders from pass to pass.
        rows = (number * block + inside + (key % count.astype(_U)).astype(np.int64)) % count
        return self._chain.resolve(first + rows)


def _dealt(positions: Ints, bounds: Ints) -> tuple[Ints, Ints]:
    """Return each position's part, and how many of that part come before it.

    The parts are halved again and again. Each time, the rows of the two halves take turns as evenly as their
    numbers allow, so a prefix is off its shares by under one row for each halving.
    """
    low, high = np.zeros_like(positions), np.full(len(positions), len(bounds) - 1)
    for _ in range((len(bounds) - 2).bit_length()):
        middle = (low + high + 1) // 2
        some, total = bounds[middle] - bounds[low], bounds[high] - bounds[low]
        # The product may wrap around, but the remainder is small, and so comes out right.
        before = (positions * (some / total)).astype(np.int64)
        more, rest = np.divmod(positions * some + total // 2 - before * total, total)
        first = rest + some >= total
        positions = np.where(first, before + more, positions - before - more)
        low, high = np.where(first, low, middle), np.where(first, middle, high)
    return low, positions


def _permuted(values: Ints, counts: Ints, sides: Ints, keys: Words) -> Ints:
    """Like `permute`, with a range and a key for each value."""
    result, todo = values.copy(), np.arange(len(values))
    while len(todo):
        side, key = sides[todo].astype(_U), keys[todo]
        left, right = np.divmod(result[todo].astype(_U), side)
        for turn in range(_ROUNDS):
            mixed = left + (((scramble(right ^ key, turn) >> _U(32)) * side) >> _U(32))
            left, right = right, np.minimum(mixed, mixed - side)
        result[todo] = left * side + right
        todo = todo[result[todo] >= counts[todo]]
    return result
