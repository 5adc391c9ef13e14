"""Which source each row of a mixture comes from, and how many rows of that source came before it.

No row depends on the mixture's length or on a later change. Saved views and checkpoints rely on these exact
numbers: nothing here may ever change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import gcd, lcm

import numpy as np
from numpy.typing import NDArray

from atdata.kit.orders import key_of, permute_each, scramble, side_of
from atdata.kit.shards import Ints, grouped, ranges

UNIT = 1 << 48
"""What the weights of a stretch add up to, at most. A finer weight is rounded."""
_ALMOST_ONE = 1 - 2.0**-20
Floats = NDArray[np.float64]


def whole_weights(ratios: Sequence[tuple[int, int]]) -> list[int]:
    """Return the smallest whole numbers in the same proportions as these fractions."""
    scale = lcm(*{below for _, below in ratios})
    weights = [above * (scale // below) for above, below in ratios]
    common, total = gcd(*weights), sum(weights)
    if total <= UNIT * common:
        return [weight // common for weight in weights]
    return [weight and max(weight * UNIT // total, 1) for weight in weights]


def dealt(
    positions: Ints, bounds: Ints, phases: Floats | None = None, ranks: Ints | int = 0
) -> tuple[Ints, Ints]:
    """Return each position's part, and how many of that part come before it.

    The parts are halved again and again. Each time, the rows of the two halves take turns as evenly as their
    weights allow, so a prefix is off its shares by under one row for each halving. `phases` says, for each
    rank and halving, at which fraction a half's share is rounded up.
    """
    low, high = np.zeros_like(positions), np.full(len(positions), len(bounds) - 1)
    for _ in range((len(bounds) - 2).bit_length()):
        middle, base = (low + high + 1) >> 1, bounds[low]
        some, total = bounds[middle] - base, bounds[high] - base
        phase = 0.5 if phases is None else phases.take(ranks * len(bounds) + middle)
        before, rest = _scaled(positions, some, total, phase)
        first = rest + some >= total
        positions = np.where(first, before, positions - before)
        low, high = np.where(first, low, middle), np.where(first, middle, high)
    return low, positions


def _scaled(counts: Ints, some: Ints, total: Ints, phase: Floats | float) -> tuple[Ints, Ints]:
    """Return the quotient and the remainder of `counts * some + phase * total` by `total`."""
    # The product may wrap around, but the remainder is small, and so comes out right.
    guess = (counts * (some / total)).astype(np.int64)
    more, rest = np.divmod(counts * some + (phase * total).astype(np.int64) - guess * total, total)
    return guess + more, rest


@lru_cache(maxsize=8)
def _halvings(count: int) -> list[tuple[Ints, Ints, Ints]]:
    """Return the start, middle and end of each halving of `dealt`, level by level."""
    levels, low, high = [], np.array([0]), np.array([count])
    while (wide := high - low > 1).any():
        low, high = low[wide], high[wide]
        levels.append((low, middle := (low + high + 1) >> 1, high))
        low, high = np.concatenate([low, middle]), np.concatenate([middle, high])
    return levels


@dataclass(frozen=True)
class _Stretch:
    """Rows with one set of weights. Its tables have a line for each rank."""

    start: int
    sources: Ints
    """Those with a weight."""
    bounds: Ints
    """The running sum of their weights."""
    before: Ints
    """The rows of each that earlier stretches took."""
    phases: Floats
    key: int | None
    """Set if three or more weights are all equal. Each round is then shuffled, so that neighbours vary."""

    def draws(self, turns: Ints, ranks: Ints | int) -> tuple[Ints, Ints]:
        """Return the place in `sources` of each turn of a rank, and how often that rank had it before."""
        if self.key is None:
            return dealt(turns, self.bounds, self.phases, ranks)
        rounds, slots = np.divmod(turns, count := len(self.sources))
        keys = scramble(scramble(rounds, self.key) + np.asarray(ranks, np.uint64), 0)
        counts, sides = np.full(len(turns), count), np.full(len(turns), side_of(count))
        return permute_each(slots, counts, sides, keys), rounds

    def counts(self, turns: Ints) -> Ints:
        """Return how many rows of each source each rank's first `turns` hold."""
        count = len(self.sources)
        if self.key is not None:
            rounds, rest = np.divmod(turns, count)
            ranks, counts = np.repeat(np.arange(len(turns)), rest), np.repeat(rounds[:, None], count, 1)
            counts[ranks, self.draws(ranges(rounds * count, rest), ranks)[0]] += 1
            return counts
        below, bounds = np.zeros((len(turns), count + 1), np.int64), self.bounds
        below[:, count] = turns
        for low, middle, high in _halvings(count):
            some, total = bounds[middle] - bounds[low], bounds[high] - bounds[low]
            first = _scaled(below[:, high] - below[:, low], some, total, self.phases[:, middle])[0]
            below[:, middle] = below[:, low] + first
        return np.diff(below)


