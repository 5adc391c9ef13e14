"""Many views on top of each other as one flat list of steps, which takes no recursion to follow or store."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from atdata._ints import Ints, grouped
from atdata._orders.choices import Choice, Interleaved, Shuffled, Without, chosen

Step = tuple[Choice | None, tuple[int, ...]]
"""A choice from one earlier view, or without a choice, several in a row. The first views are the parts."""


class Program:
    """Its last step is the view. It chooses among the positions of all parts in a row."""

    def __init__(self, counts: Sequence[int], steps: Sequence[Step]) -> None:
        self.steps, self._parts, self._sizes = steps, len(counts), list(counts)
        for choice, below in steps:
            if min(below) < 0:
                raise ValueError("its steps are out of order")
            total = sum(self._sizes[number] for number in below)
            if choice is not None and not _fits(choice, total):
                raise ValueError("a step chooses rows that are not there")
            self._sizes.append(total if choice is None else len(choice))

    def __len__(self) -> int:
        return self._sizes[-1]

    def __getitem__(self, positions: Ints) -> Ints:
        firsts, found = [0, *accumulate(self._sizes[: self._parts])], np.empty_like(positions)
        asked = {len(self._sizes) - 1: [(positions, np.arange(len(positions)))]}
        while asked:
            number = max(asked)
            some, places = map(np.concatenate, zip(*asked.pop(number), strict=True))
            if number < self._parts:
                found[places] = some + firsts[number]
                continue
            choice, below = self.steps[number - self._parts]
            if choice is not None:
                asked.setdefault(below[0], []).append((chosen(choice, some), places))
                continue
            bounds = [0, *accumulate(self._sizes[view] for view in below)]
            for part, here in grouped(np.searchsorted(bounds, some, "right") - 1).items():
                asked.setdefault(below[part], []).append((some[here] - bounds[part], places[here]))
        return found


def _fits(choice: Choice, count: int) -> bool:
    if not len(choice):
        return True
    if isinstance(choice, range):
        return 0 <= choice[0] < count and 0 <= choice[-1] < count
    if isinstance(choice, np.ndarray):
        return bool(choice.min() >= 0 and choice.max() < count)
    return (choice.count if isinstance(choice, Without) else len(choice)) == count


def stored(steps: Sequence[Step]) -> tuple[list[list[Any]], Ints]:
    """Return the steps as JSON, and the row numbers of all selects in a row."""
    plain: list[list[Any]] = []
    tables = [np.empty(0, np.int64)]
    for choice, below in steps:
        match choice:
            case None:
                plain.append(["concatenate", list(below)])
            case range():
                plain.append(["slice", list(below), choice.start, choice.stop, choice.step])
            case Shuffled(count, seed):
                plain.append(["shuffle", list(below), count, seed])
            case Interleaved(counts, weights, seed):
                plain.append(["interleave", list(below), list(counts), list(weights), seed])
            case Without(count, dropped):
                plain.append(["drop", list(below), count, len(dropped)])
                tables.append(dropped)
            case _:
                plain.append(["select", list(below), len(choice)])
                tables.append(np.asarray(choice))
    return plain, np.concatenate(tables)


def parsed(plain: Sequence[Sequence[Any]], rows: Ints) -> list[Step]:
    """The inverse of `stored`."""
    steps: list[Step] = []
    for step in plain:
        choice: Choice | None
        match step:
            case "concatenate", _:
                choice = None
            case "slice", [_], int(start), int(stop), int(stride):
                choice = range(start, stop, stride)
            case "shuffle", [_], int(count), int(seed):
                choice = Shuffled(count, seed)
            case "interleave", [_], counts, weights, seed:
                choice = Interleaved(tuple(counts), tuple(weights), seed)
            case "select", [_], int(count) if 0 <= count <= len(rows):
                choice, rows = rows[:count], rows[count:]
            case "drop", [_], int(count), int(dropped) if 0 <= dropped <= len(rows):
                choice, rows = Without(count, rows[:dropped]), rows[dropped:]
            case _:
                raise ValueError("one of its steps is malformed")
        steps.append((choice, tuple(step[1])))
    return steps
