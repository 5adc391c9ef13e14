"""From one step's records to its samples or its batch. This is the part that runs in workers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from atdata._ints import grouped
from atdata._reading.epoch import Step
from atdata._reading.options import Options
from atdata._reading.plan import Branch, Filter, Map, Plan
from atdata._samples.batch import SampleBatch, from_samples
from atdata._samples.decoder import Decoder
from atdata._samples.kinds import Mismatch, describe
from atdata._samples.layout import TOO_DEEP
from atdata._samples.members import Unreadable
from atdata._samples.sample import DictSample, from_plain, kind_of, to_plain
from atdata._samples.spans import BUFFER
from atdata._samples.stacking import Allocate
from atdata._shards import tar
from atdata._shards.grouping import key_of, open_record
from atdata._shards.records import Block, Lost, Records
from atdata.errors import AtdataError, SchemaError, ShardError

_DROPPED: Any = object()


@dataclass
class Outcome:
    items: SampleBatch[Any] | list[Any]
    """A batch, or samples that may still have to be made into one."""
    start: int
    stop: int
    places: list[int] | None = None
    """Which of the step's records the samples came from, unless it is all of them."""
    skipped: list[str] = field(default_factory=list)
    error: BaseException | None = None
    """To be raised after the items."""


@dataclass
class _Failed:
    error: AtdataError


def run_step(plan: Plan, step: Step, options: Options, allocate: Allocate = np.empty) -> Outcome:
    records, batched = step.records, options.batch_size is not None
    first = plan.branches[0]
    simple = len(plan.branches) == 1 and not first.operations
    if simple and batched and (batch := _batch(first.decoder, records, allocate)) is not None:
        return Outcome(batch, step.start, step.stop)
    if len(plan.branches) == 1:
        branches = [first] * len(records)
        samples, sound = _decode(plan, first.decoder, records, options)
    else:
        branches, samples, sound = _decode_by_branch(plan, records, options)
    outcome = Outcome(samples, step.start, step.stop)
    if not (simple and sound):
        _operate(plan, branches, records, outcome, options)
    # A single rank fills up what was dropped. Several can't, or their steps would drift apart.
    if batched and outcome.error is None and (outcome.places is None or options.world_size > 1):
        try:
            outcome.items = from_samples(list(outcome.items), first.decoder.layout, allocate)
        except SchemaError as error:
            outcome.items, outcome.error = (
                [],
                SchemaError(f"{place(plan, records, 0)}, and the rest of its batch: {error}"),
            )
    return outcome


def place(plan: Plan, records: Records, number: int) -> str:
    shard = plan.shards[records.shards[number]]
    key = key_at(records, number)
    return f"{shard}, sample {f'number {records.rows[number]:,}' if key is None else repr(key)}"


def key_at(records: Records, number: int) -> str | None:
    buffer = records.buffers[records.table[number, BUFFER]]
    if isinstance(buffer, Block):
        return buffer.key(int(records.starts[number]))
    try:
        return key_of(records.view(number), records.solo)
    except (EOFError, TypeError, tar.BadHeader):
        return None


def _batch(decoder: Decoder, records: Records, allocate: Allocate) -> SampleBatch[Any] | None:
    if fast := _fast(decoder, records):
        return decoder.batch(*fast, allocate)
    blocks = records.by_block()
    block = blocks[0][0] if len(blocks) == 1 else None
    return block.batch(records.starts, decoder, allocate) if block else None


def _fast(decoder: Decoder, records: Records) -> tuple[Records, list[str], int] | None:
    """Return the decoder's arguments, if each record is one msgpack member."""
    solo = records.solo
    if solo is None or solo.extension != "msgpack" or decoder.layout is None:
        return None
    keys = [key_of(record, solo) for record in records.views()] if decoder.needs_keys else []
    return records, keys, solo.skip


def _decode(plan: Plan, decoder: Decoder, records: Records, options: Options) -> tuple[list[Any], bool]:
    """Return a sample or a `_Failed` for each record, and whether all are samples."""
    if blocks := records.by_block():
        mixed: list[Any] = [None] * len(records)
        for block, places, some in blocks:
            found = block.samples(some.starts, decoder) if block else _decode(plan, decoder, some, options)[0]
            for at, sample in zip(places.tolist(), found, strict=True):
                mixed[at] = _Failed(sample) if isinstance(sample, AtdataError) else sample
        return mixed, not any(type(sample) is _Failed for sample in mixed)
    fast = _fast(decoder, records)
    samples = decoder.samples(*fast) if fast else None
    if samples is not None:
        return samples, True
    samples = [_decode_one(plan, decoder, records, number, options) for number in range(len(records))]
    return samples, not any(type(sample) is _Failed for sample in samples)


