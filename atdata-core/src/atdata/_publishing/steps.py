"""Cutting a dataset into steps for writing, and turning a step into encoded samples, in any process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from atdata import _forwarded
from atdata._publishing.encoder import Key, SplitEncoder, copied_key
from atdata._publishing.originals import copies_records, keys_in_copy, originals
from atdata._reading.branch import Branch, Retype
from atdata._reading.epoch import Epoch
from atdata._reading.options import Options
from atdata._reading.plan import Plan
from atdata._reading.scan import ViewBlock, decoded
from atdata._reading.steps import Step, draws_at
from atdata._samples.file_tracker import FileTracker
from atdata._samples.sample import DictSample
from atdata._shards.records import Records

_MOST_ROWS = 1024
_MOST_BYTES = 1 << 20
_GROWTH = 32


def steps_of(plan: Plan, options: Options, start: int, offset: int, key: int) -> Iterator[Step]:
    """Yield the steps from `start`, where one began, on. Draws go by `key`, and by positions from `offset`.

    They depend on the rows alone, so a function gets the same batches wherever it runs, and after a resume.
    A step is a small share of what came before it, which keeps workers evenly busy however many rows follow.
    """
    epoch = Epoch(plan.with_branches(_without_functions), options, None, seed=(0, 0))
    if start:
        epoch.position = start
        epoch = epoch.again()
    together = plan.mapped_together
    held: list[Records] = []
    count = size = 0

    def cut(rows: int) -> Step:
        nonlocal held, count, size, start
        records = Records.join(held)
        rest, first, start = records[rows:], start, start + rows
        if len(rest) and len(rest.buffers) > 1:  # Each join would pass on the buffers of all before it.
            rest = rest.trimmed()
        held, count, size = [rest] if len(rest) else [], len(rest), int(rest.lengths.sum())
        return Step(records[:rows], first, start, draws_at(plan, offset + np.arange(first, start), key))

    for read in epoch.steps():
        epoch.position = read.start
        held.append(read.records)
        count, size = count + len(read.records), size + int(read.records.lengths.sum())
        while count >= together:
            most = max(min(start // _GROWTH, _MOST_ROWS) // together, 1) * together
            if size > _MOST_BYTES:
                fitting = int(np.searchsorted(np.cumsum(Records.join(held).lengths), _MOST_BYTES, "right"))
                most = min(most, max(fitting // together, 1) * together)
            if count < most:
                break
            yield cut(most)
    if count:
        yield cut(count)


def _without_functions(branch: Branch) -> Branch:
    return replace(branch, operations=tuple(step for step in branch.operations if isinstance(step, Retype)))


@dataclass
class Encoded:
    """What came of a step."""

    samples: list[Any] = field(default_factory=list)
    """The arguments of `SplitEncoder.add` for each."""
    places: list[int] | None = None
    """Which of the step's rows each came from, unless it is one from each."""
    sample_type: type | None = None
    """Of the first."""
    names: list[Any] | None = None
    """The first one's fields, if it has no class."""
    skipped: list[str] = field(default_factory=list)
    error: BaseException | None = None
    """To be raised after the samples."""


def type_of(sample: Any) -> type:
    return dict if isinstance(sample, Mapping) else type(sample)


def encoded(plan: Plan, options: Options, step: Step, encoder: SplitEncoder, renumber: bool) -> Encoded:
    if (copies := copies_records(plan)) and plan.sample_type is DictSample:
        encoder.declare(dict)
    # Between dicts and a split with a class, or the other way round, no member is copied as it is.
    copies &= bool(encoder.written().schema) == bool(plan.layout)
    tracker = None if copies else FileTracker(may_defer=True)
    result = decoded(plan, options, tracker, step)
    block = ViewBlock(plan, step, options, tracker is not None and not tracker.empty, result)
    samples, outcome, count = block.sound_samples(), result.outcome, encoder.count
    made = Encoded(
        [], outcome.places, type_of(samples[0]) if samples else None, None, outcome.skipped, outcome.error
    )
    made.names = list(samples[0]) if made.sample_type is dict else None
    single = step.records.single
    documents = tracker.empty if tracker else single is not None and single.extension == "msgpack"
    if documents and (payloads := encoder.encode_plain(samples)):
        made.samples = list(zip(_copied_keys(block, renumber), payloads, strict=True))
        return made
    bare = tracker is not None and tracker.empty  # Then a row carries nothing but its key.
    keys = _copied_keys(block, renumber) if bare else [None] * len(samples)
    try:
        for sample, key in zip(samples if bare else originals(block, renumber), keys, strict=True):
            own, payload = encoder.encode(sample)
            made.samples.append((own or key, payload))
            encoder.count += 1  # Errors name a sample by its number.
    finally:
        encoder.count = count
    return made


def _copied_keys(block: ViewBlock, renumber: bool) -> Sequence[Key]:
    if not block.plan.flat and (numbers := block.numbers(block.keys_at(np.array(block.places, np.int64)))):
        return [None] * len(numbers) if renumber else numbers
    return list(map(copied_key, *keys_in_copy(block, renumber)))


@dataclass(frozen=True)
class Work:
    """What a worker does with a step."""

    plan: Plan
    options: Options
    new_encoder: Callable[[], SplitEncoder]
    declared: type | None
    renumber: bool

    def __call__(self, step: Step) -> Encoded | None:
        """Return None where a sample is refused. Only the caller knows its number, and the split's type."""
        encoder = self.new_encoder()
        if self.declared:
            encoder.declare(self.declared)
        try:
            made = encoded(self.plan, self.options, step, encoder, self.renumber)
        except Exception:
            return None
        made.error = made.error and _forwarded.module("workers").portable(made.error)
        return made
