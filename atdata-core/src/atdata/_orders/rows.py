"""Which rows of which shards a view holds, and in what order."""

from __future__ import annotations

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from atdata._ints import Ints, grouped
from atdata._orders.permutation import key_of, permute, scramble
from atdata.errors import FormatError, RowError

ALL = sys.maxsize
_DEEPEST = 32
_NONE = np.empty(0, np.int64)
Recipe = dict[str, Any]
"""JSON, except that the row numbers of a `select` are an array."""


class Rows(ABC):
    width: int
    """How many shards it draws on. They are numbered from 0."""
    ascending: bool
    """Whether it goes through each shard from front to back."""
    depth: int = 0
    """How many views lie below it."""

    @abstractmethod
    def count(self, enough: int = ALL) -> int:
        """Return the number of rows, whatever reading that takes. Counting may stop at `enough`."""

    @abstractmethod
    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        """Return the shard and the row at each position."""

    @abstractmethod
    def recipe(self, enough: int = ALL) -> Recipe:
        """Describe the view, or at least its first `enough` rows."""

    def measurable(self) -> bool:
        """Whether `len` is on offer."""
        return True

    @abstractmethod
    def counted(self) -> bool:
        """Whether the number of rows is known already."""


class Counts(Protocol):
    """How many rows each of some shards has. Finding out may take reading, so it is asked on demand."""

    def __len__(self) -> int: ...

    def part(self, start: int, stop: int | None) -> Counts: ...

    def each(self, *, all_needed: bool) -> Iterator[int]: ...

    def listed(self) -> bool:
        """Whether the counts were given with the shards."""

    def known(self) -> bool:
        """Whether they were given, or have been found."""

    def measurable(self) -> bool:
        """Whether they can be found without reading the shards through."""


class Whole(Rows):
    """Every row of every shard."""

    ascending = True

    def __init__(self, counts: Counts) -> None:
        self._counts, self.width = counts, len(counts)
        self._bounds = np.zeros(1, np.int64)

    def count(self, enough: int = ALL) -> int:
        done, total = len(self._bounds) - 1, int(self._bounds[-1])
        if done < self.width and total < enough:
            bounds = self._bounds.tolist()
            rest = self._counts.part(done, None)
            listed = rest.listed()
            for count in rest.each(all_needed=enough == ALL):
                bounds.append(bounds[-1] + count)
                if bounds[-1] >= enough and not listed:
                    break
            self._bounds = np.array(bounds)
        return int(self._bounds[-1])

    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        if len(self._bounds) <= self.width:
            self.count(int(positions.max(initial=0)) + 1)
        if len(positions) > 1:
            first, last = np.searchsorted(self._bounds, [positions.min(), positions.max()], "right") - 1
            if first == last:
                return np.full(len(positions), first), positions - self._bounds[first]
        shards = np.searchsorted(self._bounds, positions, "right") - 1
        return shards, positions - self._bounds[shards]

    def measurable(self) -> bool:
        return self._counts.measurable()

    def counted(self) -> bool:
        return self._counts.known()

    def recipe(self, enough: int = ALL) -> Recipe:
        return {"op": "shards", "count": self.width}


class Chain(Rows):
    """One view after another."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self.parts, self.width = parts, sum(part.width for part in parts)
        self.ascending = all(part.ascending for part in parts)
        self.depth = 1 + max(part.depth for part in parts)

    def _bounds(self, enough: int) -> list[int]:
        bounds = [0]
        for part in self.parts:
            if bounds[-1] < enough:
                bounds.append(bounds[-1] + part.count(ALL if enough == ALL else enough - bounds[-1]))
        return bounds

    def count(self, enough: int = ALL) -> int:
        return self._bounds(enough)[-1]

    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        bounds = self._bounds(int(positions.max(initial=0)) + 1)
        firsts = [0, *accumulate(part.width for part in self.parts)]
        numbers = np.searchsorted(bounds, positions, "right") - 1
        shards, rows = np.empty_like(positions), np.empty_like(positions)
        for number, here in grouped(numbers).items():
            found, rows[here] = self.parts[number].resolve(positions[here] - bounds[number])
            shards[here] = found + firsts[number]
        return shards, rows

    def measurable(self) -> bool:
        return all(part.measurable() for part in self.parts)

    def counted(self) -> bool:
        return all(part.counted() for part in self.parts)

    def recipe(self, enough: int = ALL) -> Recipe:
        return {"op": "concatenate", "of": [part.recipe() for part in self.parts]}


class Pick(Rows):
    """Some rows of another view. `_choose` runs on first use, since it may have to count those."""

    def __init__(self, parent: Rows, op: str, **arguments: Any) -> None:
        self._parent, self._op, self._arguments, self.width = parent, op, arguments, parent.width
        self._chosen: range | Ints | None = None
        self.depth = parent.depth + 1
        if op == "select":
            rows = arguments["rows"]
            forward = bool((rows[1:] >= rows[:-1]).all()) and rows.min(initial=0) >= 0
        else:
            forward = op != "shuffle" and (arguments.get("step") or 1) > 0
        self.ascending = parent.ascending and forward

    def _choice(self) -> range | Ints:
        if self._chosen is None:
            self._chosen = _CHOOSERS[self._op](self._parent, **self._arguments)
        return self._chosen

    def count(self, enough: int = ALL) -> int:
        return len(self._choice())

    def counted(self) -> bool:
        return self._chosen is not None or self._parent.counted()

    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        chosen = self._choice()
        if self._op == "shuffle":
            picked = permute(positions, len(chosen), key_of("shuffle", self._arguments["seed"], 0))
        elif isinstance(chosen, range):
            picked = chosen.start + positions * (chosen.step if len(chosen) > 1 else 1)
        else:
            picked = chosen[positions]
        return self._parent.resolve(picked)

    def recipe(self, enough: int = ALL) -> Recipe:
        needed = _needed(**self._arguments) if self._op == "slice" else ALL
        return {"op": self._op, **self._arguments, "of": self._parent.recipe(needed)}


class Kept(Rows):
    """The rows that a filter lets through, found when first needed and no further than needed."""

    def __init__(self, parent: Rows, find: Callable[[int, int], Ints]) -> None:
        """`find(start, wanted)` returns the kept positions from `start` on: `wanted` of them, or all."""
        self._parent, self.width, self.ascending = parent, parent.width, parent.ascending
        self._find: Callable[[int, int], Ints] | None = find
        self._kept = _NONE
        self.depth = parent.depth + 1

    def count(self, enough: int = ALL) -> int:
        if self._find is not None and len(self._kept) < enough:
            wanted = enough - len(self._kept)
            more = self._find(int(self._kept[-1]) + 1 if len(self._kept) else 0, wanted)
            self._kept = np.concatenate([self._kept, more])
            self._find = self._find if len(more) >= wanted else None
        return len(self._kept)

    def counted(self) -> bool:
        return self._find is None

    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        self.count(int(positions.max(initial=0)) + 1)
        return self._parent.resolve(self._kept[positions])

    def recipe(self, enough: int = ALL) -> Recipe:
        self.count(enough)
        return {"op": "select", "rows": self._kept[:enough], "of": self._parent.recipe()}


def shallow(rows: Rows, counts: Counts) -> Rows:
    """Turn views that a loop has piled up into row numbers, before they outgrow Python's stack."""
    if rows.depth < _DEEPEST:
        return rows
    numbers, places = rows.resolve(np.arange(count)) if (count := rows.count()) else (_NONE, _NONE)
    firsts = np.cumsum([0, *counts.each(all_needed=True)])
    return Pick(Whole(counts), "select", rows=firsts[numbers] + places)


