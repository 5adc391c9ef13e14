"""Which rows of which shards a view holds, and in what order."""

from __future__ import annotations

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any, ClassVar, Protocol

import numpy as np

from atdata._ints import Ints, grouped
from atdata._orders import program
from atdata._orders.choices import Choice, Interleaved, Shuffled, Without, chosen
from atdata.errors import FormatError, RowError, ShardError

ALL = sys.maxsize
Recipe = dict[str, Any]
"""JSON, except that the row numbers of a `select` are an array."""


class Rows(ABC):
    width: int
    """How many shards it draws on. They are numbered from 0."""
    ascending: bool
    """Whether it goes through each shard from front to back."""
    depth: int = 0
    """How many views lie below it."""
    chains: int = 0
    """How deeply chains nest in it, folded ones too. Each level can multiply the mentions of a shard."""
    below: Sequence[Rows] = ()
    """The views that it takes its rows from."""
    repeats = False
    """Whether it draws rows again and again."""
    operation: ClassVar[str | None] = None
    """A plugin's name for it in a recipe. The hook `atdata_operations` returns the classes that have one."""

    @classmethod
    def restored(cls, parts: Sequence[Rows], **arguments: Any) -> Rows:
        """Make it again from its recipe. Raise `ValueError` or `TypeError` if that is damaged."""
        raise TypeError(f"{cls.__name__} names an operation, but doesn't define `restored`")

    @classmethod
    def as_released(cls, parts: Sequence[Rows], **arguments: Any) -> Rows:
        """Like `restored`, but return what the same call made in release 1.1, for its checkpoints."""
        return cls.restored(parts, **arguments)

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

    def check(self, enough: int = ALL) -> None:  # noqa: B027
        """Raise if damage of unknown extent makes the number of any of the first `enough` rows a guess.

        A pass over all rows can do without true numbers. Whatever chooses rows by number can't.
        """

    def tolerant(self) -> Rows:
        """Return the view for `on_error="warn"`, in which a lazy filter leaves out what is damaged."""
        return self

    def left_out(self) -> int:
        """Return how many samples `tolerant` has left out so far."""
        return 0


class Counts(Protocol):
    """How many rows each of some shards has. Finding out may take reading, so it is asked on demand."""

    def __len__(self) -> int: ...

    def part(self, start: int, stop: int | None) -> Counts: ...

    def each(self, *, all_needed: bool) -> Iterator[int]: ...

    def first_guess(self) -> tuple[int, int, str] | None:
        """Of shards that are counted: the first shard and row that stand for an unknown number, and why."""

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
        self._guess: tuple[int, str] | None = None

    def count(self, enough: int = ALL) -> int:
        known = self._bounds
        done = len(known) - 1
        if done < self.width and known[-1] < enough:
            bounds = known.tolist()
            rest = self._counts.part(done, None)
            listed = rest.listed()
            for count in rest.each(all_needed=enough == ALL):
                bounds.append(bounds[-1] + count)
                if bounds[-1] >= enough and not listed:
                    break
            if self._guess is None and (guess := self._counts.part(done, len(bounds) - 1).first_guess()):
                self._guess = bounds[done + guess[0]] + guess[1], guess[2]
            known = np.array(bounds)
            self._bounds = max(self._bounds, known, key=len)  # Another thread may have got further.
        return int(known[-1])

    def check(self, enough: int = ALL) -> None:
        self.count(enough)
        if self._guess and enough > self._guess[0] + 1:
            raise ShardError(
                f"{self._guess[1]} How many samples that hides is unknown, so no row after row "
                f"{self._guess[0]:,} has a number. Leave that shard out, or iterate over the whole dataset "
                "with on_error='warn'."
            )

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
        self.parts = self.below = parts
        self.width = sum(part.width for part in parts)
        self.ascending = all(part.ascending for part in parts)
        self.depth = 1 + max(part.depth for part in parts)
        self.chains = 1 + max(part.chains for part in parts)

    def _bounds(self, enough: int) -> list[int]:
        bounds = [0]
        for part in self.parts:
            if bounds[-1] < enough:
                bounds.append(bounds[-1] + part.count(ALL if enough == ALL else enough - bounds[-1]))
        return bounds

    def count(self, enough: int = ALL) -> int:
        return self._bounds(enough)[-1]

    def check(self, enough: int = ALL) -> None:
        for part, start in zip(self.parts, self._bounds(enough)[:-1], strict=False):
            part.check(ALL if enough == ALL else enough - start)

    def tolerant(self) -> Rows:
        parts = [part.tolerant() for part in self.parts]
        return self if parts == list(self.parts) else Chain(parts)

    def left_out(self) -> int:
        return sum(part.left_out() for part in self.parts)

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
    """Some rows of another view. They are chosen on first use, since that may have to count those."""

    def __init__(self, parent: Rows, op: str, **arguments: Any) -> None:
        self.parent, self.op, self.arguments, self.width = parent, op, arguments, parent.width
        self._chosen: Choice | None = None
        self.below = [parent]
        self.depth, self.chains = parent.depth + (op != "folded"), parent.chains
        if op == "select":
            rows = arguments["rows"]
            forward = bool((rows[1:] >= rows[:-1]).all()) and rows.min(initial=0) >= 0
        else:
            forward = op != "shuffle" and (arguments.get("step") or 1) > 0 and arguments.get("forward", True)
        self.ascending = parent.ascending and forward

    def choice(self) -> Choice:
        if self._chosen is None:
            self._chosen = _CHOOSERS[self.op](self.parent, **self.arguments)
        return self._chosen

    def count(self, enough: int = ALL) -> int:
        return len(self.choice())

    def counted(self) -> bool:
        return self._chosen is not None or self.parent.counted()

    def check(self, enough: int = ALL) -> None:
        self.choice()
        if self.op == "slice" and _is_tail(**self.arguments):
            self.parent.check(min((self.arguments["start"] or 0) + enough, ALL))

    def tolerant(self) -> Rows:
        parent = self.parent if self._chosen is not None else self.parent.tolerant()
        return self if parent is self.parent else Pick(parent, self.op, **self.arguments)

    def left_out(self) -> int:
        return self.parent.left_out()

    def resolve(self, positions: Ints) -> tuple[Ints, Ints]:
        return self.parent.resolve(chosen(self.choice(), positions))

    def recipe(self, enough: int = ALL) -> Recipe:
        needed = _needed(**self.arguments) if self.op == "slice" else ALL
        return {"op": self.op, **self.arguments, "of": self.parent.recipe(needed)}


