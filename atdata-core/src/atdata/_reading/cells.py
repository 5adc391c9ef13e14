"""A view's columns, a stretch of rows at a time: from column files where those tell, and else by reading."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._orders.rows import Pick
from atdata._progress import late_bar
from atdata._reading import columns
from atdata._reading.options import OnError
from atdata._reading.plan import Plan
from atdata._reading.read_cells import cells_in
from atdata._reading.scan import scan
from atdata._reading.seeding import plan_seed
from atdata._reading.stored_cells import WORTH_A_COLUMN, StoredCells
from atdata._samples import cells as forms
from atdata._samples.cells import Cells
from atdata._samples.derived import Borrowed, derived
from atdata._samples.layout import is_sample_type
from atdata._samples.markers import KEY
from atdata._shards.counts import over
from atdata._shards.field_cells import Ask
from atdata._shards.reader import keep_freed_memory
from atdata._storage.readahead import each
from atdata.errors import ArgumentError, UnsupportedError

_AT_ONCE, _TRIED = 1 << 18, 256
_READ_ROWS, _READ_BYTES = 1 << 14, 16 << 20


def all_names(plan: Plan, enough: Callable[[list[str]], bool] = lambda names: False) -> list[str]:
    """Return the fields that any sample has. Where only reading would tell, they are the first sample's."""
    if is_sample_type(plan.sample_type) or not _has_columns(plan):
        return columns.names_of(plan)
    if plan.rows.count() * WORTH_A_COLUMN < sum(over(lambda part: part.count(), plan.shards)):
        return columns.names_of(plan)
    names: dict[str, None] = {}
    for part, branch in dict(zip(plan.shards, plan.branch_of_each_shard(), strict=True)).items():
        own = part.all_field_names(branch.decoder) if part.count() else []
        names |= dict.fromkeys(columns.names_of(plan) if own is None else own)
        if enough(list(names)):
            break
    return list(names)


def ask_for(plan: Plan, name: Any, wanted: frozenset[str] = forms.VALUE) -> Ask:
    """Cut a name such as `json.similarity` into a field and the keys within it. Refuse an unknown field."""
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"A column's name must be a str, such as 'label', not {name!r}.")
    if name == KEY:
        return Ask(KEY, (), wanted)
    words = name.split(".")
    starts = [".".join(words[:n]) for n in range(len(words), 0, -1)]
    names = all_names(plan, lambda names: any(start in names for start in starts))
    field = next((start for start in starts if start in names), words[0])
    if field not in names and names:
        columns.narrowed(plan, [field])  # It refuses all but a member's other name.
    return Ask(field, tuple(words[field.count(".") + 1 :]), wanted)


def _has_columns(plan: Plan) -> bool:
    return plan.measurable and not plan.transforms


def cells(
    plan: Plan,
    asks: Sequence[Ask],
    *,
    on_error: OnError = "raise",
    seed: int | None = None,
    steady: bool = False,
) -> Iterator[list[Cells]]:
    """Yield the cells of each column for consecutive rows. `seed` fixes what functions draw.

    A caller that chooses rows by them asks for `steady` ones, and random values are then refused.
    """
    count = plan.rows.count() if _has_columns(plan) else None
    seed = plan_seed(plan) if seed is None else seed
    keep_freed_memory()
    if steady and plan.functions:
        _check_steady(plan, asks, seed)
    passing = _Pass(plan, asks, on_error, seed, count)
    with late_bar(f"Reading {', '.join(dict.fromkeys(ask.field for ask in asks))}"[:60], count) as advance:
        for found in passing.all():
            advance(len(found[0]))
            yield found


def _check_steady(plan: Plan, asks: Sequence[Ask], seed: int) -> None:
    first = replace(plan, rows=Pick(plan.rows, "slice", start=None, stop=_TRIED, step=None))
    asks = [replace(ask, wanted=forms.IDENTITY) for ask in asks]
    passes = (_Pass(first, asks, "raise", own, None).all() for own in (seed, seed + 1))
    for ours, theirs in zip(*passes, strict=False):
        for ask, a, b in zip(asks, ours, theirs, strict=True):
            if not np.array_equal(a.identity()[0], b.identity()[0]):
                raise UnsupportedError(
                    f"{ask.field!r} depends on what a function draws at random, so rows that are chosen by "
                    "it now would have other values later. Write the mapped dataset first."
                )


