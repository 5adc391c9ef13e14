"""One rank's pass over a dataset: which records it gets at each step, and how far it has come."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from atdata._orders import checkpoint as checkpoints
from atdata._orders.batches import Deal
from atdata._orders.checkpoint import Checkpoint, Method
from atdata._orders.order import Order
from atdata._orders.schedule import Schedule, Stage
from atdata._reading import prefetch, streams
from atdata._reading.branch import after_flat_map
from atdata._reading.options import AUTO_WINDOW, Options, Shuffle
from atdata._reading.plan import Plan
from atdata._reading.seeding import plan_seed
from atdata._reading.steps import Cutter, Ready, Step, ordered_key, pass_key
from atdata._reading.streams import Mark
from atdata._samples.stacking import Allocate
from atdata._shards.reader import Chunk, WholeSteps, keep_freed_memory
from atdata._shards.records import Records
from atdata._storage.readahead import RANGE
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
        self._window, self._planner = shuffle.window if shuffle else None, None
        if options.sizing:
            from atdata._reading.sizing import Planner  # It reads the sizes through an epoch of its own.

            self._planner = Planner.of(plan, options.sizing, options.on_error == "raise")
        if options.world_size > 1:
            plan.length("Reading on several ranks")
            plan.check_seeded("Reading on several ranks")
        if shuffle and shuffle.window is None and (plan.compressed or not plan.local) and plan.forward_only:
            raise plan.not_seekable("An exact shuffle needs ranged reads", "pass window='auto'")

    def resumed(self, state: Mapping[str, Any]) -> Epoch:
        """Return the pass that goes on from a saved state."""
        if self.plan.flat:
            raise after_flat_map("Resuming")
        saved, shuffle = checkpoints.parse(state), self.shuffle
        if (plan := self.plan.known_as(saved.dataset)) is None:
            raise CheckpointError(
                "The checkpoint is of other data: the shards, or the views of them, differ from those it "
                "was saved with. Load the same dataset, or start the epoch afresh."
            )
        if (saved.method == "ordered") != (shuffle is None):
            made, given = ("ordered", "shuffled") if shuffle else ("shuffled", "ordered")
            raise CheckpointError(
                f"The checkpoint was saved from {made} reading, and can't resume {given} reading."
            )
        if shuffle:
            for name in ("seed", "window"):
                if name not in shuffle.open_choices and getattr(saved, name) != getattr(shuffle, name):
                    raise CheckpointError(
                        f"The checkpoint was saved with {name}={getattr(saved, name)}, not "
                        f"{getattr(shuffle, name)}. Pass the same {name}."
                    )
            shuffle = replace(shuffle, seed=saved.seed, epoch=saved.epoch, window=saved.window)
        batches = self._planner and self._planner.identity
        if saved.batches != batches and any(taken for _, taken in saved.stages):
            then, now = (
                (text or "a plain batch_size").partition(" #")[0] for text in (saved.batches, batches)
            )
            raise CheckpointError(
                f"The checkpoint was saved with {then}, and can't resume with {now}"
                f"{', since the sizes or groups have changed' * (then == now)}. Pass the same, or start the "
                "epoch afresh."
            )
        epoch = Epoch(plan, self.options, shuffle, saved)
        epoch._check()
        return epoch

    @cached_property
    def method(self) -> Method:
        plan = self.plan
        if self._saved and self.start:
            return self._saved.method
        if self.shuffle is None:
            return "ordered"
        if self.shuffle.window is None:
            return "exact"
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
            batches = self._planner.batches(self.method, self._key, self._window)
            ranks = options.rank, options.world_size
            return Deal(batches, self.start, *ranks, options.sizing.drop_last, options.equal_steps)
        size, drop_last = options.batch_size or 1, options.drop_last
        remaining = self.plan.rows.count() - self.start
        return Schedule(remaining, size, options.rank, options.world_size, drop_last, options.equal_steps)

    def _stages_at(self, position: int) -> list[Stage]:
        ranks, stages = self.options.world_size, list(self._stages)
        before = stages.pop()[1] if stages and stages[-1][0] == ranks else 0
        return [*stages, (ranks, before + position - self.start)]

    def state(self) -> dict[str, Any]:
        if self.plan.flat:
            raise after_flat_map("Resuming")
        return self._checkpoint(self.plan.identity).as_dict()

    def again(self) -> Epoch:
        """Return the pass that starts with what this one has not delivered."""
        saved = self._checkpoint("") if self.position else None
        epoch = Epoch(self.plan, self.options, self.shuffle, saved, self.seed)
        # A position can't tell how many of one sample's results were delivered.
        epoch._broken = self.plan.flat and self.position > 0
        return epoch

    def _checkpoint(self, identity: str) -> Checkpoint:
        stages = self._stages_at(self.position)
        if self.method in ("exact", "lanes") or self._planner:  # What was taken is a prefix, whoever took it.
            stages = [(1, self.position)]
        if len(stages) > checkpoints.MOST_STAGES:
            raise CheckpointError(
                f"The number of ranks has changed over {checkpoints.MOST_STAGES} times in this epoch, which "
                "a checkpoint can't hold. Go on with the next epoch."
            )
        self._forget_marks()
        shuffle = self.shuffle or Shuffle(*self.seed, None)
        mark = self._marks[0] if self._marks else None
        facts = (self.method, shuffle.seed, shuffle.epoch, shuffle.window, stages, mark)
        batches = self._planner.identity if self._planner and identity else None
        return Checkpoint(2 if batches else 1, identity, *facts, batches)

    def _forget_marks(self) -> None:
        while len(self._marks) > 1 and self._marks[1][0] <= self.position:
            self._marks.popleft()

    def _note(self, mark: Mark) -> None:
        self._marks.append(mark)
        self._forget_marks()

    @cached_property
    def _order(self) -> Order:
        schedule = self.schedule if self.options.world_size > 1 else None
        assert not isinstance(schedule, Deal)
        return Order(self.method, self._key, self._window, self._stages_at(self.start), schedule)

    @property
    def _mark(self) -> Mark | None:
        return self._saved.mark if self._saved and self.start else None

    @property
    def _streams(self) -> bool:
        """Whether to read the shards as they come. Counting first would read foreign ones twice."""
        if self.method != "ordered" or not self.plan.streamable or self._planner:
            return self.method == "lanes"
        alone = all(ranks == 1 for ranks, _ in self._order.stages)
        return (
            alone and self.plan.whole and not self.plan.listed and (self._mark is not None or not self.start)
        )

    def _check(self) -> None:
        """Refuse a checkpoint whose numbers can't be of this dataset."""
        if not self._streams:
            if self.start > self.plan.rows.count():
                raise checkpoints.malformed("it has read more samples than there are")
        elif not self.plan.whole or not self.plan.streamable or self._planner:
            raise checkpoints.malformed("its order doesn't suit the dataset")
        elif self._mark:
            count = 1 if self.method == "ordered" else streams.count_for(len(self.plan.shards))
            if len(self._mark[1]) != count:
                raise checkpoints.malformed("its mark doesn't suit the dataset")

    def _records(self, steps: WholeSteps | None) -> Iterator[Any]:
        keep_freed_memory()
        strict = self.options.on_error == "raise"
        if self._planner:
            return self._of_deal(strict)
        if self._streams:
            return streams.records(self.plan.shards, self._order, self._mark, strict, self._note)
        return prefetch.records(self.plan, self._order, strict, steps)

    def _dealt(self) -> Iterator[Chunk]:
        assert isinstance(self.schedule, Deal)
        return map(self.plan.rows.resolve, self.schedule.positions())

    def _of_deal(self, strict: bool) -> Iterator[Any]:
        window = self._window or AUTO_WINDOW
        reader = self.plan.reader(strict=strict, budget=min(window, AUTO_WINDOW))
        if not self.plan.local:
            return reader.read_remote(reader.bounded(reader.opened(self._dealt(), ahead=0), 2 * window))
        most = 2 * window if self.plan.compressed else min(window, RANGE)
        step = max(most // self.plan.sample_size, 1)
        parts = (
            (a[at : at + step], b[at : at + step]) for a, b in self._dealt() for at in range(0, len(a), step)
        )
        return reader.read_from_disk(reader.bounded(parts, 2 * window), None)

    def steps(self, *, read: bool = True) -> Iterator[Step]:
        """Yield this rank's steps. Without `read`, their records name the rows but hold no data."""
        if read:
            return self._steps(self._records(None))
        if self._planner:
            return self._steps(Records.at(*chunk, []) for chunk in self._dealt())
        return self._steps(prefetch.unread(self.plan, self._order))

    def steps_or_batches(self, allocate: Allocate = np.empty) -> Iterator[Step | Ready]:
        """Like `steps`, but the reader decodes those that it can while it reads them."""
        size, decoder = self.options.batch_size, self.plan.only_decodes
        if size is None or decoder is None or self.plan.needs_draws or self._planner or self._streams:
            return self.steps()
        # On several ranks, the last two steps may be short.
        whole = (self.schedule.steps - 2 * (self.options.world_size > 1)) * size
        return self._steps(self._records(WholeSteps(decoder, size, whole, allocate)))

    def _check_tail(self) -> None:
        if not (left := self.schedule.remaining - self.schedule.taken):
            return
        cause = f"{self.options.world_size} ranks must take the same number of steps"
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
        if (self.shuffle or ranks > 1) and not self.start:  # A checkpoint keeps the order that it has.
            self.plan.check_weights("Shuffling" if self.shuffle else "Reading on several ranks")
        if ranks > 1 and not (self.options.sizing or self.options).drop_last:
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
