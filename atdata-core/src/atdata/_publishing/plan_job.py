"""Writing a dataset, or a stretch of one, as a job.

Workers may decode, call the functions and encode. The job's own process reads, numbers the samples and fills
the shards. So they are the same bytes however that work was shared, even after a filter or a `flat_map`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from atdata._orders.rows import Pick
from atdata._publishing.destination import Destination
from atdata._publishing.driver import Job, Output
from atdata._publishing.encoder import SplitEncoder, Written
from atdata._publishing.steps import Encoded, Work, encoded, steps_of
from atdata._reading.iterator import Skipped
from atdata._reading.options import Options
from atdata._reading.plan import Plan
from atdata._reading.steps import Step, ordered_key
from atdata._samples.layout import is_sample_type
from atdata._samples.schema import Classes
from atdata._shards import tar
from atdata._workers.engines import runner_for
from atdata.errors import SchemaError

_WORTH_A_BLOCK = 64
_LARGEST_BLOCK = 16 << 20
_LEAST_JOB, _LARGEST_JOB, _JOBS = 1 << 20, 1 << 30, 64
"""On a cluster: the bytes of input for one job, and how many jobs are aimed at."""
_MOST_REPORTED = 20


class _Mark(msgspec.Struct, frozen=True):
    """A point between two samples of the result."""

    step: int = 0
    """The position at which its step starts."""
    place: int = 0
    """Its row within that step."""
    results: int = 0
    """How many samples before it came of that same row."""


def new_encoder(
    destination: Destination, split: str, codec: str, classes: Classes, shards: Any = None, first: int = 0
) -> SplitEncoder:
    """Without `shards`, it only encodes."""
    where, fit = f"Writing '{split}' to {destination}", partial(destination.fit, split)
    return SplitEncoder(shards or destination.writer(split), codec, where, fit, first, classes)


@dataclass
class PlanJob(Job):
    plan: Plan
    codec: str
    options: Options
    renumber: bool
    """Whether the keys that we had numbered are counted afresh."""
    seed: int
    num_workers: int = 0
    offset: int = 0
    """The position of its first row in the whole dataset."""
    quiet: bool = False
    """Whether it runs where nobody sees a warning."""
    size: int | None = None
    rows: int | None = None

    def accepts(self, mark: Any, written: Written) -> bool:
        return not (written.skipped and self.options.on_error == "raise")

    def write(self, out: Output) -> Written:
        return _Run(self, out).write()

    def for_cluster(self, destination: Destination) -> list[PlanJob]:
        """Cut it into jobs that each read their own rows. Only the input and the options decide the cuts."""
        plan, form, job = self.plan, destination.form, replace(self, num_workers=0, quiet=True)
        if plan.whole and len(plan.shards) > 1 and not plan.rows.measurable():  # Counting would read it all.
            return [
                replace(job, plan=plan.within(n, n + 1), offset=n << 40, size=1)
                for n in range(len(plan.shards))
            ]
        if plan.forward_only or not (count := plan.rows.count()):
            return [job]
        total = count * plan.sample_size
        size = min(max(total // _JOBS, min(_LEAST_JOB, form.max_size)), 4 * form.max_size, _LARGEST_JOB)
        step = max(size // plan.sample_size, 1)
        if most := form.max_samples:  # Whole shards, so that they are those of a write in one process.
            step = -(-min(step, -(-count // _JOBS)) // most) * most
        step = -(-step // plan.mapped_together) * plan.mapped_together
        exact = not plan.filtered and self.options.on_error == "raise"
        return [
            replace(
                job,
                plan=_rows(plan, start, stop),
                offset=start,
                size=stop - start,
                rows=stop - start if exact else None,
            )
            for start, stop in ((start, min(start + step, count)) for start in range(0, count, step))
        ]


def _rows(plan: Plan, start: int, stop: int) -> Plan:
    """A task is sent only the parts that it reads, where that can be told."""
    if plan.whole:
        (first, last), (row, _) = (
            numbers.tolist() for numbers in plan.rows.resolve(np.array([start, stop - 1]))
        )
        plan, start, stop = plan.within(first, last + 1), row, row + stop - start
    cut = replace(plan, rows=Pick(plan.rows, "slice", start=start, stop=stop, step=None))
    vars(cut).update(functions=plan.functions, numbered_rows=plan.numbered_rows)
    return cut


class _Run:
    def __init__(self, job: PlanJob, out: Output) -> None:
        self._job, self._out, plan = job, out, job.plan
        self._encoders = partial(new_encoder, out.destination, out.split, job.codec, plan.classes)
        self._encoder = self._encoders(out.shards, out.first + out.samples)
        self._declared = self._type = plan.sample_type if is_sample_type(plan.sample_type) else None
        self._skipped, self._problems = Skipped(), list[str]()
        if self._declared:
            self._encoder.declare(self._declared)
        if out.written:
            self._encoder.resume(out.written)
            self._skipped.count = out.written.skipped

    def write(self) -> Written:
        job, out, encoder = self._job, self._out, self._encoder
        resumed = msgspec.convert(out.mark, _Mark) if out.mark else _Mark()
        steps = steps_of(job.plan, job.options, resumed.step, job.offset, ordered_key(job.seed))
        with closing(self._results(steps)) as results:
            out.advance(resumed.step)
            for step, made in results:
                skipped = self._skipped.count
                for problem in made.skipped:
                    self._skip(problem)
                places = range(len(made.samples)) if made.places is None else made.places
                begin = _first_after(resumed, places) if step.start == resumed.step else 0
                for number, sample in enumerate(made.samples[begin:], begin):
                    # The first of all has to open a shard.
                    if number < 2 and self._add_block(made.samples[number:]):
                        break
                    before = encoder.progress
                    encoder.add(*sample)
                    if out.due:
                        mark = _Mark(step.start, places[number], number - places.index(places[number]))
                        out.note(msgspec.structs.replace(self._written(before), skipped=skipped), mark)
                if made.error is not None:
                    raise made.error
                out.advance(step.stop - step.start)
        job.sample_type = encoder.sample_type
        return self._written(encoder.progress)

    def _written(self, next_key: int) -> Written:
        written, earlier = self._encoder.written(), self._out.written
        if earlier and not self._type:  # No sample came after those that were kept.
            written = earlier
        plan = self._job.plan
        copied = plan.transforms or any(leaf.entry and leaf.entry.copied for leaf in plan.leaves)
        return msgspec.structs.replace(
            written, next_key=next_key, copied=copied, skipped=self._skipped.count, problems=self._problems
        )

    def _skip(self, problem: str) -> None:
        if not self._job.quiet:
            return self._skipped(problem)
        self._skipped.count += 1
        self._problems += [problem][: _MOST_REPORTED - len(self._problems)]

    def _add_block(self, samples: list[Any]) -> bool:
        """Add samples at once if they are numbered documents that fit the open shard. Tell if so."""
        payloads = list(map(itemgetter(1), samples)) if len(samples) >= _WORTH_A_BLOCK else []
        if set(map(type, payloads)) != {bytes}:
            return False
        size = sum(map(len, payloads)) + 2 * tar.BLOCK * len(payloads)
        fits = size <= _LARGEST_BLOCK and self._encoder.shards.has_room(len(payloads), size)
        return fits and self._encoder.add_numbered(payloads, list(map(itemgetter(0), samples)))

    def _results(self, steps: Iterator[Step]) -> Generator[tuple[Step, Encoded]]:
        job, encoder = self._job, self._encoder
        here = partial(encoded, job.plan, job.options, encoder=encoder, renumber=job.renumber)
        if not job.num_workers:
            yield from ((step, self._typed(here(step))) for step in steps)
            return
        sent: deque[Step] = deque()

        def tasks() -> Iterator[Step]:
            for step in steps:
                sent.append(step)
                yield step

        work = Work(job.plan, job.options, self._encoders, self._declared, job.renumber)
        with closing(runner_for(job.num_workers, ahead=4, balanced=2).run(work, tasks())) as done:
            for made in done:
                step = sent.popleft()
                if made and made.sample_type and not self._type:
                    encoder.declare(made.sample_type)
                elif made is None or not (self._declared or made.sample_type in (None, self._type)):
                    made = here(step)  # Done again here, it raises what a write without workers would.
                yield step, self._typed(made)

    def _typed(self, made: Encoded) -> Encoded:
        if made.sample_type and not self._type:
            self._type, self._encoder.names = made.sample_type, made.names
            if (earlier := self._out.written) and earlier.schema != self._encoder.written().schema:
                raise SchemaError(
                    f"The stopped write of '{self._out.split}' to {self._out.destination} made samples of "
                    f"another type than {self._type.__name__}. Leave out resume=True to start afresh."
                )
        return made


def _first_after(mark: _Mark, places: Any) -> int:
    """Go by rows, not by a count: a filter that looks at the clock keeps others the second time."""
    before = sum(place < mark.place for place in places)
    return before + min(mark.results, places.count(mark.place))
