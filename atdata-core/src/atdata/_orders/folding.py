"""Folding the views that a loop has piled up, before they outgrow Python's stack or double without end.

Indexes store the result, and checkpoints its hash: when it folds, and into which steps, may never change.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import xxhash

from atdata._orders import program
from atdata._orders.choices import Choice, Shuffled, chosen
from atdata._orders.filtered import Filtered
from atdata._orders.program import Program, Step
from atdata._orders.rows import Chain, Pick, Rows, Whole

DEEPEST = 32


def folded(rows: Rows, shards: Sequence[Hashable]) -> tuple[Rows, list[int]]:
    """Return the same view with none below it, and the numbers of the shards that it still needs.

    Equal items of `shards` stand for the same samples, and are needed once.
    """
    rows.count()
    rows.check()
    folder = _Folder(shards)
    top = folder.view(rows, 0)
    used = {top}
    for number in range(top, -1, -1):
        used.update(folder.steps[number][1] if number in used else ())
    order = [*folder.parts, *sorted(used - folder.parts.keys())]
    places = {number: place for place, number in enumerate(order)}
    steps = [
        (choice, tuple(places[number] for number in below))
        for choice, below in (
            *(folder.steps[number] for number in order[len(folder.parts) :]),
            (None, (top,)),
        )
    ]
    kept = [n for part, first in folder.parts.values() for n in range(first, first + part.width)]
    plain, table = program.stored(steps)
    chain = Chain([part for part, _ in folder.parts.values()])
    forward = rows.ascending and len(kept) == len(shards)
    view = Pick(chain, "folded", steps=plain, rows=table, forward=forward)
    view.chains = rows.chains  # Or a loop that is folded every few rounds would never show as one.
    return view, kept


class _Folder:
    """Gives each view a number, and equal views the same."""

    def __init__(self, shards: Sequence[Hashable]) -> None:
        self._shards = shards
        self._numbers: dict[object, int] = {}
        self.steps: list[Step] = []
        self.parts: dict[int, tuple[Rows, int]] = {}
        """The views that aren't taken apart, each with the number of its first shard."""

    def view(self, rows: Rows, first: int) -> int:
        shards = tuple(self._shards[first : first + rows.width])
        key = (None if isinstance(rows, Whole) and shards else id(rows), shards)
        if key not in self._numbers:
            self._numbers[key] = self._new(rows, first)
        return self._numbers[key]

    def _new(self, rows: Rows, first: int) -> int:
        if isinstance(rows, Chain):
            return self._step(None, tuple(self._each(rows, first)))
        if not isinstance(rows, Pick | Filtered):
            self.parts[len(self.steps)] = rows, first
            self.steps.append((None, ()))
            return len(self.steps) - 1
        if not isinstance(choice := rows.choice(), Program):
            return self._step(choice, (self.view(rows.parent, first),))
        assert isinstance(rows.parent, Chain)
        numbers = self._each(rows.parent, first)
        for own, below in choice.steps:
            numbers.append(self._step(own, tuple(numbers[number] for number in below)))
        return numbers[-1]

    def _each(self, chain: Chain, first: int) -> list[int]:
        numbers = []
        for part in chain.parts:
            numbers.append(self.view(part, first))
            first += part.width
        return numbers

    def _step(self, choice: Choice | None, below: tuple[int, ...]) -> int:
        if choice is None and len(below) == 1:
            return below[0]
        under, further = self.steps[below[0]]
        if isinstance(choice, range) and isinstance(under, range):
            step = under.step * (choice.step if len(choice) > 1 else 1)
            start = under[choice[0]] if choice else 0
            return self._step(range(start, start + step * len(choice), step), further)
        if isinstance(choice, np.ndarray) and isinstance(under, range | np.ndarray | Shuffled):
            return self._step(chosen(under, choice), further)
        if isinstance(choice, range) and len(choice) < 2:
            choice = range(choice.start, choice.start + len(choice))
        name = xxhash.xxh3_128_digest(choice.tobytes()) if isinstance(choice, np.ndarray) else choice
        if ("step", name, below) not in self._numbers:
            self._numbers["step", name, below] = len(self.steps)
            self.steps.append((choice, below))
        return self._numbers["step", name, below]
