"""The two passes of a conversion, cut into jobs. The cuts depend on the input alone, never on the workers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, cast

from atdata._importing.formats.shards import Copy, copy
from atdata._importing.parts import Part, Rows
from atdata._importing.resuming import Begun, Skipping
from atdata._importing.sink import Sink, Target
from atdata._importing.survey import Survey
from atdata._publishing.destination import Destination
from atdata._publishing.jobs import Job, run
from atdata._publishing.progress import Advance, bar, unwatched
from atdata._shards.writer import Sharding, ShardsWriter
from atdata.errors import FormatError

T = TypeVar("T")

PART = 4 << 20
"""Bytes of input that are worth handing to another process."""
_LEAST_JOB, _LARGEST_JOB = 32 << 20, 1_000_000_000
_TAR = 768
"""What a header and padding add to a sample, on average."""


@dataclass(frozen=True)
class Counted:
    part: Part
    rows: int = 0
    """Shards are not counted."""

    @property
    def weight(self) -> int:
        """Roughly the bytes that it will be written as."""
        return self.part.size + _TAR * self.rows


def part_size(form: Sharding, on_cluster: bool) -> int:
    return min(4 * form.max_size, _LARGEST_JOB) if on_cluster else PART


def surveyed(
    parts: Mapping[str, Sequence[Part]], size: int, engine: str, num_workers: int, shown: bool
) -> tuple[dict[str, list[Counted]], Survey]:
    tasks = [
        (name, some) for name, found in parts.items() for some in _runs(found, [p.size for p in found], size)
    ]
    whole, counted = Survey(), {name: list[Counted]() for name in parts}
    total = sum(part.size for _, found in tasks for part in found)
    with bar("Finding types", total, shown) as advance:
        inline = engine == "local" and not num_workers
        work = partial(_survey, advance if inline else unwatched)
        with closing(run(work, [found for _, found in tasks], engine, num_workers)) as results:
            for (name, found), (learned, survey) in zip(tasks, results, strict=True):
                whole.merge(survey)
                counted[name] += (
                    Counted(new or old, n) for old, (new, n) in zip(found, learned, strict=True)
                )
                advance(0 if inline else sum(part.size for part in found))
    return counted, whole


def _survey(advance: Advance, parts: Sequence[Part]) -> tuple[list[tuple[Part | None, int]], Survey]:
    """A part is sent back only if it has learned something about itself."""
    whole, learned = Survey(), list[tuple[Part | None, int]]()
    for given in cast(Sequence[Rows], parts):
        part, found = given.survey(advance)
        whole.merge(found)
        learned.append((None if part is given else part, found.count))
    return learned, whole


def job_size(parts: Mapping[str, Sequence[Counted]], form: Sharding, on_cluster: bool) -> int:
    """Each job ends on a shard that is not full. So a job is less than one shard, or worth several."""
    if on_cluster:
        return min(4 * form.max_size, _LARGEST_JOB)
    every = [counted for found in parts.values() for counted in found]
    if form.max_samples or isinstance(every[0].part, Copy):
        return max(4 * form.max_size, _LARGEST_JOB)
    share = sum(counted.weight for counted in every) // 8
    return max(
        4 * form.max_size if share >= 4 * form.max_size else min(share, form.max_size * 3 // 4), _LEAST_JOB
    )


def jobs_of(
    split: str, parts: Sequence[Counted], size: int, target: Target, destination: Destination, resume: bool
) -> Iterator[Job]:
    runs, first = list(_runs(parts, [counted.weight for counted in parts], size)), destination.first(split)
    begun = Begun.of(destination, split, len(runs)) if resume else [None] * len(runs)
    for found, done in zip(runs, begun, strict=True):
        write = partial(_write, found, target, first, done)
        yield Job(split, sum(counted.part.size for counted in found), write)
        first += sum(counted.rows for counted in found)


def _runs(things: Sequence[T], weights: Sequence[int], size: int) -> Iterator[Sequence[T]]:
    start = total = 0
    for stop, weight in enumerate(weights, 1):
        if (total := total + weight) >= size or stop == len(things):
            yield things[start:stop]
            start, total = stop, 0


def _write(
    parts: Sequence[Counted],
    target: Target,
    first: int,
    begun: Begun | None,
    shards: ShardsWriter,
    advance: Advance,
) -> None:
    skip = begun.restore(shards) if begun else 0
    note = partial(begun.note, shards) if begun else lambda: None
    if isinstance(parts[0].part, Copy):
        copy([cast(Copy, counted.part) for counted in parts], shards, target.sample_type, advance, skip, note)
        return
    sink = Sink(target, shards, first + skip)
    for counted in parts:
        before, skipped = sink.count, min(skip, counted.rows)
        skip -= skipped
        if 0 < skipped == counted.rows:
            advance(counted.part.size)
            continue
        cast(Rows, counted.part).write(Skipping(sink, skipped, note), advance)
        if (count := sink.count - before + skipped) != counted.rows:
            raise FormatError(
                f"{counted.part} had {counted.rows:,} rows, and {count:,} when it was read again. "
                "Convert it when nothing changes it."
            )
