"""Samples together with what their rows carry, so that a copy keeps keys and files."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from atdata._reading.plan import Plan
from atdata._reading.scan import Files, ViewBlock, scan
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.links import marker_of
from atdata._samples.media import crops_again
from atdata._samples.members import MEMBERS, MemberReader, Members
from atdata._shards.part import CLASHING


@dataclass(slots=True)
class Original:
    sample: Any
    key: str | None
    """None if it is a number of ours that a copy should count afresh."""
    numbered: bool
    """Whether it is a number of ours."""
    files: Files
    """Those that its untouched fields were decoded from."""
    members: Members | None = None
    """Of a sample that is just what a tar record holds."""
    reader: MemberReader | None = None
    cropped: bool = False
    """Whether it comes of a function that was given a crop."""

    def cast_to(self, sample: Any) -> Original:
        """Return it for the `sample` that was made of its own. A field may take a file by a member's name."""
        fields = layout_of(type(sample)).fields if is_sample_type(type(sample)) else []
        taken = {f.name: self.files[n] for f in fields for n in f.members if n in self.files} | self.files
        for field in fields if self.members else ():  # A record's boxes lie in its file, not in the pixels.
            if field.name in taken and marker_of(field):
                object.__setattr__(sample, field.attribute, taken.pop(field.name).data)
        return replace(self, sample=sample, files=taken, members=None, reader=None)


def numbers_clash(plan: Plan) -> bool:
    """Whether two of its parts were numbered apart, so that two rows may have one number."""
    numberings = set(plan.numberings)
    return len(numberings) > 1 or CLASHING in numberings or len(set(map(str, plan.shards))) < len(plan.shards)


def copies_records(plan: Plan) -> bool:
    """Whether each sample is just what a tar record holds, so that its members are all that a copy needs."""
    return plan.streamable and all(branch.untouched for branch in plan.branches)


def keys_in_copy(block: ViewBlock, renumber: bool) -> tuple[list[str | None], list[bool]]:
    """Return the key that each row keeps, and whether that is a number of ours."""
    plan, places = block.plan, block.places
    if plan.flat:
        return [None] * len(places), [True] * len(places)
    keys = block.keys_at(np.array(places, np.int64))
    ours = block.numbered(keys)
    return [None if own else key for key, own in zip(keys, ours, strict=True)] if renumber else keys, ours


def originals(block: ViewBlock, renumber: bool) -> list[Original]:
    samples, plan = block.sound_samples(), block.plan
    rows = list(
        map(
            Original,
            samples,
            *keys_in_copy(block, renumber),
            block.files() if block.with_files else [{}] * len(samples),
        )
    )
    if any(crops_again(layout_of(cls)) for cls in set(plan.given.values())):
        rows = [replace(row, cropped=True) for row in rows]
    if copies_records(plan):
        readers = [branch.decoders[-1].members for branch in plan.branches]
        branches = plan.branch_numbers(block.step.records.shards).tolist()
        for row, place in zip(rows, block.places, strict=True):
            row.members, row.reader = block.members_at(place), readers[branches[place]]
    return rows


def codec_for(plan: Plan, codec: str) -> str:
    """Return the codec under which a copy's members mean what they meant in the plan."""
    readers = [branch.decoders[-1].members for branch in plan.branches]
    if not copies_records(plan) or codec not in ("msgpack", MEMBERS):
        return codec
    if all(reader.codec == MEMBERS for reader in readers):
        return MEMBERS
    if codec == MEMBERS and all(reader.layout is None for reader in readers):
        # Another program's JSON would be taken for our map of fields.
        first = next(scan(plan, seed=0), None)
        if first is not None and not readers[0].held_document(first.members_at(0) or ()):
            return "msgpack"
    return codec