class Course:
    """Row p belongs to virtual rank p % `ranks`, and each of those follows the weights on its own.

    Rank r takes the draws r, r + `ranks` and so on of each source. What rounding owes a source at a change
    is made up for after it, so the errors of many changes don't add up.
    """

    def __init__(self, starts: Sequence[int], weights: Ints, turn: Ints, seed: int, ranks: int) -> None:
        """`weights` has a line for each stretch. `turn` is the order in which the sources are dealt."""
        self._starts, self._ranks = np.array(starts), ranks
        self._stretches = list(self._planned(weights, turn, seed))
        self._width = len(turn)

    def _planned(self, weights: Ints, turn: Ints, seed: int) -> Iterator[_Stretch]:
        taken, owed = np.zeros((self._ranks, len(turn)), np.int64), np.zeros((self._ranks, len(turn)))
        for number, start in enumerate(self._starts.tolist()):
            sources = turn[weights[number][turn] > 0]
            own = weights[number][sources]
            own = own * max(UNIT // int(own.sum()), 1)
            bounds = np.concatenate([[0], np.cumsum(own)])
            key = key_of("rounds", seed, start) if len(own) > 2 and own.min() == own.max() else None
            phases = _phases(bounds, owed[:, sources])
            yield (stretch := _Stretch(start, sources, bounds, taken[:, sources], phases, key))
            if number + 1 < len(self._starts):
                turns = self._turns(start, int(self._starts[number + 1]))
                taken[:, sources] += (counts := stretch.counts(turns))
                owed[:, sources] += (turns[:, None] * own - counts * bounds[-1]) / bounds[-1]

    def _turns(self, start: int, stop: int) -> Ints:
        """Return how many of some rows each rank has."""
        ranks = np.arange(self._ranks)
        return (start - ranks) // -self._ranks - (stop - ranks) // -self._ranks

    def draws(self, positions: Ints) -> tuple[Ints, Ints]:
        """Return each position's source, and the number of its draw from that source."""
        sources, draws = np.empty_like(positions), np.empty_like(positions)
        for number, here in grouped(np.searchsorted(self._starts, positions, "right") - 1).items():
            stretch, own = self._stretches[number], positions[here]
            ranks = own % self._ranks if self._ranks > 1 else 0
            places, counts = stretch.draws((own - stretch.start) // self._ranks, ranks)
            sources[here] = stretch.sources[places]
            draws[here] = (stretch.before[ranks, places] + counts) * self._ranks + ranks
        return sources, draws

    def totals(self, position: int) -> Ints:
        """Return how many of the rows before a position each source has."""
        totals = np.zeros(self._width, np.int64)
        begun = [stretch for stretch in self._stretches if stretch.start < position]
        for stretch, stop in zip(begun, [*(later.start for later in begun[1:]), position], strict=False):
            totals[stretch.sources] += stretch.counts(self._turns(stretch.start, stop)).sum(0)
        return totals


def _phases(bounds: Ints, owed: Floats) -> Floats:
    """The first rank rounds to the nearest row. The others differ, or a rare source would come in bursts."""
    ranks, places = np.arange(len(owed))[:, None], np.arange(len(bounds))
    phases = np.where(ranks > 0, (scramble((ranks << 32) + places, 0) >> np.uint64(44)) / 2.0**20, 0.5)
    sums = np.concatenate([np.zeros((len(owed), 1)), np.cumsum(owed, axis=1)], axis=1)
    for low, middle, high in _halvings(len(bounds) - 1):
        ratio = (bounds[middle] - bounds[low]) / (bounds[high] - bounds[low])
        phases[:, middle] += sums[:, middle] - sums[:, low] - ratio * (sums[:, high] - sums[:, low])
    return phases.clip(0, _ALMOST_ONE)
