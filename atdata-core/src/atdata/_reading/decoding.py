"""From records to samples or a batch, whichever kind of shard they came from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

from atdata._ints import grouped
from atdata._reading.plan import Plan
from atdata._samples.batch import SampleBatch
from atdata._samples.decoder import Decoder
from atdata._samples.layout import TOO_DEEP
from atdata._samples.media import Draws
from atdata._samples.mismatch import Mismatch, Unreadable
from atdata._samples.spans import BUFFER
from atdata._samples.stacking import Allocate
from atdata._shards import tar
from atdata._shards.grouping import key_of, open_record
from atdata._shards.opening import open_records
from atdata._shards.records import Lost, Records
from atdata._shards.table import Table
from atdata.errors import AtdataError, SchemaError, ShardError


@dataclass
class Failed:
    """Takes the place of a sample that is damaged, or not of its type."""

    error: AtdataError


def place(plan: Plan, records: Records, number: int) -> str:
    shard, key = plan.shards[records.shards[number]], key_at(plan, records, number)
    return f"{shard}, sample {f'number {records.rows[number]:,}' if key is None else repr(key)}"


def key_at(plan: Plan, records: Records, number: int) -> str | None:
    shard = plan.shards[records.shards[number]]
    try:
        if isinstance(shard, Table):
            return shard.key(records.buffers[records.table[number, BUFFER]], int(records.starts[number]))
        return key_of(records.view(number), records.single)
    except (EOFError, TypeError, tar.BadHeader):
        return None


def batch_of(
    plan: Plan, decoder: Decoder, records: Records, allocate: Allocate, draws: Draws
) -> SampleBatch[Any] | None:
    """Return None unless the records are sound, and go straight into columns."""
    if fast := _fast(decoder, records):
        return decoder.batch(*fast, allocate, draws)
    if opened := open_records(records, decoder):
        return decoder.member_batch(opened, allocate, draws)
    blocks = records.by_block()
    if len(blocks) == 1 and (block := blocks[0][0]) is not None:
        return _table(plan, records).batch(block, records.starts, decoder, allocate, draws)
    return None


def samples_of(plan: Plan, records: Records, strict: bool, draws: Draws) -> list[Any]:
    """Return a sample or a `Failed` for each record, by the decoder of its branch."""
    if len(plan.branches) == 1:
        return decode(plan, plan.branches[0].decoder, records, strict, draws)
    samples: list[Any] = [None] * len(records)
    for number, places in grouped(plan.branch_numbers(records.shards)).items():
        decoded = decode(
            plan, plan.branches[number].decoder, records.take(places), strict, taken(draws, places)
        )
        for at, sample in zip(places.tolist(), decoded, strict=True):
            samples[at] = sample
    return samples


def decode(plan: Plan, decoder: Decoder, records: Records, strict: bool, draws: Draws) -> list[Any]:
    if blocks := records.by_block():
        mixed: list[Any] = [None] * len(records)
        for block, places, some in blocks:
            if block is None:
                found = decode(plan, decoder, some, strict, taken(draws, places))
            else:
                found = _table(plan, some).samples(block, some.starts, decoder, taken(draws, places))
            for at, sample in zip(places.tolist(), found, strict=True):
                mixed[at] = Failed(sample) if isinstance(sample, AtdataError) else sample
        return mixed
    fast = _fast(decoder, records)
    samples = decoder.samples(*fast, draws) if fast else None
    if not fast and not decoder.media and (opened := open_records(records, decoder)):
        samples = decoder.member_samples(opened, draws)
    if samples is not None:
        return samples
    return [_decode_one(plan, decoder, records, number, strict, draws) for number in range(len(records))]


def taken(draws: Draws, places: Any) -> Draws:
    return None if draws is None else draws[places]


def _table(plan: Plan, records: Records) -> Table:
    return cast(Table, plan.shards[records.shards[0]])


def _fast(decoder: Decoder, records: Records) -> tuple[Records, list[str], int] | None:
    """Return the decoder's arguments, if each record is one msgpack member."""
    single = records.single
    if single is None or single.extension != "msgpack" or decoder.layout is None:
        return None
    keys = [key_of(record, single) for record in records.views()] if decoder.needs_keys else []
    return records, keys, single.skip


def _decode_one(
    plan: Plan, decoder: Decoder, records: Records, number: int, strict: bool, draws: Draws
) -> Any:
    record, single = records.record(number), records.single
    if isinstance(record, Lost):
        return Failed(ShardError(record.problem))
    error: AtdataError
    draw = 0 if draws is None else int(draws[number])
    try:
        if single is None:
            return decoder.members.sample(*open_record(record), draw)
        key = key_of(record, single) if decoder.needs_keys or single.extension != decoder.codec else ""
        return decoder.members.sample(key, {single.extension: record[single.skip :]}, draw)
    except Mismatch as mismatch:
        error = SchemaError(
            f"{place(plan, records, number)}: {mismatch.explain(decoder.sample_type.__name__)}"
        )
        error.__cause__ = mismatch.__cause__
        if "members are" in mismatch.problem and strict:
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
    return Failed(error)
