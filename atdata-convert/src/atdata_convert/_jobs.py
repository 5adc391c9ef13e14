"""The two passes of a conversion, cut into jobs. The cuts depend on the input alone, never on the workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from atdata.errors import FormatError
from atdata.kit import Job, Output, Runner, Written
from atdata.kit.reading import Inline
from atdata.kit.shards import Sharding
from atdata.kit.writing import Advance, bar, unwatched
from atdata_convert._formats.shards import Copier, Copy
from atdata_convert._parts import Part, Rows
from atdata_convert._sink import Place, Row, Sink, Target
from atdata_convert._survey import Survey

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
    parts: Mapping[str, Sequence[Part]], size: int, runner: Runner, shown: bool
) -> tuple[dict[str, list[Counted]], Survey]:
    tasks = [
        (name, some) for name, found in parts.items() for some in _runs(found, [p.size for p in found], size)
    ]
    whole, counted = Survey(), {name: list[Counted]() for name in parts}
    total = sum(part.size for _, found in tasks for part in found)
    with bar("Finding types", total, shown) as advance:
        inline = isinstance(runner, Inline)
        work = partial(_survey, advance if inline else unwatched)
        with closing(runner.run(work, [found for _, found in tasks])) as results:
            for (name, found), (learned, survey) in zip(tasks, results, strict=True):
                whole.merge(survey)
                counted[name] += (
                    Counted(new or old, n) for old, (new, n) in zip(found, learned, strict=True)
                )
                advance(0 if inline else sum(part.size for part in found))
    return counted, whole


class _LeftOut(Rows):
    size = 0

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        return iter(())


def _survey(advance: Advance, parts: Sequence[Part]) -> tuple[list[tuple[Part | None, int]], Survey]:
    """A part is sent back only if it has learned something about itself."""
    whole, learned = Survey(), list[tuple[Part | None, int]]()
    for given in cast(Sequence[Rows], parts):
        try:
            part, found = given.survey(advance)
        except FormatError as error:
            part, found = _LeftOut(), Survey()
            found.problems.add(error)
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


def jobs_of(parts: Sequence[Counted], size: int, target: Target, written: Written) -> list[Job]:
    runs = _runs(parts, [counted.weight for counted in parts], size)
    return [_Converting(run, target, written) for run in runs]


def _runs(things: Sequence[T], weights: Sequence[int], size: int) -> Iterator[Sequence[T]]:
    start = total = 0
    for stop, weight in enumerate(weights, 1):
        if (total := total + weight) >= size or stop == len(things):
            yield things[start:stop]
            start, total = stop, 0


class _Converting(Job):
    def __init__(self, parts: Sequence[Counted], target: Target, written: Written) -> None:
        self._parts, self._target, self._written = parts, target, written
        self.size, self.rows = sum(counted.part.size for counted in parts), sum(c.rows for c in parts)

    def write(self, out: Output) -> Written:
        """A file that can't be cut may make many shards, so a job goes on after the samples of those kept."""
        skip, highest = out.samples, out.written.next_key if out.written else 0
        if isinstance(self._parts[0].part, Copy):
            copier = Copier(out.shards, self._target.sample_type, out.advance, skip, highest)
            for counted in self._parts:
                copier.copy(
                    cast(Copy, counted.part),
                    lambda: out.note(replace(self._written, next_key=copier.next_key)),
                )
            return replace(self._written, next_key=copier.next_key)
        sink = Sink(self._target, out.shards, out.first + skip)

        def written() -> Written:
            return replace(self._written, next_key=max(sink.next_key, highest))

        for counted in self._parts:
            before, skipped = sink.count, min(skip, counted.rows)
            skip -= skipped
            if 0 < skipped == counted.rows:
                out.advance(counted.part.size)
                continue
            cast(Rows, counted.part).write(_Skipping(sink, skipped, lambda: out.note(written())), out.advance)
            if (count := sink.count - before + skipped) != counted.rows:
                raise FormatError(
                    f"{counted.part} had {counted.rows:,} rows, and {count:,} when it was read again. "
                    "Convert it when nothing changes it."
                )
        return written()


@dataclass
class _Skipping:
    """Hands rows on to a sink, after the first `skip`."""

    sink: Sink
    skip: int
    after_each: Callable[[], None]

    def reader_of(self, name: str) -> Callable[[Sequence[str]], list[Any]]:
        return self.sink.reader_of(name)

    def classes_of(self, name: str) -> list[str]:
        return self.sink.classes_of(name)

    def add(self, rows: Sequence[Row], place: Place) -> None:
        skipped = min(self.skip, len(rows))
        self.skip -= skipped
        self.sink.add(rows[skipped:], lambda number: place(number + skipped))
        self.after_each()
