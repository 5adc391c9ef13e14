"""Staging a dataset as one split.

Workers decode, call the functions and encode. This process reads, numbers the samples and fills the shards,
so the shards are the same bytes however the work was shared, even where nobody knew how many samples it gives.
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import msgspec
import xxhash

from atdata._orders.permutation import key_of
from atdata._publishing import jobs
from atdata._publishing.destination import Destination
from atdata._publishing.encoder import SplitEncoder
from atdata._publishing.progress import bar
from atdata._publishing.steps import Encoded, Work, encoded, steps_of
from atdata._reading.epoch import Step
from atdata._reading.iterator import Skipped
from atdata._reading.options import Options
from atdata._reading.plan import Map, Plan, Retype
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.schema import schema_of
from atdata._shards.manifest import ShardEntry, Split
from atdata._shards.table import Table
from atdata._workers.seeds import generators_kept
from atdata.errors import SchemaError, _warn


@dataclass(frozen=True)
class Settings:
    options: Options
    engine: str
    num_workers: int
    resume: bool
    shown: bool


class _Mark(msgspec.Struct, frozen=True):
    """A point between two samples of the result."""

    count: int
    """The number of the next sample."""
    step: int = 0
    """The position at which its step starts."""
    place: int = 0
    """Its row within that step."""
    results: int = 0
    """How many samples before it came of that same row."""


class _Note(msgspec.Struct, frozen=True):
    """What is known of a finished shard, beside its entry."""

    start: _Mark
    stop: _Mark | None
    """None for the split's last."""
    schema: dict[str, Any] | None
    keyed: bool
    skipped: int
    """By the steps before that of `stop`."""


def job_of(plan: Plan) -> str:
    """Stand for all that decides a dataset's samples, but for what its functions do."""

    def described(cls: type | None) -> Any:
        return schema_of(layout_of(cls)) if cls and is_sample_type(cls) else None

    def operation(step: Any) -> Any:
        if isinstance(step, Map):
            return step.batch_size, step.flat
        return described(step.decoder.sample_type) if isinstance(step, Retype) else "filter"

    branches = [(b.width, described(b.decoder.sample_type), [*map(operation, b.operations)]) for b in plan.branches]
    # A foreign shard's fingerprint covers only some of its bytes.
    versions = [leaf.file.info.version for leaf in plan.leaves if isinstance(leaf, Table) or not leaf.ours]
    return xxhash.xxh3_128_hexdigest(json.dumps([plan.identity, branches, versions], default=str).encode())


