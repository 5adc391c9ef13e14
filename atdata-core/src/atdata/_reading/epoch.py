"""One rank's pass over a dataset: which records it gets at each step, and how far it has come."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._orders import checkpoint as checkpoints
from atdata._orders.checkpoint import Checkpoint, Method
from atdata._orders.order import Order
from atdata._orders.permutation import Words, key_of, scramble
from atdata._orders.schedule import Schedule, Stage, share, share_start
from atdata._reading import prefetch, streams
from atdata._reading.options import Options, Shuffle
from atdata._reading.plan import Plan, after_flat_map
from atdata._reading.streams import Mark
from atdata._samples.batch import SampleBatch
from atdata._samples.stacking import Allocate
from atdata._shards.reader import Read, WholeSteps, keep_freed_memory
from atdata._shards.records import Records
from atdata._shards.table import Table
from atdata.errors import CheckpointError, _warn

# Without batches, samples are still decoded some at a time: few at first, so that `head` stays cheap.
_MOST_AT_ONCE = 256
_MOST_BYTES_AT_ONCE = 512 << 10


@dataclass
class Step:
    records: Records
    start: int
    stop: int
    """The positions before and after it, counting the samples of all ranks."""
    draws: Words | None = None
    """A random number for each record, where decoding needs one."""

    def part(self, places: Any, start: int, stop: int) -> Step:
        """Return some of its records, given by a slice or by their places."""
        records = self.records[places] if isinstance(places, slice) else self.records.take(places)
        return Step(records, start, stop, None if self.draws is None else self.draws[places])


def draws_at(plan: Plan, positions: Ints, key: int = 0) -> Words | None:
    return scramble(positions, key_of("draws", key)) if plan.needs_draws else None


@dataclass
class Ready:
    """A step that needs no more work."""

    batch: SampleBatch[Any]
    start: int
    stop: int


class Epoch:
    def __init__(
        self, plan: Plan, options: Options, shuffle: Shuffle | None, saved: Checkpoint | None = None
    ) -> None:
        self.plan, self.options, self.shuffle, self._saved = plan, options, shuffle, saved
        self._stages: list[Stage] = [stage for stage in saved.stages if stage[1]] if saved else []
        self.start = sum(taken for _, taken in self._stages)
        self.position = self.start
        """Samples that the consumers of all ranks have received. The reader of the steps keeps it."""
        self._marks: deque[Mark] = deque([saved.mark] if saved and saved.mark else [])
        self.draw_key = key_of("shuffle", shuffle.seed, shuffle.epoch) if shuffle else 0
        """Random decoding depends on it. A loader that doesn't shuffle sets one for each epoch."""
        self._broken = False
        if options.world_size > 1:
            plan.length("Reading on several ranks")
        if shuffle and shuffle.window is None and (plan.compressed or not plan.local) and plan.forward_only:
            raise plan.not_seekable("An exact shuffle needs ranged reads", "pass window='auto'")

    def resumed(self, state: Mapping[str, Any]) -> Epoch:
        """Return the pass that goes on from a saved state."""
        if self.plan.flat:
            raise after_flat_map("Resuming")
        saved, shuffle = checkpoints.parse(state), self.shuffle
        if saved.dataset != self.plan.identity:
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
        epoch = Epoch(self.plan, self.options, shuffle, saved)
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
        if plan.whole and self.options.world_size == 1 and not plan.ours and not plan.has_tables:
            return "lanes"
        return "windows" if plan.forward_only else "blocks"

    @property
    def workers_can_read(self) -> bool:
        """Whether other processes can read a step's rows as cheaply as this one."""
        plan = self.plan
        by_blocks = any(isinstance(leaf, Table) and leaf.by_blocks for leaf in plan.leaves)
        return (
            self.method in ("ordered", "exact") and plan.local and not by_blocks and plan.forward_only is None
        )

    @cached_property
    def schedule(self) -> Schedule:
        options = self.options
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
        epoch = Epoch(self.plan, self.options, self.shuffle, saved)
        # A position can't tell how many of one sample's results were delivered.
        epoch.draw_key, epoch._broken = self.draw_key, self.plan.flat and self.position > 0
        return epoch

    def _checkpoint(self, identity: str) -> Checkpoint:
        stages = self._stages_at(self.position)
        if self.method in ("exact", "lanes"):  # What was taken is a prefix, whoever took it.
            stages = [(1, self.position)]
        if len(stages) > checkpoints.MOST_STAGES:
            raise CheckpointError(
                f"The number of ranks has changed over {checkpoints.MOST_STAGES} times in this epoch, which "
                "a checkpoint can't hold. Go on with the next epoch."
            )
        self._forget_marks()
        shuffle = self.shuffle or Shuffle(0, 0, None)
        mark = self._marks[0] if self._marks else None
        facts = (self.method, shuffle.seed, shuffle.epoch, shuffle.window, stages, mark)
        return Checkpoint(checkpoints.VERSION, identity, *facts)

    def _forget_marks(self) -> None:
        while len(self._marks) > 1 and self._marks[1][0] <= self.position:
            self._marks.popleft()

    def _note(self, mark: Mark) -> None:
        self._marks.append(mark)
        self._forget_marks()

    @cached_property
    def _order(self) -> Order:
        shuffle, schedule = self.shuffle, self.schedule if self.options.world_size > 1 else None
        key = key_of("shuffle", shuffle.seed, shuffle.epoch) if shuffle else 0
        return Order(
            self.method, key, shuffle.window if shuffle else None, self._stages_at(self.start), schedule
        )

    @property
    def _mark(self) -> Mark | None:
        return self._saved.mark if self._saved and self.start else None

    @property
    def _streams(self) -> bool:
        """Whether to read the shards as they come. Counting first would read foreign ones twice."""
        if self.method != "ordered" or self.plan.has_tables:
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
        elif not self.plan.whole or self.plan.has_tables:
            raise checkpoints.malformed("its order doesn't suit the dataset")
        elif self._mark:
            count = 1 if self.method == "ordered" else streams.count_for(len(self.plan.shards))
            if len(self._mark[1]) != count:
                raise checkpoints.malformed("its mark doesn't suit the dataset")

    def _records(self, steps: WholeSteps | None) -> Iterator[Any]:
        keep_freed_memory()
        strict = self.options.on_error == "raise"
        if self._streams:
            return streams.records(self.plan.shards, self._order, self._mark, strict, self._note)
        return prefetch.records(self.plan, self._order, strict, steps)

    def steps(self, *, read: bool = True) -> Iterator[Step]:
        """Yield this rank's steps. Without `read`, their records name the rows but hold no data."""
        return self._steps(self._records(None) if read else prefetch.unread(self.plan, self._order))

    def steps_or_batches(self, allocate: Allocate = np.empty) -> Iterator[Step | Ready]:
        """Like `steps`, but the reader decodes those that it can while it reads them."""
        size, [first, *others] = self.options.batch_size, self.plan.branches
        if size is None or others or first.operations or self.plan.needs_draws or self._streams:
            return self.steps()
        # On several ranks, the last two steps may be short.
        whole = (self.schedule.steps - 2 * (self.options.world_size > 1)) * size
        return self._steps(self._records(WholeSteps(first.decoder, size, whole, allocate)))

    def _steps(self, chunks: Iterator[Any]) -> Iterator[Any]:
        ranks, size = self.options.world_size, self.options.batch_size
        if self._broken:
            raise after_flat_map("Going on after an error")
        if self.shuffle or ranks > 1:
            self.plan.warn_of_weights("Shuffling" if self.shuffle else "Reading on several ranks")
        if (
            ranks > 1
            and not self.options.drop_last
            and (left := self.schedule.remaining - self.schedule.taken)
        ):
            _warn(
                f"The last {left} of this epoch's samples are left out, since {ranks} ranks must take the "
                "same number of steps. Pass equal_steps=False to keep them."
            )
        if size is None:
            return self._runs(chunks, self.start + self.schedule.taken if ranks > 1 else None)
        return self._batches(chunks, self.schedule.totals() if ranks > 1 else repeat(size))

    def _batches(self, chunks: Iterator[Read], totals: Iterable[int]) -> Iterator[Step | Ready]:
        rank, ranks, position = self.options.rank, self.options.world_size, self.start
        chunk: Any = None
        used = 0
        for total in totals:
            parts: list[Records] = []
            wanted = share(total, ranks, rank)
            while wanted:
                if chunk is None or used == len(chunk):
                    chunk = None  # Lets a whole window go before the next one is read.
                    chunk, used = next(chunks, None), 0
                    if chunk is None:
                        break
                if type(chunk) is SampleBatch:
                    yield Ready(chunk, position, position + total)
                    chunk, wanted = None, 0
                    break
                parts.append(chunk[used : used + wanted])
                used, wanted = used + len(parts[-1]), wanted - len(parts[-1])
            if parts:
                first = position + share_start(total, ranks, rank)
                yield self._step(Records.join(parts), position, position + total - wanted, first, 1)
            if wanted:
                return
            position += total

    def _runs(self, chunks: Iterator[Records], end: int | None) -> Iterator[Step]:
        position, most, together = self.start, 1, self.plan.mapped_together
        rank, ranks = self.options.rank, self.options.world_size
        for chunk in _in_multiples(chunks, together) if together > 1 else chunks:
            used = 0
            while used < len(chunk):
                first = int(chunk[used : used + 1].lengths[0])
                fitting = _MOST_BYTES_AT_ONCE // (first + 1) + 1 if first else 16
                records = chunk[used : used + max(min(most, fitting) // together, 1) * together]
                stop = position + len(records) * ranks
                yield self._step(
                    records, position, stop if end is None else min(stop, end), position + rank, ranks
                )
                position, used, most = stop, used + len(records), min(2 * most, _MOST_AT_ONCE)
            del chunk

    def _step(self, records: Records, start: int, stop: int, first: int, stride: int) -> Step:
        """The records have the positions `first`, `first + stride` and so on."""
        if not self.plan.needs_draws:
            return Step(records, start, stop)
        return Step(
            records, start, stop, draws_at(self.plan, first + stride * np.arange(len(records)), self.draw_key)
        )


def _in_multiples(chunks: Iterator[Records], size: int) -> Iterator[Records]:
    """Move the cuts between chunks, so that a function of `size` samples gets that many."""
    held: list[Records] = []
    for chunk in chunks:
        held.append(chunk)
        if (count := sum(map(len, held))) >= size:
            chunk, cut = Records.join(held), count - count % size
            held = [chunk[cut:].lean()] if cut < count else []
            yield chunk[:cut]
    if held:
        yield Records.join(held)


def steps_in_order(plan: Plan) -> Iterator[Step]:
    """Yield the steps of one plain pass, for a caller that keeps no checkpoint."""
    epoch = Epoch(plan, Options(), None)
    for step in epoch.steps():
        epoch.position = step.start
        yield step