def _needed(start: int | None, stop: int | None, step: int | None) -> int:
    """Return how many of the first rows a slice depends on."""
    return min(stop, ALL) if stop is not None and min(start or 0, stop, step or 1) >= 0 else ALL


def _slice(parent: Rows, start: int | None, stop: int | None, step: int | None) -> range:
    return range(parent.count(_needed(start, stop, step)))[start:stop:step]


def _share(parent: Rows, start: str | None, stop: str | None) -> range:
    """Each end is a row number, or a percentage, which is rounded to the nearest row."""
    count = parent.count()

    def row(end: str | None) -> int | None:
        if end is None or not end.endswith("%"):
            return None if end is None else int(end)
        percent = Fraction(end[:-1])
        return round((percent if percent >= 0 else 100 + percent) * count / 100)

    return range(count)[row(start) : row(stop)]


def _shard(parent: Rows, num_shards: int, index: int) -> range:
    size, longer = divmod(parent.count(), num_shards)
    start = index * size + min(index, longer)
    return range(start, start + size + (index < longer))


def _select(parent: Rows, rows: Ints) -> Ints:
    if not len(rows):
        return rows
    lowest, highest = int(rows.min()), int(rows.max())
    count = parent.count(ALL if lowest < 0 else highest + 1)
    if lowest < -count or highest >= count:
        wrong = highest if highest >= count else lowest
        raise RowError(f"Row {wrong:,} is outside the dataset, which has {count:,} samples.")
    return np.where(rows < 0, rows + count, rows) if lowest < 0 else rows


def _interleave(parent: Chain, weights: list[float], seed: int | None) -> Ints:
    """Each part's samples fall due at its weight's rate, at a random moment of their turn if seeded."""
    times = []
    for number, (part, weight) in enumerate(zip(parent.parts, weights, strict=True)):
        turns = np.arange(part.count())
        words = scramble(turns, key_of("interleave", seed or 0, number))
        times.append((turns + (0.5 if seed is None else (words >> np.uint64(11)) / 2.0**53)) / weight)
    return np.argsort(np.concatenate(times), kind="stable")


_CHOOSERS: dict[str, Callable[..., range | Ints]] = {
    "slice": _slice,
    "share": _share,
    "shard": _shard,
    "select": _select,
    "shuffle": lambda parent, seed: range(parent.count()),
    "interleave": _interleave,
}


def from_recipe(
    recipe: Recipe, counts: Counts, *, more: Mapping[str, Callable[..., Rows]] | None = None
) -> Rows:
    """The inverse of `Rows.recipe`. The view takes its shards from the start of `counts`.

    `more` makes other operations, of the rebuilt `of` (a view, or a list of them) and the other arguments.
    """
    arguments = dict(recipe)
    op, below = arguments.pop("op"), arguments.pop("of", None)
    if op == "shards":
        return Whole(counts.part(0, arguments["count"]))
    makers: dict[str, Callable[..., Rows]] = {"concatenate": Chain, **(more or {})}
    if op in makers and isinstance(below, list):
        parts: list[Rows] = []
        for part in below:
            parts.append(from_recipe(part, counts, more=more))
            counts = counts.part(parts[-1].width, None)
        return makers[op](parts, **arguments)
    if op in makers:
        return makers[op](from_recipe(below, counts, more=more), **arguments)
    if op not in _CHOOSERS:
        raise FormatError(f"A saved view uses {op!r}, which this release doesn't know. Upgrade atdata.")
    inspect.signature(_CHOOSERS[op]).bind(below, **arguments)
    return Pick(from_recipe(below, counts, more=more), op, **arguments)
