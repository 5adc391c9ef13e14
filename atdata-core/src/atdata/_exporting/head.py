"""A dataset's first samples, with their keys and the media files that they were decoded from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from atdata._publishing.originals import Original, with_originals
from atdata._reading.decoding import key_at
from atdata._reading.epoch import steps_in_order
from atdata._reading.options import Options
from atdata._reading.plan import Plan
from atdata._reading.run_step import run_step
from atdata._samples.files import format_of
from atdata._samples.kinds import required
from atdata._samples.media import Media

_AT_ONCE = 64


@dataclass(frozen=True)
class HeadRow:
    sample: Any
    key: str | None = None
    named: bool = False
    """Whether the key is more than a number that we gave."""
    files: dict[str, bytes] = field(default_factory=dict)
    """By the name of their field."""


class TooFew(Exception):
    """A lazy filter has dropped so many samples that the search was given up."""


def head_rows(
    plan: Plan, count: int, *, searched: int | None = None, skip: Callable[[str], None] | None = None
) -> Iterator[HeadRow]:
    """Yield up to `count` samples. With `skip`, a damaged one is reported there, and counts as one."""
    options, left = Options(on_error="warn" if skip else "raise"), count
    for step in steps_in_order(plan) if count else ():
        at = 0
        while at < len(step.records):
            stop = min(at + min(left, _AT_ONCE), len(step.records))
            part, at = step.part(slice(at, stop), step.start + at, step.start + stop), stop
            outcome = run_step(plan, part, options)
            items = with_originals(plan, part, outcome)[:left]
            for item, place in zip(items, outcome.places or range(len(items)), strict=False):
                key, shard = key_at(plan, part.records, place), plan.shards[part.records.shards[place]]
                named = key is not None and not (shard.ours and len(key) >= 6 and key.isdigit())
                if isinstance(item, Original):
                    yield HeadRow(item.sample, key, named, _files(item))
                else:
                    yield HeadRow(item, key, named)
            for problem in outcome.skipped if skip else ():
                skip(problem)  # type: ignore[misc]
            if (left := left - len(items) - len(outcome.skipped)) <= 0:
                return
            if outcome.error is not None:
                raise outcome.error
            if searched and part.stop >= searched:
                raise TooFew(f"The filter keeps {count - left} of the first {part.stop:,} samples.")


def _files(original: Original) -> dict[str, bytes]:
    layout, found = original.reader.layout, dict(original.members)
    if original.files is not None:
        found = original.files
    elif layout is not None:
        document, taken, _ = original.reader.sources(original.members)
        pairs = list(zip(layout.fields, taken, strict=True))
        found = {f.name: document.get(f.name, b"") for f, _ in pairs if isinstance(required(f.kind), Media)}
        found |= {f.name: original.members[e] for f, e in pairs if e and not f.is_key}
    return {name: bytes(data) for name, data in found.items() if format_of(data)}
