"""Making one plan from another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from atdata._ints import Ints
from atdata._orders.choices import Without
from atdata._orders.filtered import Filtered
from atdata._orders.folding import DEEPEST, folded
from atdata._orders.permutation import scramble
from atdata._orders.rows import Pick, Rows
from atdata._progress import late_bar
from atdata._reading import weights
from atdata._reading.branch import Branch, Map, Operation
from atdata._reading.iterator import Skipped
from atdata._reading.options import OnError, Options, seed_of
from atdata._reading.plan import Plan
from atdata._reading.scan import ViewBlock, read, scan
from atdata._reading.seeding import Seeding, drawn_seed
from atdata._reading.steps import Step, draws_at, pass_key
from atdata._reading.unfolding import note_fold
from atdata.errors import ArgumentError, RowError, UnsupportedError, _warn

if TYPE_CHECKING:
    from atdata._workers.runner import Runner

MOST_NUMBERED = 1 << 30
"""Rows for which a table may keep a number each."""


def as_base(plan: Plan) -> Plan:
    """Return the same plan, fit to have another view put on it."""
    shards, depth = plan.shards, plan.rows.depth
    # Joining parts of a view again and again doubles its shards each time.
    looped = depth >= 8 and plan.rows.chains >= 5
    doubled = looped and len(shards) > 1024 and len(shards) > 16 * len(set(shards))
    if not doubled:  # Each mention of a shard stays, since checkpoints and windowed orders depend on them.
        if depth < DEEPEST:
            return plan
        note_fold(rows := folded(plan.rows, range(len(shards)))[0], plan.rows, shards)
        return replace(plan, rows=rows)
    branches = plan.branch_of_each_shard()
    kinds = {id(b): (id(b.decoder), *map(id, b.operations)) for b in plan.branches}
    rows, kept = folded(plan.rows, [(s, kinds[id(b)]) for s, b in zip(shards, branches, strict=True)])
    note_fold(rows, plan.rows, shards)
    runs = [[branches[n] for n in run] for _, run in groupby(kept, lambda n: kinds[id(branches[n])])]
    merged = tuple(replace(run[0], width=len(run)) for run in runs)
    return replace(plan, shards=tuple(shards[n] for n in kept), rows=rows, branches=merged)


def settled(
    plan: Plan, on_error: OnError = "raise", runner: Runner | None = None, more: Sequence[Operation] = ()
) -> Plan:
    """Turn lazy filters into row numbers, which are found when they are first needed.

    With `on_error="warn"`, damaged samples are left out, and a warning counts them. `more` are operations
    that end in a filter, and serve only to choose the rows.
    """
    options = Options(on_error=on_error)
    if not (plan.filtered or more):
        return plan
    plan = as_base(plan)
    asked = plan.with_branches(lambda branch: reduce(Branch.then, more, branch).through_last_filter())
    kept = Filtered(plan.rows, _Search(asked, options, drawn_seed(), runner))
    return replace(plan.with_branches(Branch.unfiltered), rows=kept)


class _Search:
    def __init__(self, plan: Plan, options: Options, seed: int, runner: Runner | None = None) -> None:
        self._plan, self._options, self._seed, self._runner = plan, options, seed, runner
        self._damaged: set[int] = set()

    @property
    def skipped(self) -> int:
        return len(self._damaged)

    def tolerant(self, rows: Rows) -> _Search | None:
        strict = self._options.on_error == "raise"
        return (
            _Search(replace(self._plan, rows=rows), Options(on_error="warn"), self._seed) if strict else None
        )

    def __call__(self, start: int, wanted: int) -> Ints:
        found, count = [np.empty(0, np.int64)], 0
        skip = Skipped()
        for block in self._blocks(start):
            for problem in block.skipped:
                self._damaged.add(block.step.start)
                skip(problem)
            self._check_steady(block)
            found.append(np.array(block.places, np.int64) + block.step.start)
            if (count := count + len(found[-1])) >= wanted:
                break
            if block.error is not None:
                raise block.error
        if skip.count:
            _warn(f"The filter left out {skip.count:,} damaged sample{'s' * (skip.count != 1)}.")
        return np.concatenate(found)

    def _check_steady(self, block: ViewBlock) -> None:
        """Refuse a predicate whose answers depend on what a map draws, since the map will draw again."""
        plan, places = self._plan, block.places
        maps = [step for step in plan.functions if isinstance(step, Map) and not step.chooses]
        if maps and self._runner and block.step.start < 256:  # Workers don't tell what was drawn.
            ViewBlock(plan, block.step, self._options).sound_samples()
        seeding = plan.memo.get("seeding")
        if maps and block.error is None and (any(step.rng for step in maps) or (seeding and seeding.used)):
            if "other" not in plan.memo:
                plan.memo["other"] = replace(plan)
                plan.memo["other"].memo["seeding"] = Seeding(plan.functions, other_maps=True)
            if ViewBlock(plan.memo["other"], block.step, self._options).places != places:
                raise UnsupportedError(
                    "This filter depends on what a map before it draws at random, so the rows that it keeps "
                    "now would fail it later. Write the mapped dataset first, or only iterate over it."
                )

    def _blocks(self, start: int) -> Iterator[ViewBlock]:
        known = self._plan.rows.count() if self._plan.rows.counted() else None
        with late_bar("Filtering", known) as advance:
            for block in scan(self._plan, self._runner, on_error=self._options.on_error, seed=self._seed):
                advance(len(block.step.records))
                rest = block if block.step.start >= start else block.cut(start - block.step.start)[1]
                if rest is not None and not rest.skipped:
                    yield rest
                    continue
                while rest is not None:  # Only damage before the last row that is wanted counts.
                    first, rest = rest.cut(1)
                    yield first


def picked(plan: Plan, op: str, **arguments: Any) -> Plan:
    plan = settled(plan) if op == "interleave" else as_base(settled(plan))  # That one needs its parts.
    return replace(plan, rows=Pick(plan.rows, op, **arguments))


def without(plan: Plan, positions: Ints) -> Plan:
    """Drop some rows, which ascend. One drop on top of another is one view."""
    top = plan.rows
    if isinstance(top, Pick) and isinstance(earlier := top.choice(), Without):
        return replace(
            plan, rows=Pick(top.parent, "drop", rows=np.union1d(earlier.dropped, earlier[positions]))
        )
    return picked(plan, "drop", rows=positions)


def shuffled(plan: Plan, seed: int | None, *, within: bool = False) -> tuple[Plan, int]:
    """Return the plan in a random order, and its seed. With `within`, a mixture keeps its course."""
    chosen = seed_of(seed)
    if within and weights.keeps_course(plan):
        made = settled(weights.shuffled_within(plan, chosen))
    else:
        made = picked(plan, "shuffle", seed=chosen)
    return replace(made, unseeded=plan.unseeded or seed is None), chosen


def row_numbers(rows: Iterable[int]) -> Ints:
    try:
        numbers = np.array(rows if hasattr(rows, "__array__") else list(rows))
    except (TypeError, ValueError):
        numbers = np.array(None)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise ArgumentError(
            "select takes row numbers, as in select([0, 5, 2]). For a mask, use np.flatnonzero(mask)."
        )
    if numbers.size and numbers.max() >= 1 << 62:
        raise RowError(f"Row {numbers.max():,} is outside the dataset.")
    return numbers.astype(np.int64)


def samples_at(plan: Plan, rows: Ints) -> list[Any]:
    """Read a few rows now."""
    if plan.filtered:
        plan.length("Indexing")
    if not len(rows):
        return []
    if plan.shards and not plan.shards[0].measurable:  # Refused before counting would read it through.
        raise plan.not_seekable("Indexing needs ranged reads")
    chunk = Pick(plan.rows, "select", rows=rows).resolve(np.arange(len(rows)))
    if not all(plan.shards[number].seekable for number in set(chunk[0].tolist())):
        raise plan.not_seekable("Indexing needs ranged reads")
    # Each reading draws anew, as augmentation under torch's own loader needs. So does a row that comes twice.
    draws = draws_at(plan, rows, pass_key(drawn_seed())) if plan.needs_draws else None
    if draws is not None and len(np.unique(rows)) < len(rows):
        draws = draws ^ scramble(np.arange(len(rows)), 0)
    return ViewBlock(plan, Step(plan.reader(strict=True).read(chunk), 0, len(rows), draws)).samples()


def sample_at(plan: Plan, position: int) -> str:
    """Name a sample, for an error."""
    return read(plan, np.array([position])).where(0)


def check_count(plan: Plan, purpose: str, most: int = MOST_NUMBERED) -> None:
    if (count := plan.exact_length(purpose)) > most:
        raise ArgumentError(
            f"{purpose} keeps a number for each sample, so here it takes up to {most:,}, not {count:,}. "
            "Use a part of the dataset."
        )
