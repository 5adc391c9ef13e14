"""Staging a dataset as one split.

Workers decode, call the functions and encode. This process reads, numbers the samples and fills the shards.
So the shards are the same bytes however the work was shared, even after a filter or a `flat_map`.
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import msgspec
import xxhash

from atdata._orders.permutation import key_of
from atdata._publishing import jobs
from atdata._publishing.blocks import numbered_block
from atdata._publishing.destination import Destination
from atdata._publishing.encoder import SplitEncoder
from atdata._publishing.progress import bar
from atdata._publishing.steps import Encoded, Work, encoded, steps_of
from atdata._reading.iterator import Skipped
from atdata._reading.options import Options
from atdata._reading.plan import Map, Plan, Retype
from atdata._reading.steps import Step
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.stored_schema import schema_of
from atdata._shards import tar
from atdata._shards.manifest import ShardEntry, Split
from atdata._shards.table import Table
from atdata._workers.seeds import generators_kept
from atdata.errors import SchemaError, _warn

_WORTH_A_BLOCK = 64
_LARGEST_BLOCK = 16 << 20


@dataclass(frozen=True)
class Settings:
    options: Options
    engine: str
    num_workers: int
    append: bool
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

    def operation(step: Any) -> Any:
        if isinstance(step, Map):
            return step.batch_size, step.flat
        return _noted(step.decoder.sample_type) if isinstance(step, Retype) else "filter"

    branches = [
        (b.width, _noted(b.decoder.sample_type), [*map(operation, b.operations)]) for b in plan.branches
    ]
    # A foreign shard's fingerprint covers only some of its bytes.
    versions = [leaf.file.info.version for leaf in plan.leaves if isinstance(leaf, Table) or not leaf.ours]
    return xxhash.xxh3_128_hexdigest(json.dumps([plan.identity, branches, versions], default=str).encode())


class Staging:
    def __init__(
        self,
        plan: Plan,
        destination: Destination,
        split: str,
        new_encoder: Callable[..., SplitEncoder],
        settings: Settings,
    ) -> None:
        self._plan, self._destination, self._split, self._settings = plan, destination, split, settings
        self._new_encoder = new_encoder
        self._declared = plan.sample_type if is_sample_type(plan.sample_type) else None
        self._type = self._declared
        self._kept: list[ShardEntry] = []
        self._last: _Note | None = None
        self._start, self._notes, self._skipped = _Mark(destination.first(split)), 0, Skipped()
        self.keyed = False
        """Whether any sample brought its own key."""
        if settings.resume:
            self._take_up()
        self.encoder = new_encoder(first=self._start.count)
        if self._declared:
            self.encoder.declare(self._declared)

    def run(self) -> Split:
        unfinished = self._last is None or self._last.stop is not None
        if unfinished:
            self._write()
        noted = len(self.encoder.shards.entries)
        split = self.encoder.close()
        if self._settings.resume and unfinished:
            self._note(split.shards[noted:], None, self._skipped.count)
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
            if note.start != self._start or (self._declared and note.schema != _noted(self._declared)):
                break
            if note.skipped and self._settings.options.on_error == "raise":
                break
            self._kept += found[0]
            self._last, self._notes = note, self._notes + 1
            self.keyed, self._skipped.count = note.keyed, note.skipped
            if note.stop is None:
                break
            self._start = note.stop

    def _write(self) -> None:
        plan, encoder, resumed = self._plan, self.encoder, self._start
        finished = encoder.shards.entries
        counted = self._settings.shown and (plan.listed or plan.has_tables or not plan.whole)
        with (
            bar(
                f"Writing {self._split}", plan.rows.count() if counted else None, self._settings.shown
            ) as advance,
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
                    # The first of all has to open a shard.
                    if number < 2 and self._add_block(made.samples[number:]):
                        break
                    encoder.add(*sample)
                    if len(finished) > shards and self._settings.resume:
                        place, shards = places[number], len(finished)
                        mark = _Mark(encoder.count - 1, step.start, place, number - places.index(place))
                        self._note(finished[-1:], mark, skipped)
                    self.keyed = self.keyed or sample[0] is not None
                if made.error is not None:
                    raise made.error
                advance(step.stop - step.start)

    def _add_block(self, samples: list[Any]) -> bool:
        """Add samples at once if they are numbered documents that fit the open shard. Tell if so."""
        encoder = self.encoder
        if self.keyed or len(samples) < _WORTH_A_BLOCK:
            return False
        payloads = list(map(itemgetter(1), samples))
        if any(map(itemgetter(0), samples)) or set(map(type, payloads)) != {bytes}:
            return False
        size = sum(map(len, payloads)) + 2 * tar.BLOCK * len(payloads)
        if size > _LARGEST_BLOCK or not encoder.shards.has_room(len(payloads), size):
            return False
        encoder.shards.add_block(
            *numbered_block(encoder.count, encoder._extension, payloads), encoder._single
        )
        encoder.count += len(payloads)
        return True

    def _results(self, steps: Iterator[Step]) -> Generator[tuple[Step, Encoded]]:
        plan, settings = self._plan, self._settings
        if settings.engine == "local" and not settings.num_workers:
            for step in steps:
                yield step, self._typed(encoded(plan, settings.options, step, self.encoder, settings.append))
            return
        sent: deque[Step] = deque()

        def tasks() -> Iterator[Step]:
            for step in steps:
                sent.append(step)
                yield step

        key = key_of("write", self._split, self._destination.first(self._split))
        work = Work(plan, settings.options, self._new_encoder, self._declared, settings.append, key)
        # Within a worker, which may have none of its own, the work seeds this process's generators.
        with (
            generators_kept(),
            closing(jobs.run(work, tasks(), settings.engine, settings.num_workers, short=True)) as done,
        ):
            for made in done:
                step = sent.popleft()
                if made and made.sample_type and not self._type:
                    self.encoder.declare(made.sample_type)
                elif made is None or not (self._declared or made.sample_type in (None, self._type)):
                    work.seed(step)  # Done again here, it raises what a write without workers would.
                    made = encoded(plan, settings.options, step, self.encoder, settings.append)
                yield step, self._typed(made)

    def _typed(self, made: Encoded) -> Encoded:
        if made.sample_type and not self._type:
            self._type = made.sample_type
            if self._last and self._last.schema != _noted(self._type):
                raise SchemaError(
                    f"The stopped write of '{self._split}' to {self._destination} made samples of another "
                    f"type than {self._type.__name__}. Leave out resume=True to start afresh."
                )
        return made

    def _note(self, entries: list[ShardEntry], stop: _Mark | None, skipped: int) -> None:
        schema = self._last.schema if self._last else _noted(self._type)
        self._last = _Note(self._start, stop, schema, self.keyed, skipped)
        self._destination.note(self._split, str(self._notes), entries, msgspec.to_builtins(self._last))
        self._start, self._notes = stop or self._start, self._notes + 1


def _noted(cls: type | None) -> Any:
    """Return a type's schema as it comes back from a note."""
    return json.loads(json.dumps(schema_of(layout_of(cls)))) if is_sample_type(cls) else None


def _first_after(mark: _Mark, places: Any) -> int:
    """Go by rows, not by a count: a random filter keeps others the second time."""
    before = sum(place < mark.place for place in places)
    return before + min(mark.results, places.count(mark.place))