class Staging:
    def __init__(
        self,
        plan: Plan,
        destination: Destination,
        split: str,
        new_encoder: Callable[[], SplitEncoder],
        encoder: SplitEncoder,
        settings: Settings,
    ) -> None:
        self._plan, self._destination, self._split, self._settings = plan, destination, split, settings
        self._new_encoder, self._encoder = new_encoder, encoder
        self._declared = plan.sample_type if is_sample_type(plan.sample_type) else None
        self._type = self._declared
        self._kept: list[ShardEntry] = []
        self._last: _Note | None = None
        self._start, self._notes, self._skipped = _Mark(destination.first(split)), 0, Skipped()
        self.keyed = False
        """Whether any sample brought its own key."""

    def run(self) -> Split:
        encoder = self._encoder
        if self._declared:
            encoder.declare(self._declared)
        if self._settings.resume:
            self._take_up()
        if self._last is None or self._last.stop:
            self._write()
        split = encoder.close()
        if self._settings.resume and (self._last is None or self._last.stop):
            self._note(split.shards[self._notes - len(self._kept) :], None, self._skipped.count)
        if count := self._skipped.count:
            _warn(f"Writing '{self._split}' left out {count:,} damaged sample{'s' * (count != 1)}.")
        schema = self._last.schema if self._last else split.schema
        return Split([*self._kept, *split.shards], split.codec, schema)

    def _take_up(self) -> None:
        """Keep the shards of stopped runs, as far as each begins where the one before it ends."""
        notes = self._destination.notes(self._split)
        while found := notes.get(str(self._notes)):
            try:
                note = msgspec.convert(found[1], _Note)
            except msgspec.ValidationError:
                break
            if note.start != self._start or (self._declared and note.schema != self._schema()):
                break
            self._kept += found[0]
            self._last, self._notes = note, self._notes + 1
            self.keyed, self._skipped.count = note.keyed, note.skipped
            if note.stop is None:
                break
            self._start = note.stop
        self._encoder.count = self._start.count

    def _write(self) -> None:
        plan, encoder, resumed = self._plan, self._encoder, self._start
        finished = encoder.shards.entries
        counted = self._settings.shown and (plan.listed or plan.has_tables or not plan.whole)
        with (
            bar(f"Writing {self._split}", plan.rows.count() if counted else None, self._settings.shown) as advance,
            closing(self._results(steps_of(plan, self._settings.options, resumed.step))) as results,
        ):
            advance(resumed.step)
            for step, made in results:
                skipped, shards = self._skipped.count, len(finished)
                for problem in made.skipped:
                    self._skipped(problem)
                places = range(len(made.samples)) if made.places is None else made.places
                begin = _first_after(resumed, places) if step.start == resumed.step else 0
                for number, sample in enumerate(made.samples[begin:], begin):
                    encoder.add(*sample)
                    if len(finished) > shards and self._settings.resume:
                        place, shards = places[number], len(finished)
                        mark = _Mark(encoder.count - 1, step.start, place, number - places.index(place))
                        self._note(finished[-1:], mark, skipped)
                    self.keyed = self.keyed or sample[0] is not None
                if made.error is not None:
                    raise made.error
                advance(step.stop - step.start)

    def _results(self, steps: Iterator[Step]) -> Generator[tuple[Step, Encoded]]:
        plan, settings = self._plan, self._settings
        if settings.engine == "local" and not settings.num_workers:
            for step in steps:
                yield step, self._typed(encoded(plan, settings.options, step, self._encoder))
            return
        sent: deque[Step] = deque()

        def tasks() -> Iterator[Step]:
            for step in steps:
                sent.append(step)
                yield step

        key = key_of("write", self._split, self._destination.first(self._split))
        work = Work(plan, settings.options, self._new_encoder, self._declared, key)
        # Within a worker, which may have none of its own, the work seeds this process's generators.
        with generators_kept(), closing(jobs.run(work, tasks(), settings.engine, settings.num_workers)) as done:
            for made in done:
                step = sent.popleft()
                if made and made.sample_type and not self._type:
                    self._encoder.declare(made.sample_type)
                elif made is None or not (self._declared or made.sample_type in (None, self._type)):
                    work.seed(step)  # Done again here, it raises what a write without workers would.
                    made = encoded(plan, settings.options, step, self._encoder)
                yield step, self._typed(made)

    def _typed(self, made: Encoded) -> Encoded:
        if made.sample_type and not self._type:
            self._type = made.sample_type
            if self._last and self._last.schema != self._schema():
                raise SchemaError(
                    f"The stopped write of '{self._split}' to {self._destination} made samples of another type "
                    f"than {self._type.__name__}. Leave out resume=True to start afresh."
                )
        return made

    def _schema(self) -> Any:
        """Return it as it comes back from a note."""
        cls = self._encoder.sample_type
        return msgspec.json.decode(msgspec.json.encode(schema_of(layout_of(cls)))) if cls else None

    def _note(self, entries: list[ShardEntry], stop: _Mark | None, skipped: int) -> None:
        schema = self._last.schema if self._last else self._schema()
        self._last = _Note(self._start, stop, schema, self.keyed, skipped)
        self._destination.note(self._split, str(self._notes), entries, msgspec.to_builtins(self._last))
        self._start, self._notes = stop or self._start, self._notes + 1


def _first_after(mark: _Mark, places: Any) -> int:
    """Go by rows, not by a count: a random filter keeps others the second time."""
    before = sum(place < mark.place for place in places)
    return before + min(mark.results, places.count(mark.place))