class _Pass:
    def __init__(
        self, plan: Plan, asks: Sequence[Ask], on_error: OnError, seed: int, count: int | None
    ) -> None:
        self._plan, self._asks, self._on_error, self._seed, self._count = plan, asks, on_error, seed, count
        self._stored = StoredCells(count or 0, strict=on_error == "raise")
        self._read = list(asks) if count is None else []
        """The columns that have proved to need the samples."""
        self._done = 0

    def all(self) -> Iterator[list[Cells]]:
        while True:
            before = len(self._read)
            for found in self._with_read() if self._read else self._stored_only():
                self._read += [ask for ask, own in zip(self._asks, found, strict=True) if own is None]
                if len(self._read) > before:
                    break
                self._done += len(found[0])
                yield found
            else:
                return

    def _at(self, positions: Ints, read: Mapping[Ask, Cells]) -> list[Any]:
        self._stored.forget_unused()
        return [
            read[ask] if ask in read else self._stored.at(self._plan, positions, ask) for ask in self._asks
        ]

    def _with_read(self) -> Iterator[list[Any]]:
        return starmap(self._at, self._reading())

    def _stored_only(self) -> Iterator[list[Any]]:
        """In stored order it goes part by part, so that nothing has to be put together."""
        plan, count = self._plan, self._count or 0
        if not plan.whole:
            stretches = (np.arange(at, min(at + _AT_ONCE, count)) for at in range(0, count, _AT_ONCE))
            return (self._at(run, {}) for stretch in stretches for run in _by_parts(plan, stretch))

        def of_run(run: tuple[int, range]) -> list[Any]:
            self._stored.forget_unused()
            return [self._stored.of_part(plan, *run, ask) for ask in self._asks]

        runs = (
            (number, range(part.count())[at : at + 4 * _AT_ONCE])
            for number, part in enumerate(plan.shards)
            for at in range(0, part.count(), 4 * _AT_ONCE)
        )
        return map(of_run, runs) if plan.local or plan.depth else each(of_run, runs, 8)

    def _reading(self) -> Generator[tuple[Ints, dict[Ask, Cells]]]:
        plan, asks, start = self._plan, list(self._read), self._done
        skipped = start if plan.needs_draws else 0  # Draws go by position, which a slice would change.
        if start > skipped:
            plan = replace(plan, rows=Pick(plan.rows, "slice", start=start, stop=None, step=None))
        files = any(ask.fact or not ask.wanted.isdisjoint(("hash", "unread")) for ask in asks)
        held: list[list[Cells]] = []
        rows = size = 0
        for whole in scan(_narrowed(plan, asks), on_error=self._on_error, files=files, seed=self._seed):
            before = skipped - whole.step.start
            if (block := whole.cut(before)[1] if before > 0 else whole) is None:
                continue
            held.append([cells_in(block, ask) for ask in asks])
            rows, size = rows + len(held[-1][0]), size + int(block.step.records.lengths.sum())
            if rows and (rows >= _READ_ROWS or size >= _READ_BYTES):
                yield np.arange(start, start + rows), _joined(asks, held)
                held, start, rows, size = [], start + rows, 0, 0
        if rows:
            yield np.arange(start, start + rows), _joined(asks, held)


def _by_parts(plan: Plan, positions: Ints) -> list[Ints]:
    """Cut a stretch of a filter's rows, which may span all parts, so that few whole columns are held."""
    numbers = plan.rows.resolve(positions)[0] if plan.rows.ascending else positions[:0]
    if not len(numbers) or (np.diff(numbers) < 0).any():
        return [positions]
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    runs = np.cumsum([plan.shards[number].count() for number in numbers[starts].tolist()]) // (4 * _AT_ONCE)
    return np.split(positions, starts[1:][np.diff(runs) > 0])


def _joined(asks: list[Ask], held: list[list[Cells]]) -> dict[Ask, Cells]:
    return dict(zip(asks, map(Cells.join, zip(*held, strict=True)), strict=True))


def _narrowed(plan: Plan, asks: Sequence[Ask]) -> Plan:
    fields = list(dict.fromkeys(ask.field for ask in asks if ask.field != KEY))
    if plan.transforms:
        return plan
    if fields and is_sample_type(plan.sample_type):
        return columns.narrowed(plan, fields)
    return plan.retyped(derived("Sample", tuple(Borrowed(name, "any", True) for name in fields)))


def column(plan: Plan, name: str) -> Any:
    """Return an array if one holds every value exactly, and else a list."""
    ask, parts, found = ask_for(plan, name), [], False
    for [own] in cells(plan, [ask]):
        parts.append(columns.as_array(own.values()) if (array := own.array()) is None else array)
        found = found or not own.missing.all()
    if ask.keys and not ask.fact and parts and not found:
        raise nothing_within(ask)
    return columns.joined(parts)


def nothing_within(ask: Ask) -> ArgumentError:
    return ArgumentError(f"No sample has {'.'.join(ask.keys)!r} in its {ask.field!r}. Check the spelling.")