def _decode_by_branch(plan: Plan, records: Records, options: Options) -> tuple[list[Branch], list[Any], bool]:
    numbers = plan.branch_numbers(records.shards)
    samples: list[Any] = [None] * len(records)
    for number, places in grouped(numbers).items():
        decoded, _ = _decode(plan, plan.branches[number].decoder, records.take(places), options)
        for at, sample in zip(places.tolist(), decoded, strict=True):
            samples[at] = sample
    return [plan.branches[number] for number in numbers.tolist()], samples, False


def _decode_one(plan: Plan, decoder: Decoder, records: Records, number: int, options: Options) -> Any:
    record, solo = records.record(number), records.solo
    if isinstance(record, Lost):
        return _Failed(ShardError(record.problem))
    error: AtdataError
    try:
        if solo is None:
            return decoder.members.sample(*open_record(record))
        key = key_of(record, solo) if decoder.needs_keys or solo.extension != decoder.codec else ""
        return decoder.members.sample(key, {solo.extension: record[solo.skip :]})
    except Mismatch as mismatch:
        error = SchemaError(
            f"{place(plan, records, number)}: {mismatch.explain(decoder.sample_type.__name__)}"
        )
        error.__cause__ = mismatch.__cause__
        if "members are" in mismatch.problem and options.on_error == "raise":
            # The member may lie further on in a badly sorted tar, which is then the thing to report.
            problem = plan.shards[records.shards[number]].offsets().problem
            error = ShardError(problem) if problem else error
    except RecursionError:
        error = SchemaError(f"{place(plan, records, number)} {TOO_DEEP}.")
    except Unreadable as unreadable:
        error = ShardError(
            f"{place(plan, records, number)}: {unreadable}. Restore the shard, or skip such samples "
            "with on_error='warn'."
        )
    except (EOFError, tar.BadHeader):
        error = ShardError(f"{place(plan, records, number)} is not where it was. Load the dataset again.")
    return _Failed(error)


def _operate(
    plan: Plan, branches: list[Branch], records: Records, outcome: Outcome, options: Options
) -> None:
    """Apply the views' functions, and take out what failed or was filtered."""
    samples, places = [], []
    for number, (branch, sample) in enumerate(zip(branches, outcome.items, strict=True)):
        try:
            if type(sample) is not _Failed and branch.operations:
                sample = _apply(plan, branch, sample, records, number, options)
        except Exception as error:
            error.add_note(f"While processing {place(plan, records, number)}.")
            outcome.error = error
            break
        if type(sample) is _Failed:
            if options.on_error == "raise":
                outcome.error = sample.error
                break
            outcome.skipped.append(str(sample.error))
        elif sample is not _DROPPED:
            samples.append(sample)
            places.append(number)
    outcome.items, outcome.places = samples, places if len(places) < len(records) else None


def _apply(plan: Plan, branch: Branch, sample: Any, records: Records, number: int, options: Options) -> Any:
    mapped = False
    for operation in branch.operations:
        if isinstance(operation, Filter):
            if not operation.predicate(sample):
                return _DROPPED
        elif isinstance(operation, Map):
            sample, mapped = operation.function(sample), True
            if type(sample) is dict:
                sample = DictSample(sample)
            if sample is None or not isinstance(sample, operation.returns or object):
                expected = operation.returns.__name__ if operation.returns else "a sample"
                raise SchemaError(
                    f"{place(plan, records, number)}: the function given to map returned "
                    f"{describe(sample)}, not {expected}."
                )
        elif mapped:
            sample = from_plain(
                kind_of(operation.decoder.sample_type), to_plain(kind_of(type(sample)), sample)
            )
            sample = DictSample(sample) if type(sample) is dict else sample
        else:  # The new type may read fields that the old one left out.
            [sample], _ = _decode(plan, operation.decoder, records[number : number + 1], options)
            if type(sample) is _Failed:
                break
    return sample
