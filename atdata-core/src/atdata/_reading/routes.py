"""The orders that shuffle within each source, or on behalf of virtual ranks.

Such an order is one sequence for all ranks, so what a run has taken is a prefix of it. Checkpoints rely on
these exact numbers: nothing here may ever change.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from atdata._ints import Ints, grouped
from atdata._orders.checkpoint import malformed
from atdata._orders.permutation import permute
from atdata._orders.rows import ALL, Chain, Pick, Recipe, Rows, Whole
from atdata._orders.windows import Windows
from atdata._reading.groups import by_groups
from atdata._reading.mixtures import Mixture
from atdata._reading.options import Shuffle
from atdata._reading.plan import Plan
from atdata._reading.steps import pass_key
from atdata._reading.weights import seed_of_part, weighted_interleave
from atdata._samples.markers import KEY
from atdata._shards.part import Part

_WINDOWS_IN_A_PASS, _BLOCKS_AT_ONCE = 16, 32
_LARGE_BLOCK = 1 << 20
"""Bytes that are worth the neighbours that come with them, where rows are compressed or packed."""


@dataclass(eq=False)
class Route(Rows):
    """The rows of one pass, in its order. Each is a row of `base`."""

    base: Rows
    length: int
    places: Callable[[Ints], Ints]
    same: Ints
    """For each shard, the first that stands for the same samples. Sources often share their shards."""
    ascending = False

    def __post_init__(self) -> None:
        self.width = self.base.width

    def count(self, enough: int = ALL) -> int:
        return self.length

    def counted(self) -> bool:
        return True

    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        shards, rows = self.base.resolve(self.places(positions))
        return self.same[shards], rows

    def recipe(self, enough: int = ALL) -> Recipe:
        return Pick(self.base, "select", rows=self.places(np.arange(self.length))).recipe()


def route_of(plan: Plan, shuffle: Shuffle | None, epoch: int, ranks: int) -> Route:
    """Return the order of a mixture, a weighted interleave, or a windowed shuffle for virtual `ranks`."""
    key = shuffle and (shuffle.seed, shuffle.window), epoch, ranks
    if (known := plan.memo.get("route")) is None or known[0] != key:
        base, places = _planned(plan, shuffle, epoch, ranks)
        first: dict[tuple[int, int], int] = {}
        pairs = zip(map(id, plan.shards), map(id, plan.branch_of_each_shard()), strict=True)
        same = np.array([first.setdefault(pair, number) for number, pair in enumerate(pairs)], np.int64)
        known = plan.memo["route"] = key, Route(base, plan.rows.count(), places, same)
    return known[1]


def _planned(
    plan: Plan, shuffle: Shuffle | None, epoch: int, ranks: int
) -> tuple[Rows, Callable[[Ints], Ints]]:
    rows, count = plan.rows, plan.rows.count()
    if isinstance(rows, Mixture):
        return rows.chain, rows.order(plan, shuffle, epoch, ranks)
    assert shuffle is not None
    if chain := weighted_interleave(rows):
        assert isinstance(rows, Pick)
        orders: list[Callable[[Ints], Ints]] = []
        for number, (part, shards) in enumerate(zip(chain.parts, shards_of(plan, chain), strict=True)):
            key = pass_key(seed_of_part(shuffle.seed, number), epoch)
            if shuffle.window and part.count():
                orders.append(windows_of_source(shards, part, shuffle.window // len(chain.parts), 1, key).at)
            else:
                orders.append(partial(permute, count=part.count(), key=key))
        return chain, partial(_within_parts, rows, chain, orders)
    if shuffle.window is None:  # Only a checkpoint can ask for this.
        raise malformed("its virtual ranks don't suit its order")
    size, window = plan.sample_size, max(2 * shuffle.window // ranks, 2 * _LARGE_BLOCK * plan.compressed, 1)
    windows = Windows(count, size, min(window, shuffle.window), ranks, pass_key(shuffle.seed, epoch), True)
    if count * size > windows.window * ranks:  # A global batch mixes all ranks, so each needs few blocks.
        block = min(windows.window // max(2 * _BLOCKS_AT_ONCE // ranks, 2), 4 * _LARGE_BLOCK)
        windows = replace(windows, given_block=max(block // size, 1))
    return rows, by_groups(plan.shards, rows, windows).at


def shards_of(plan: Plan, chain: Chain) -> list[Sequence[Part]]:
    """Return those of each part of a chain that has all the plan's."""
    return [plan.shards[a:b] for a, b in pairwise([0, *accumulate(part.width for part in chain.parts)])]


def _within_parts(view: Pick, chain: Chain, orders: list[Callable[[Ints], Ints]], positions: Ints) -> Ints:
    places = np.array(view.choice()[positions])
    firsts = np.cumsum([0, *(part.count() for part in chain.parts)])
    for number, here in grouped(np.searchsorted(firsts, places, "right") - 1).items():
        places[here] = firsts[number] + orders[number](places[here] - firsts[number])
    return places


def windows_of_source(shards: Sequence[Part], rows: Rows, window: int, ranks: int, key: int) -> Windows:
    """A pass has many windows, since one that a run only begins takes a request for every few samples."""
    while isinstance(rows, Whole) and len(shards) == 1 and (origin := shards[0].origin(KEY)) and origin.child:
        shards, rows = origin.child.shards, origin.child.rows  # A tag or an edit has its child's rows.
    size = max(sum(shard.data_size() for shard in shards) // sum(shard.count() for shard in shards), 1)
    blocks = max(_BLOCKS_AT_ONCE // ranks, 2)
    block = min(window, rows.count() * size // _WINDOWS_IN_A_PASS) // ranks // blocks
    if any(shard.in_blocks or shard.children for shard in shards):
        block = max(block, min(_LARGE_BLOCK, rows.count() * size // ranks // blocks))
    block = max(block // size, 1)
    windows = Windows(rows.count(), size, block * size * blocks, ranks, key, True, given_block=block)
    return by_groups(shards, rows, windows)
