"""Asking many shards at once, as for their numbers of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from atdata._shards.part import Part
from atdata._storage.readahead import each

P = TypeVar("P", bound=Part)


def over(function: Callable[[P], Any], shards: Sequence[P], ahead: int = 16) -> Iterator[Any]:
    """Ask each shard, several at once if that may take requests."""
    waits = len(shards) > 1 and any(not (s.local or s.entry or s.opened) for s in shards)
    return each(function, shards, ahead) if waits and ahead > 1 else map(function, shards)


@dataclass(frozen=True)
class ShardCounts:
    """All that a view's rows know of their shards."""

    shards: Sequence[Part]

    def __len__(self) -> int:
        return len(self.shards)

    def part(self, start: int, stop: int | None) -> ShardCounts:
        return ShardCounts(self.shards[start:stop])

    def each(self, *, all_needed: bool) -> Iterator[int]:
        return over(lambda shard: shard.count(), self.shards, 8 if all_needed else 1)

    def first_guess(self) -> tuple[int, int, str] | None:
        return next(((number, *shard.guess) for number, shard in enumerate(self.shards) if shard.guess), None)

    def listed(self) -> bool:
        return all(shard.entry for shard in self.shards)

    def known(self) -> bool:
        return all(shard.entry or shard.opened for shard in self.shards)

    def measurable(self) -> bool:
        return all(over(lambda shard: shard.measurable, self.shards))
