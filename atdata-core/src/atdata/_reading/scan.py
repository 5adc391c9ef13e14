"""`scan` and `read`: a dataset's rows as blocks. Whatever is no training loop gets its rows here."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from atdata._ints import Ints, distinct
from atdata._reading.decoding import batch_of, place, taken
from atdata._reading.epoch import steps_in_order
from atdata._reading.iterator import results_before
from atdata._reading.operations import Operations, Raised
from atdata._reading.options import OnError, Options
from atdata._reading.plan import Plan
from atdata._reading.run_step import Outcome, run_step
from atdata._reading.steps import Step
from atdata._samples.batch import SampleBatch
from atdata._samples.decoder import Decoder
from atdata._samples.derived import fields_of
from atdata._samples.file_tracker import FileTracker, StoredFile
from atdata._samples.given import Given
from atdata._samples.layout import is_sample_type, kinds_of, layout_of
from atdata._samples.markers import KEY
from atdata._samples.media import Draws, drawing
from atdata._samples.members import Members
from atdata._samples.mismatch import Mismatch
from atdata._samples.stacking import Allocate
from atdata._shards.block import Block, Fields
from atdata._shards.keys import Keys, keys_again, keys_of
from atdata._shards.part import Part, asked_gap
from atdata._shards.ranges import GAP
from atdata._shards.reader import ShardReader
from atdata._shards.records import Records
from atdata._shards.tar_block import TarBlock
from atdata.errors import SchemaError

if TYPE_CHECKING:
    from atdata._workers.runner import Runner

_DIGITS = frozenset(range(6, 19))
Files = dict[str, StoredFile]
"""By the name of their field."""


@dataclass
class Decoded:
    """What came of a step, with the files of each sample's untouched fields if those were asked for."""

    outcome: Outcome
    files: list[Files] | None = None


def decoded(plan: Plan, options: Options, tracker: FileTracker | None, step: Step) -> Decoded:
    with tracker.active() if tracker else nullcontext():
        outcome = run_step(plan, step, options, keyed=not (tracker and tracker.may_defer))
        if tracker is None or tracker.empty:
            return Decoded(outcome, None if tracker is None else [{}] * len(outcome.items))
        places = range(len(outcome.items)) if outcome.places is None else outcome.places
        draws = [0] * len(places) if step.draws is None else step.draws[list(places)].tolist()
        tracker.storing, files = True, []
        for sample, draw, at in zip(outcome.items, draws, places, strict=True):
            try:
                files.append(_files_of(tracker, sample, draw, plan.given))
            except Mismatch as mismatch:
                problem = mismatch.explain(type(sample).__name__)
                raise SchemaError(f"{place(plan, step.records, at)}: {problem}") from mismatch.__cause__
        return Decoded(outcome, files)


def _files_of(tracker: FileTracker, sample: Any, draw: int, given: Given) -> Files:
    typed = is_sample_type(type(sample))
    values = fields_of(sample) if typed or isinstance(sample, Mapping) else {}
    files = {name: file for name, value in values.items() if (file := tracker.file_of(value, draw))}
    marked = dict.fromkeys(layout_of(type(sample)).marked, type(sample)) if typed else given
    for name, value in values.items() if marked else ():
        if name in marked and (type(value) in (list, tuple, dict) or is_sample_type(type(value))):
            kind = kinds_of(layout_of(marked[name]))[name]
            try:
                with drawing(draw):
                    files[name] = StoredFile(kind.encode(value), kind.name)
            except Mismatch as mismatch:
                if typed:  # A dict may hold anything under that name.
                    raise mismatch.within(f".{name}") from mismatch.__cause__
    return files