def _sure_count(rows: Rows, enough: int = ALL) -> int:
    count = rows.count(enough)
    rows.check(enough)
    return count


def _is_tail(start: int | None, stop: int | None, step: int | None) -> bool:
    """Whether a slice takes all from some row on, so that later rows need no true numbers."""
    return (start or 0) >= 0 and stop is None and (step or 1) == 1


def _needed(start: int | None, stop: int | None, step: int | None) -> int:
    """Return how many of the first rows a slice depends on."""
    return min(stop, ALL) if stop is not None and min(start or 0, stop, step or 1) >= 0 else ALL


def _slice(parent: Rows, start: int | None, stop: int | None, step: int | None) -> range:
    if _is_tail(start, stop, step):
        parent.check(min((start or 0) + 1, ALL))
        return range(parent.count())[start:]
    return range(_sure_count(parent, _needed(start, stop, step)))[start:stop:step]


def _share(parent: Rows, start: str | None, stop: str | None) -> range:
    """Each end is a row number, or a percentage, which is rounded to the nearest row."""
    count = _sure_count(parent)

    def row(end: str | None) -> int | None:
        if end is None or not end.endswith("%"):
            return None if end is None else int(end)
        percent = Fraction(end[:-1])
        return round((percent if percent >= 0 else 100 + percent) * count / 100)

    return range(count)[row(start) : row(stop)]


def _shard(parent: Rows, num_shards: int, index: int) -> range:
    size, longer = divmod(_sure_count(parent), num_shards)
    start = index * size + min(index, longer)
    return range(start, start + size + (index < longer))


def _select(parent: Rows, rows: Ints) -> Ints:
    if not len(rows):
        return rows
    lowest, highest = int(rows.min()), int(rows.max())
    count = _sure_count(parent, ALL if lowest < 0 else highest + 1)
    if lowest < -count or highest >= count:
        wrong = highest if highest >= count else lowest
        lost = f", once a filter has skipped {parent.left_out():,} damaged ones" if parent.left_out() else ""
        raise RowError(f"Row {wrong:,} is outside the dataset, which has {count:,} samples{lost}.")
    return np.where(rows < 0, rows + count, rows) if lowest < 0 else rows


def _drop(parent: Rows, rows: Ints) -> Without:
    try:
        return Without(_sure_count(parent), rows)
    except ValueError as error:
        raise FormatError(f"A saved view is damaged: {error}. Restore the index, or save it again.") from None


def _interleave(parent: Chain, weights: list[float], seed: int | None) -> Interleaved:
    return Interleaved(tuple(map(_sure_count, parent.parts)), tuple(weights), seed)


def _folded(parent: Chain, steps: list[list[Any]], rows: Ints, forward: bool) -> program.Program:
    counts = [part.count() for part in parent.parts]
    try:
        return program.Program(counts, program.parsed(steps, rows))
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise FormatError(f"A saved view is damaged: {error}. Restore the index, or save it again.") from None


_CHOOSERS: dict[str, Callable[..., Choice]] = {
    "slice": _slice,
    "share": _share,
    "shard": _shard,
    "select": _select,
    "shuffle": lambda parent, seed: Shuffled(_sure_count(parent), seed),
    "drop": _drop,
    "interleave": _interleave,
    "folded": _folded,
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
        if arguments["count"] > len(counts):
            raise ValueError("it takes more shards than there are")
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
        raise FormatError(
            f"A saved view uses {op!r}, which nothing installed provides. Upgrade atdata, or install the "
            "plugin that saved it."
        )
    inspect.signature(_CHOOSERS[op]).bind(below, **arguments)
    return Pick(from_recipe(below, counts, more=more), op, **arguments)
