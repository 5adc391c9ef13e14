"""One rank's pass over a dataset: which records it gets at each step, and how far it has come."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from atdata import _forwarded
from atdata._orders import checkpoint as checkpoints
from atdata._orders.batches import Deal, Planner
from atdata._orders.checkpoint import Checkpoint, Method
from atdata._orders.order import Order
from atdata._orders.schedule import Schedule, Stage
from atdata._reading import prefetch, resuming, streams, weights
from atdata._reading.branch import after_flat_map
from atdata._reading.mixtures import Mixture
from atdata._reading.options import Options, Shuffle, Sizing
from atdata._reading.plan import Plan
from atdata._reading.routes import Route, route_of
from atdata._reading.seeding import plan_seed
from atdata._reading.steps import Cutter, Ready, Step, ordered_key, pass_key
from atdata._reading.streams import Mark
from atdata._samples.stacking import Allocate
from atdata._shards.reader import Chunk, WholeSteps, keep_freed_memory
from atdata._shards.records import Records
from atdata.errors import ArgumentError, CheckpointError, UnsupportedError, _warn

_FEW_SHARDS, _FEW_WINDOWS = 8, 2


class Epoch:
    def __init__(
        self,
        plan: Plan,
        options: Options,
        shuffle: Shuffle | None,
        saved: Checkpoint | None = None,
        seed: tuple[int, int] | None = None,
    ) -> None:
        """`seed` has the seed and the epoch of a pass without a shuffle. By default one is drawn."""
        self._given = plan
        if options.on_error == "warn" and (rows := plan.rows.tolerant()) is not plan.rows:
            plan = replace(plan, rows=rows)
        self.plan, self.options, self.shuffle, self._saved = plan, options, shuffle, saved
        self._stages: list[Stage] = [stage for stage in saved.stages if stage[1]] if saved else []
        self.start = sum(taken for _, taken in self._stages)
        self.position = self.start
        """Samples that the consumers of all ranks have received. The reader of the steps keeps it."""
        self._marks: deque[Mark] = deque([saved.mark] if saved and saved.mark else [])
        if shuffle:
            seed = shuffle.seed, shuffle.epoch
        self.seed = seed or ((saved.seed, saved.epoch) if saved else (plan_seed(plan), 0))
        self.draw_key = (pass_key if shuffle else ordered_key)(*self.seed)
        self._key = self.draw_key if shuffle else 0
        self._broken = False
        self.irregular = False
        """Whether a batch was filled up from the next step, so that positions no longer tell the steps."""
        self._window = shuffle.window if shuffle else None
        self.mixture = plan.rows if isinstance(plan.rows, Mixture) else None
        self.origin = self.seed[1] * self.mixture.count() if self.mixture else 0
        """A mixture's rows in earlier epochs."""
        self.earlier_steps = saved.steps if saved and self.start else []
        self._budgets, self._cuts = (saved.budgets, saved.cuts) if saved and self.start else ([], [])
        if (options.virtual_ranks or options.world_size) > 1:
            plan.length("Reading on several ranks")
            plan.check_seeded("Reading on several ranks")
        if shuffle and (plan.compressed or not plan.local) and plan.forward_only:
            if shuffle.window is None:
                raise plan.not_seekable("An exact shuffle needs ranged reads", "pass window='auto'")
            if options.virtual_ranks:
                raise plan.not_seekable("virtual_ranks needs ranged reads", "leave virtual_ranks out")
        if self._window and options.deal == "steps" and not (self.virtual_ranks or options.sizing):
            raise ArgumentError(
                "In a windowed shuffle each rank has a part of its own, so it can't be dealt by steps. For "
                "the same global batches on any number of ranks, pass virtual_ranks."
            )
        self._planner = self._planned(options.sizing) if options.sizing else None

    def _planned(self, sizing: Sizing) -> Planner:
        batching = _forwarded.module("batching", "A Budget or group_by")
        cuts = [
            *self._cuts,
            *(start - self.origin for start in (self.mixture.starts if self.mixture else ())),
        ]
        return batching.planner_for(self.plan, sizing, self.options.on_error == "raise", self.route, cuts)

    def resumed(self, state: Mapping[str, Any]) -> Epoch:
        """Return the pass that goes on from a saved state."""
        if self._given.flat:
            raise after_flat_map("Resuming")
        saved = checkpoints.parse(state)
        plan = resuming.plan_for(self._given, saved)
        shuffle = resuming.shuffle_for(self.shuffle, self.options, saved)
        if (then := saved.mixture) and saved.batches and then.reach == then.length != plan.rows.count():
            saved = saved.but(cuts=[*saved.cuts, then.length])
        for options in resuming.options_for(self.options, saved):
            planner = Epoch(plan, options, shuffle, saved)._planner
            batches = planner.identity(saved.position) if planner else None
            if (batches or "").partition("#")[2] == (saved.batches or "").partition("#")[2]:
                break
        epoch = Epoch(plan, options, shuffle, resuming.with_batches(saved, batches))
        epoch._given = self._given
        epoch._check()
        return epoch

    @cached_property
    def virtual_ranks(self) -> int | None:
        """None unless it is a shuffle along a `route`."""
        shuffle, options = self.shuffle, self.options
        if shuffle is None:
            return None
        if self._saved and self.start:
            return self._saved.virtual_ranks
        if self.mixture and shuffle.window:
            return (
                shuffle.virtual_ranks
                or options.virtual_ranks
                or (1 if options.sizing else options.world_size)
            )
        if weights.keeps_course(self.plan):
            return 1
        return options.virtual_ranks if shuffle.window else None

    @cached_property
    def route(self) -> Route | None:
        """The rows in this pass's order, if all ranks share one that is no plain permutation."""
        if not (self.mixture or self.virtual_ranks):
            return None
        return route_of(self.plan, self.shuffle, self.seed[1], self.virtual_ranks or 1)

    @cached_property
    def _by_steps(self) -> bool:
        if self.method != "ordered" or self.mixture:
            return bool(self.mixture or self.virtual_ranks) or self.method in ("exact", "lanes")
        options, plan = self.options, self.plan
        if options.world_size == 1 or (self._saved and not self._saved.is_prefix):
            return False
        return (
            options.deal == "steps"
            or bool(options.virtual_ranks)
            or plan.weighted
            or weights.has_changes(plan)
        )

    @cached_property
    def method(self) -> Method:
        plan = self.plan
        if self._saved and self.start:
            return self._saved.method
        if self.shuffle is None:
            return "ordered"
        if self.shuffle.window is None:
            return "exact"
        if self.virtual_ranks:
            return "blocks"
        if plan.whole and self.options.fills and plan.streamable and not plan.ours:
            return "lanes"
        return "windows" if plan.forward_only else "blocks"

    @property
    def workers_can_read(self) -> bool:
        """Whether other processes can read a step's rows as cheaply as this one."""
        plan = self.plan
        cheap = plan.local and all(leaf.worker_reads for leaf in plan.leaves)
        return self.method in ("ordered", "exact") and cheap and plan.forward_only is None

    @cached_property
    def schedule(self) -> Schedule | Deal:
        options = self.options
        if self._planner and options.sizing:
            batches = self._planner.batches(self.method, self._key, self._window, self._budgets)
            ranks = options.rank, options.world_size
            return Deal(batches, self.start, *ranks, options.sizing.drop_last, options.equal_steps)
        size, drop_last = options.batch_size or 1, options.drop_last
        remaining = self.plan.rows.count() - self.start
        ranks = options.rank, options.world_size
        return Schedule(remaining, size, *ranks, drop_last, options.equal_steps, options.virtual_ranks)

    def _stages_at(self, position: int) -> list[Stage]:
        ranks, stages = self.options.world_size, list(self._stages)
        before = stages.pop()[1] if stages and stages[-1][0] == ranks else 0
        return [*stages, (ranks, before + position - self.start)]

    def state(self) -> dict[str, Any]:
        if self.plan.flat:
            raise after_flat_map("Resuming")
        saved, planner, reach = self._checkpoint(), self._planner, self.position
        if planner:
            saved, reach = saved.but(batches=planner.identity(reach)), planner.depends_on(reach).stop
        if self.mixture is None:
            return saved.but(dataset=self.plan.identity).as_dict()
        sources, drawn = self.mixture.drawn_from(self.plan, self.origin + reach)
        return saved.but(dataset=sources, mixture=drawn).as_dict()

    def again(self) -> Epoch:
        """Return the pass that starts with what this one has not delivered."""
        saved = self._checkpoint() if self.position else None
        epoch = Epoch(self.plan, self.options, self.shuffle, saved, self.seed)
        # A position can't tell how many of one sample's results were delivered.
        epoch._broken, epoch._given = self.plan.flat and self.position > 0, self._given
        return epoch

    def _checkpoint(self) -> Checkpoint:
        """Return the position, without what tells the data."""
        stages = self._stages_at(self.position)
        if self._by_steps or self._planner:  # What was taken is a prefix, whoever took it.
            stages = [(1, self.position)]
        if len(stages) > checkpoints.MOST_STAGES:
            raise CheckpointError(
                f"The number of ranks has changed over {checkpoints.MOST_STAGES} times in this epoch, which "
                "a checkpoint can't hold. Go on with the next epoch."
            )
        self._forget_marks()
        shuffle = self.shuffle or Shuffle(*self.seed, None)
        mark = self._marks[0] if self._marks else None
        facts = (
            self.method,
            shuffle.seed,
            shuffle.epoch,
            shuffle.window,
            stages,
            mark,
            None,
            self._steps_taken(),
        )
        return Checkpoint("", *facts, self.virtual_ranks, None, self._budgets, self._cuts)

    def _steps_taken(self) -> list[tuple[int, int]] | None:
        """Return too few, if they can't be told; and None if an earlier state didn't tell them."""
        if self.earlier_steps is None or self.position == self.start:
            return self.earlier_steps
        options, runs, taken = self.options, list(self.earlier_steps), self.position - self.start
        for width, samples in (
            [(options.batch_size or 1, taken)] if options.fills else self.schedule.runs(taken)
        ):
            if runs and runs[-1][0] == width and (self._planner or runs[-1][1] % width == 0):
                samples += runs.pop()[1]
            runs += [(width, samples)] * (samples > 0)
        return [] if self.irregular or len(runs) > checkpoints.MOST_CHANGES else runs

    def _forget_marks(self) -> None:
        while len(self._marks) > 1 and self._marks[1][0] <= self.position:
            self._marks.popleft()

    def _note(self, mark: Mark) -> None:
        self._marks.append(mark)
        self._forget_marks()

    @cached_property
    def order(self) -> Order:
        options, virtual = self.options, self.virtual_ranks or 1
        if options.fills and (self.plan.filtered or options.on_error == "warn"):
            virtual = 1  # A batch may end inside a step, whose rows must then be in their own order.
        schedule = self.schedule if options.world_size > 1 or virtual > 1 else None
        facts = self.method, self._key, self._window, self._stages_at(self.start)
        plain = schedule if isinstance(schedule, Schedule) else None
        return Order(*facts, plain, self._by_steps, self.route is not None, virtual, self.origin)

    @property
    def _mark(self) -> Mark | None:
        return self._saved.mark if self._saved and self.start else None

    @property
    def _streams(self) -> bool:
        """Whether to read the shards as they come. Counting first would read foreign ones twice."""
        if self.method != "ordered" or not self.plan.streamable or self._planner:
            return self.method == "lanes"
        alone = all(ranks == 1 for ranks, _ in self.order.stages)
        return (
            alone and self.plan.whole and not self.plan.listed and (self._mark is not None or not self.start)
        )

    def _check(self) -> None:
        """Refuse a checkpoint whose numbers can't be of this dataset."""
        if (
            self.start
            and self.shuffle
            and (
                not self.virtual_ranks
                if self.mixture
                else self.virtual_ranks and not (self._window or weights.keeps_course(self.plan))
            )
        ):
            raise checkpoints.malformed("its order doesn't suit the dataset")
        if not self._streams:
            if self.start > self.plan.rows.count():
                raise checkpoints.malformed("it has read more samples than there are")
        elif self.virtual_ranks or not self.plan.whole or not self.plan.streamable or self._planner:
            raise checkpoints.malformed("its order doesn't suit the dataset")
        elif self._mark:
            count = 1 if self.method == "ordered" else streams.count_for(len(self.plan.shards))
            if len(self._mark[1]) != count:
                raise checkpoints.malformed("its mark doesn't suit the dataset")

    def _records(self, steps: WholeSteps | None) -> Iterator[Any]:
        keep_freed_memory()
        strict = self.options.on_error == "raise"
        if self._planner:
            return prefetch.of_pools(self.plan, self._dealt(), self.order, strict)
        if self._streams:
            return streams.records(self.plan.shards, self.order, self._mark, strict, self._note)
        return prefetch.records(self.plan, self.route or self.plan.rows, self.order, strict, steps)

    def _dealt(self) -> Iterator[Chunk]:
        assert isinstance(self.schedule, Deal)
        return map((self.route or self.plan.rows).resolve, self.schedule.positions())

    def steps(self, *, read: bool = True) -> Iterator[Step]:
        """Yield this rank's steps. Without `read`, their records name the rows but hold no data."""
        if read:
            return self._steps(self._records(None))
        if self._planner:
            return self._steps(Records.at(*chunk, []) for chunk in self._dealt())
        return self._steps(prefetch.unread(self.plan, self.route or self.plan.rows, self.order))

    def steps_or_batches(self, allocate: Allocate = np.empty) -> Iterator[Step | Ready]:
        """Like `steps`, but the reader decodes those that it can while it reads them."""
        size, decoder = self.options.batch_size, self.plan.only_decodes
        if size is None or decoder is None or self.plan.needs_draws or self._planner or self._streams:
            return self.steps()
        # On several ranks, the last two steps may be short.
        whole = (self.schedule.steps - 2 * (not self.options.fills)) * size
        return self._steps(self._records(WholeSteps(decoder, size, whole, allocate)))

    def _check_tail(self) -> None:
        if not (left := self.schedule.remaining - self.schedule.taken):
            return
        cause = f"{self.schedule.least} ranks must take the same number of steps"
        if self.shuffle is None and not self.start:  # It would be the same samples in every epoch.
            raise ArgumentError(
                f"The last {left} of {self.schedule.remaining:,} samples would be left out, since {cause}. "
                "Pass equal_steps=False to get them all, or drop_last=True to leave them out."
            )
        _warn(
            f"The last {left} of this epoch's samples are left out, since {cause}. Pass equal_steps=False to "
            "keep them."
        )

    def _check_reach(self, chunks: Iterator[Any]) -> Iterator[Any]:
        """Refuse an automatic window that would hardly mix shards which can only be read forward."""
        assert self._window is not None
        if self.method == "windows":
            too_small = self.plan.rows.count() * self.plan.sample_size > _FEW_WINDOWS * self._window
        else:
            chunks = chain(first := list(islice(chunks, 1)), chunks)
            too_small = (
                bool(first) and int(((first[0].lengths + 511) // 512 * 512).sum()) >= 0.9 * self._window
            )
        if too_small:
            shard = self.plan.forward_only
            raise UnsupportedError(
                f"{shard} {shard and shard.why_forward()[0]}, so a shuffle would only mix neighbours. "
                "Rewrite the data with `atdata convert`. If it is in random order, pass window='100MB'."
            )
        yield from chunks

    def _steps(self, chunks: Iterator[Any]) -> Iterator[Any]:
        ranks, size = self.options.world_size, self.options.batch_size
        if self._broken:
            raise after_flat_map("Going on after an error")
        if self.shuffle and not self.start:  # A checkpoint keeps the order that it has.
            weights.check_shuffle(self.plan)
        if (self.options.virtual_ranks or ranks) > 1 and not (self.options.sizing or self.options).drop_last:
            self._check_tail()
        few = self.method == "windows" or (self.method == "lanes" and len(self.plan.shards) < _FEW_SHARDS)
        if few and self.shuffle and "window" in self.shuffle.open_choices and not self.start:
            chunks = self._check_reach(chunks) if self.plan.forward_only else chunks
        cutter = Cutter(self.plan, self.options, self.start, self.draw_key)
        if size is None:
            return cutter.runs(chunks, self.start + self.schedule.taken if ranks > 1 else None)
        return cutter.batches(
            chunks, repeat((size, 0, size)) if self.options.fills else self.schedule.shares()
        )


def steps_in_order(plan: Plan, options: Options | None = None, seed: int | None = None) -> Iterator[Step]:
    """Yield the steps of one plain pass, for a caller that keeps no checkpoint."""
    epoch = Epoch(plan, options or Options(), None, seed=None if seed is None else (seed, 0))
    for step in epoch.steps():
        epoch.position = step.start  # Lets the epoch forget where the earlier rows lie.
        yield step
