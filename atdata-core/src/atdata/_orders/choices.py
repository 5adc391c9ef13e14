"""Which positions of another view a view takes. Only a `select` needs a table for that."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from atdata._ints import Ints
from atdata._orders.permutation import key_of, permute, scramble

_CANDIDATES = 1 << 18
"""Turns that are sorted at once."""


class Computed(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, positions: Ints, /) -> Ints: ...


Choice = range | Ints | Computed


def chosen(choice: Choice, positions: Ints) -> Ints:
    if isinstance(choice, range):
        return choice.start + positions * (choice.step if len(choice) > 1 else 1)
    return choice[positions]


@dataclass(frozen=True)
class Shuffled:
    count: int
    seed: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, positions: Ints) -> Ints:
        return permute(positions, self.count, key_of("shuffle", self.seed, 0))


@dataclass(frozen=True, eq=False)
class Without:
    """All of `count` positions but some, which ascend."""

    count: int
    dropped: Ints

    def __post_init__(self) -> None:
        if (np.diff(self.dropped, prepend=-1, append=self.count) <= 0).any():
            raise ValueError("it drops rows that are not there")

    def __len__(self) -> int:
        return self.count - len(self.dropped)

    @cached_property
    def _kept_before(self) -> Ints:
        return self.dropped - np.arange(len(self.dropped))

    def __getitem__(self, positions: Ints) -> Ints:
        return positions + self._kept_before.searchsorted(positions, "right")


@dataclass(frozen=True)
class Interleaved:
    """Each part's samples fall due at its weight's rate, at a random moment of their turn if seeded.

    The order is that of those times, and of the parts where they are equal. At any time, each part is within
    one turn of its rate. So what stands at a position is among a few turns, and only those are sorted.
    """

    counts: tuple[int, ...]
    weights: tuple[float, ...]
    seed: int | None

    def __post_init__(self) -> None:
        if len(self.counts) != len(self.weights) or not all(1e-100 < w < 1e100 for w in self.weights):
            raise ValueError("its weights don't suit its parts")

    def __len__(self) -> int:
        return sum(self.counts)

    def __getitem__(self, positions: Ints) -> Ints:
        wanted, back = np.unique(positions, return_inverse=True)
        step = max(_CANDIDATES // (6 * len(self.counts)), 1)
        found = [self._ascending(wanted[at : at + step]) for at in range(0, len(wanted), step)]
        return np.concatenate(found)[back] if found else positions

    @cached_property
    def _pace(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The positions and the times at which a part runs out. Between them, one is linear in the other."""
        counts, weights = np.array(self.counts), np.array(self.weights)
        times = np.concatenate([[0], np.sort(counts / weights)])
        return np.array([np.minimum(time * weights, counts).sum() for time in times]), times

    @cached_property
    def _keys(self) -> NDArray[np.uint64]:
        return np.array([key_of("interleave", self.seed or 0, n) for n in range(len(self.counts))], np.uint64)

    def _turns_at(self, positions: Ints, more: int) -> Ints:
        turns = np.interp(positions, *self._pace)[:, None] * np.array(self.weights)
        return np.clip(np.minimum(turns, self.counts).astype(np.int64) + more, 0, self.counts)

    def _ascending(self, positions: Ints) -> Ints:
        width = len(self.counts)
        begins = np.diff(positions, prepend=-(1 << 62)) > 4 * width
        firsts, lasts = positions[begins], positions[np.roll(begins, -1)]
        # For each run of near positions and each part, the turns from `low` to `high` are candidates.
        low, high = self._turns_at(firsts - width - 1, -1), self._turns_at(lasts + width + 2, 2)
        sizes = (high - low).ravel()
        starts = np.cumsum(sizes) - sizes
        runs, parts = np.divmod(np.repeat(np.arange(len(sizes)), sizes), width)
        turns = np.arange(len(parts)) + np.repeat(low.ravel() - starts, sizes)
        moments: NDArray[np.float64] | float = 0.5
        if self.seed is not None:
            moments = (scramble(turns, self._keys[parts]) >> np.uint64(11)) / 2.0**53  # type: ignore[arg-type]
        order = np.lexsort(((turns + moments) / np.array(self.weights)[parts], runs))
        found = order[positions + (starts[::width] - low.sum(axis=1))[np.cumsum(begins) - 1]]
        return (np.cumsum(self.counts) - self.counts)[parts[found]] + turns[found]
