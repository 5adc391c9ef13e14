"""One pass over the texts of a dataset, on any runner, and the view of the rows that it leaves."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from atdata import Dataset, kit
from atdata.errors import ArgumentError, SchemaError
from atdata.kit.columns import Ask, ask_for, late_bar, narrowed, within
from atdata.kit.reading import OnError, Options, Skipped, ViewBlock, free_cores, views
from atdata.kit.samples import counted, describe, fields_of
from atdata.kit.shards import Ints, kernel
from atdata.kit.writing import is_shown
from atdata_text._words import Words, words_of
from atdata_workers import Threads

R = TypeVar("R")
_TASK_BYTES, _TASK_ROWS = 8 << 20, 1 << 13
_CHARACTERS = 1 << 19
"""Texts are worked on so many at a time, so that their words stay in the processor's cache."""


@dataclass
class _Found(Generic[R]):
    results: list[tuple[Ints, R]]
    """The positions of some rows, and what came of their texts."""
    problems: list[str]
    rows: int


@dataclass(frozen=True)
class _Work(Generic[R]):
    dataset: Dataset[Any]
    ask: Ask
    on_error: OnError
    function: Callable[[Words], R]

    def __call__(self, task: range) -> list[_Found[R]]:
        """A task reads its own rows."""
        return list(self.over(self.dataset[task.start : task.stop], task.start))

    def over(self, rows: Dataset[Any], start: int) -> Iterator[_Found[R]]:
        for block in kit.scan(rows, on_error=self.on_error, seed=0):
            found = _Found[R]([], list(block.skipped), len(block.step.records))
            texts, places = self._texts(block, found.problems)
            positions, sizes = (
                places + start + block.step.start,
                np.cumsum(list(map(len, texts)), dtype=np.int64),
            )
            cuts = [0, *(np.flatnonzero(np.diff(sizes // _CHARACTERS)) + 1).tolist(), len(texts)]
            for a, b in zip(cuts, cuts[1:] if texts else (), strict=False):
                found.results.append((positions[a:b], self.function(words_of(texts[a:b]))))
            yield found

    def _texts(self, block: ViewBlock, problems: list[str]) -> tuple[list[str], Ints]:
        field, keys = self.ask.field, self.ask.keys
        values = [within(fields_of(sample).get(field), keys) for sample in block.samples()]
        sound = [n for n, value in enumerate(values) if isinstance(value, str)]
        for n in sorted(set(range(len(values))).difference(sound)) if len(sound) < len(values) else ():
            problems.append(
                f"{block.where(n)}: {'.'.join((field, *keys))!r} is {describe(values[n])}, not text."
            )
            if self.on_error == "raise":
                raise SchemaError(
                    f"{problems[-1]} Name a field of text, or pass on_error='warn' to leave it out."
                )
        return [values[n] for n in sound], np.array(block.places, np.int64)[sound]


class Pass:
    """Reads a field of every row. `kept` tells which had text, and the caller then clears more of it."""

    def __init__(
        self,
        name: str,
        dataset: Dataset[Any],
        field: str,
        num_workers: int | None,
        engine: str,
        on_error: OnError,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise ArgumentError(
                f"{name} takes a Dataset, such as one split, not this {type(dataset).__name__}."
            )
        self._name, self._dataset, self._on_error = name, dataset, Options(on_error=on_error).on_error
        self._runner = kit.runner(num_workers or 0, engine)
        self._plan = views.settled(kit.plan_of(dataset), on_error)
        self._ask = ask_for(self._plan, field)
        self.count = self._plan.rows.count()
        self._rows = min(_TASK_BYTES // self._plan.sample_size + 1, _TASK_ROWS)
        if num_workers is None and engine == "local" and self.count > self._rows and free_cores() > 1:
            # The kernel lets other threads run. A function of the user's, and the twins, may not.
            threads = kernel.native and not self._plan.functions and free_cores() <= 4
            self._runner = Threads(free_cores()) if threads else kit.runner(free_cores())
        self.kept = np.zeros(self.count, bool)

    def results(self, function: Callable[[Words], R]) -> Iterator[tuple[Ints, R]]:
        """Yield ascending positions, with what `function` makes of their texts."""
        texts = kit.view(self._dataset, narrowed(self._plan, [self._ask.field]), self._name)
        work, skip = _Work(texts, self._ask, self._on_error, function), Skipped()
        if self._plan.forward_only:  # Each task would have to read all that lies before its rows.
            done = ([found] for found in work.over(texts, 0))
        else:
            starts = range(0, self.count, self._rows)
            done = self._runner.run(work, (range(start, start + self._rows) for start in starts))
        with closing(done), late_bar(self._name, self.count) as advance:
            for found in (found for some in done for found in some):
                for problem in found.problems:
                    skip(problem)
                for positions, result in found.results:
                    self.kept[positions] = True
                    yield positions, result
                advance(found.rows)

    def view(self, settings: str) -> Dataset[Any]:
        dropped = np.flatnonzero(~self.kept)
        outcome = f"dropped {len(dropped):,} of {counted(self.count, 'row')}"
        if is_shown(None):
            print(f"{self._name} {outcome}.", file=sys.stderr)
        return kit.view(
            self._dataset, views.without(self._plan, dropped), f"{self._name}({settings}; {outcome})"
        )
