"""Samples that no `map` has touched, together with their records, so that a copy keeps files and keys."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from atdata._publishing.marked_files import marked_files, untouched_by
from atdata._reading.decoding import key_at
from atdata._reading.epoch import steps_in_order
from atdata._reading.options import Options
from atdata._reading.plan import Branch, Plan
from atdata._reading.run_step import Outcome, run_step
from atdata._reading.steps import Step
from atdata._samples.members import MEMBERS, MemberReader, Members
from atdata._shards.grouping import key_of, open_record
from atdata._shards.table import Table

_NUMBER = re.compile(r"\d{6,}")
_SHARD_NUMBER = re.compile(r"-\d{6,}[^/]*$")
_AT_ONCE = 64
"""Records that are decoded together. Their pixels may take a hundred times their bytes."""


@dataclass(slots=True)
class Original:
    sample: Any
    key: str | None
    """None if it is a number of ours that a copy should count afresh."""
    members: Members
    reader: MemberReader
    files: dict[str, Any] | None = None
    """Of a row that is no tar record, and so has no members: the stored values of its marked fields."""


def with_originals(plan: Plan, step: Step, outcome: Outcome, *, renumber: bool = False) -> list[Any]:
    """Return an outcome's samples, each as an `Original` if it is just what its record holds."""
    items, readers = list(outcome.items), list(map(_reader_of, plan.branches))
    if not any(readers):
        return items
    records, single = step.records, step.records.single
    places = range(len(items)) if outcome.places is None else outcome.places
    shards, branches = records.shards.tolist(), plan.branch_numbers(records.shards).tolist()
    renumber = renumber or not _one_split(tuple(shard.file.url for shard in plan.shards))
    files = None
    for number, place in enumerate(places):
        shard, reader = plan.shards[shards[place]], readers[branches[place]]
        if reader is None:
            continue
        if isinstance(shard, Table):
            files, own = files or marked_files(plan, records), key_at(plan, records, place)
            named = own if own and not _NUMBER.fullmatch(own) else None
            items[number] = Original(items[number], named, {}, reader, files[place])
            continue
        record = records.view(place)
        key, members = (
            (key_of(record, single), {single.extension: record[single.skip :]})
            if single
            else open_record(record)
        )
        counted = renumber and shard.entry is not None and shard.ours and _NUMBER.fullmatch(key)
        items[number] = Original(items[number], None if counted else key, members, reader)
    return items


def originals(plan: Plan, *, renumber: bool = False) -> Iterator[Any]:
    """Yield all samples in order, as `with_originals` gives them."""
    for step in steps_in_order(plan):
        # A batched map decides itself how its rows are cut.
        size = _AT_ONCE if all(map(_reader_of, plan.branches)) else max(len(step.records), 1)
        for at in range(0, len(step.records), size):
            part = step.part(slice(at, at + size), step.start + at, min(step.start + at + size, step.stop))
            outcome = run_step(plan, part, Options())
            yield from with_originals(plan, part, outcome, renumber=renumber)
            if outcome.error is not None:
                raise outcome.error


def codec_for(plan: Plan, codec: str) -> str:
    """Return the codec under which a copy's members mean what they meant in the plan."""
    readers = list(map(_reader_of, plan.branches))
    if not all(readers) or codec not in ("msgpack", MEMBERS):
        return codec
    if all(reader and reader.codec == MEMBERS for reader in readers):
        return MEMBERS
    if codec == MEMBERS and all(reader and reader.layout is None for reader in readers):
        # Another program's JSON would be taken for our map of fields.
        first = next(originals(plan), None)
        if isinstance(first, Original) and first.members and not first.reader.held_document(first.members):
            return "msgpack"
    return codec


def _reader_of(branch: Branch) -> MemberReader | None:
    decoder = untouched_by(branch)
    return decoder.members if decoder else None


@lru_cache(maxsize=2)
def _one_split(urls: tuple[str, ...]) -> bool:
    """Whether these shards were numbered together. The numbers of two splits would clash."""
    return len({_SHARD_NUMBER.sub("", url) for url in urls}) == 1 and len(set(urls)) == len(urls)