@dataclass(eq=False)
class ViewBlock(Block):
    """Rows of a dataset. Its functions run when a value is first asked for, and only once."""

    plan: Plan
    step: Step
    options: Options = field(default_factory=Options)
    with_files: bool = False
    _decoded: Decoded | None = None
    _chosen: Ints | None = None
    """Which of the decoded samples it has, after `take`, if a filter makes them others than the records."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ViewBlock, (
            self.plan.sent(),
            self.step,
            self.options,
            self.with_files,
            self._decoded,
            self._chosen,
        )

    @property
    def _records(self) -> Records:
        """A join reads a part that only has the keys when someone asks for them."""
        if not (records := self.step.records).buffers and len(records):
            read = _read(self.plan, (records.shards, records.rows), None, self.options.on_error == "raise")
            self.step = replace(self.step, records=read)
        return self.step.records

    def _result(self, files: bool = False) -> Decoded:
        if self._decoded is None or (files and self._decoded.files is None):
            tracker, _ = FileTracker() if files or self.with_files else None, self._records
            self._decoded = decoded(self.plan, self.options, tracker, self.step)
        return self._decoded

    def _picked(self, values: Any) -> list[Any]:
        return list(values) if self._chosen is None else [values[n] for n in self._chosen.tolist()]

    @property
    def _drops(self) -> bool:
        return self.plan.filtered or self.options.on_error == "warn" or self._decoded is not None

    @property
    def places(self) -> list[int]:
        """Which of the rows that were read each of its rows came from."""
        outcome = self._result().outcome if self._drops else None
        places = outcome and outcome.places
        return self._picked(range(len(self.step.records)) if places is None else places)

    def __len__(self) -> int:
        return len(self.places) if self.plan.filtered or self._decoded else len(self.step.records)

    @property
    def skipped(self) -> list[str]:
        """What was wrong with each row that `on_error="warn"` left out."""
        return self._result().outcome.skipped

    @property
    def error(self) -> BaseException | None:
        """What ended it early. `sound_samples` has the rows before that."""
        return self._result().outcome.error

    def sound_samples(self) -> list[Any]:
        return self._picked(list(self._result().outcome.items))

    def samples(self) -> list[Any]:
        if self.error is not None:
            raise self.error
        return self.sound_samples()

    def files(self) -> list[Files]:
        """Return for each row the files that its untouched fields were decoded from."""
        return self._picked(self._result(files=True).files)

    @property
    def draws(self) -> Draws:
        """Each row's random number, if the dataset has functions or random markers."""
        return taken(self.step.draws, self.places)

    @property
    def origins(self) -> list[tuple[Part, int]]:
        """Each row's part, and its number there."""
        records = self.step.records
        return [(self.plan.shards[records.shards[place]], int(records.rows[place])) for place in self.places]

    def where(self, row: int) -> str:
        """Name a row, for an error."""
        return place(self.plan, self._records, self.places[row])

    @property
    def keys(self) -> Keys:
        """A key that a function or a class gives a sample goes before that of its row."""
        samples = self.sound_samples() if self.plan.transforms else None
        stored, places = self.keys_at(np.arange(len(self.step.records))), self.places
        keys = [stored[place] for place in places]
        if self.plan.flat:
            keys = [f"{key}_{number}" for key, number in zip(keys, results_before(places), strict=True)]
        return (
            keys
            if samples is None
            else [own_key(sample) or key for sample, key in zip(samples, keys, strict=True)]
        )

    def numbered(self, keys: Keys) -> list[bool]:
        """Return for each row's key whether it is a number that we gave."""
        if self.numbers(keys) is not None:
            return [True] * len(keys)
        shards = self.step.records.shards[self.places].tolist()
        return [self._numbers([key], [shard]) is not None for key, shard in zip(keys, shards, strict=True)]

    def numbers(self, keys: Keys) -> list[int] | None:
        """Return the rows' keys as numbers, if all are numbers that we gave."""
        return self._numbers(keys, distinct(self.step.records.shards))

    def _numbers(self, keys: Any, parts: Iterable[int]) -> list[int] | None:
        if None in keys or any(self.plan.numberings[number] is None for number in parts):
            return None
        text, lengths = "".join(keys), set(map(len, keys))
        if not (text.isascii() and text.isdigit() and lengths <= _DIGITS):
            return None
        numbers = list(map(int, keys))
        # Older manifests don't say whose the keys are. A date is far above the number of rows.
        small = max(numbers) < 10**6 + 100 * self.plan.numbered_rows
        return numbers if small and (lengths == {6} or keys == [f"{n:06d}" for n in numbers]) else None

    def take(self, rows: Ints) -> Block:
        if self.plan.filtered or self._decoded:
            return replace(
                self,
                _decoded=self._result(),
                _chosen=np.array(self._picked(range(len(self._result().outcome.items))), np.int64)[rows],
            )
        return replace(self, step=self.step.part(rows, self.step.start, self.step.stop))

    def cut(self, count: int) -> tuple[ViewBlock, ViewBlock | None]:
        """Return what comes of the first `count` rows that were read, and the rest. Nothing is decoded."""
        step, middle = self.step, self.step.start + count
        if count >= len(step.records):
            return self, None
        first, rest = (
            step.part(slice(count), step.start, middle),
            step.part(slice(count, None), middle, step.stop),
        )
        return replace(self, step=first, _decoded=None), replace(self, step=rest, _decoded=None)

    # As a part of another block, it has no filter, and its places are those of its records.

    def keys_at(self, places: Ints) -> Keys:
        records = self.step.records.take(places)
        return (
            keys_of(records)
            if records.buffers
            else keys_again(self.plan.shards, (records.shards, records.rows), 0, None)
        )

    def members_at(self, place: int) -> Members | None:
        records = self._records[place : place + 1]
        return (
            None
            if any(block is not None for block, _, _ in records.by_block())
            else TarBlock((), records).members_at(0)
        )

    def _as(self, decoder: Decoder | None) -> Plan:
        if decoder is None or decoder.sample_type is self.plan.sample_type:
            return self.plan
        known = self.plan.memo.setdefault("retyped", {})
        return known.get(decoder.sample_type) or known.setdefault(
            decoder.sample_type, self.plan.retyped(decoder.sample_type)
        )

    def decode(self, places: Ints, decoder: Decoder | None, draws: Draws) -> list[Any]:
        items = Operations(self._as(decoder), self._records.take(places), False, draws).items()
        for _, sample in items:
            if type(sample) is Raised:
                raise sample.error
        return [sample for _, sample in items]

    def decode_batch(
        self, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        plan = self._as(decoder)
        own = plan.only_decodes
        return None if own is None else batch_of(plan, own, self._records.take(places), allocate, draws)

    def field_names(self) -> list[str] | None:
        cls = self.plan.sample_type
        return [own.name for own in layout_of(cls).fields] if is_sample_type(cls) else None


def own_key(sample: Any) -> Any:
    """Return the key that a sample holds as a field, if it does."""
    if isinstance(sample, dict):
        return dict.get(sample, KEY)
    fields = layout_of(type(sample)).fields if is_sample_type(type(sample)) else ()
    return next((getattr(sample, own.attribute) for own in fields if own.is_key), None)


def scan(
    plan: Plan,
    runner: Runner | None = None,
    *,
    on_error: OnError = "raise",
    files: bool = False,
    seed: int | None = None,
) -> Iterator[ViewBlock]:
    """Yield all rows in order. A `runner` decodes each block ahead of the caller."""
    options = Options(on_error=on_error)
    blocks = (ViewBlock(plan, step, options, files) for step in steps_in_order(plan, options, seed))
    if runner is None:
        yield from blocks
        return
    waiting: deque[ViewBlock] = deque()

    def steps() -> Iterator[Step]:
        for block in blocks:
            waiting.append(block)
            yield block.step

    for result in runner.run(partial(_decode_elsewhere, plan, options, files), steps()):
        yield replace(waiting.popleft(), _decoded=result)


def _decode_elsewhere(plan: Plan, options: Options, files: bool, step: Step) -> Decoded:
    return decoded(plan, options, FileTracker() if files else None, step)


def read(plan: Plan, positions: Ints, fields: Fields = None, strict: bool = True) -> ViewBlock:
    """Return the rows at these positions. If `fields` is empty, they are read only when they are needed."""
    chunk = plan.rows.resolve(positions)
    records = (
        Records.at(*chunk, []) if fields is not None and not fields else _read(plan, chunk, fields, strict)
    )
    return ViewBlock(
        plan, Step(records, 0, len(positions)), Options() if strict else Options(on_error="warn")
    )


def _read(plan: Plan, chunk: tuple[Ints, Ints], fields: Fields, strict: bool) -> Records:
    plain = fields is not None and not any(branch.operations for branch in plan.branches)
    gap = 0 if asked_gap.get() == 0 else GAP
    reader = (
        ShardReader(plan.shards, strict=strict, gap=gap, fields=lambda _: fields)
        if plain
        else plan.reader(strict=strict, gap=gap)
    )
    if plan.local:
        return reader.read(chunk)
    return Records.join(list(reader.read_remote(reader.opened([chunk], ahead=0))))
