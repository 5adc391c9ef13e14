"""`write_parts`: the one way from jobs to a published dataset, on any runner, with one scheme of resuming.

Each job reads its own input and stages its own shards. After each shard it may leave a note, from which the
same job goes on in a later run. The caller only hands the jobs out, and publishes what they have staged.
"""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from atdata._progress import Advance, bar, unwatched
from atdata._publishing.destination import Destination
from atdata._publishing.encoder import Written
from atdata._samples.stored_schema import without_classes
from atdata._shards.manifest import STAGING, ShardEntry
from atdata._shards.writer import ShardsWriter
from atdata._workers.runner import Inline, Runner
from atdata.errors import MissingFileError, SchemaError, _warn


class Job(ABC):
    """Consecutive samples of one split. Run again, it writes the same ones."""

    size: int | None = None
    """Its share of the progress bar."""
    rows: int | None = None
    """How many samples it writes, if that is known. The next job numbers its keys from there."""
    portable = True
    """Whether it can run in another process."""
    sample_type: type | None = None
    """Of its samples, if they have a class. It may set this as it writes."""

    @abstractmethod
    def write(self, out: Output) -> Written:
        """Add the samples to `out.shards`, from where `out` says that an earlier run stopped."""

    def accepts(self, mark: Any, written: Written) -> bool:
        """Whether it can go on from an earlier run, which noted `mark` and had `written` so much."""
        return True


class _Note(msgspec.Struct, frozen=True):
    first: int
    after: str | None
    """The shard before this note's, so that the notes of two runs are never spliced."""
    written: Written
    mark: Any = None
    last: bool = False


@dataclass
class Output:
    """Where job `number` of a `split` writes in its `destination`, and what its earlier runs have finished.

    `finished` lists their shards, and `done` says that nothing is left. `advance` moves the progress bar.
    """

    destination: Destination
    split: str
    number: int
    first: int
    """The number from which its keys count."""
    finished: list[ShardEntry] = field(default_factory=list)
    mark: Any = None
    """What the job noted with the last of those shards."""
    written: Written | None = None
    """And what it had written by then."""
    done: bool = False
    advance: Advance = unwatched
    _notes: int = 0
    shards: ShardsWriter = field(init=False)

    @property
    def samples(self) -> int:
        """How many the finished shards hold."""
        return sum(entry.samples or 0 for entry in self.finished)

    @property
    def due(self) -> bool:
        """Whether a shard was finished since the last note."""
        return len(self.shards.entries) > len(self.finished)

    def note(self, written: Written, mark: Any = None, *, last: bool = False) -> None:
        """Record what is `written` so far. `mark` is JSON that tells the job where its finished shards end.

        `last` says that the job is done.
        """
        if last or self.due:
            note = _Note(self.first, self.finished[-1].path if self.finished else None, written, mark, last)
            new = self.shards.entries[len(self.finished) :]
            self.destination.note(self.split, f"{self.number}-{self._notes}", new, msgspec.to_builtins(note))
            self.finished, self._notes = [*self.finished, *new], self._notes + 1

    def take_up(self, job: Job, notes: Mapping[str, tuple[list[ShardEntry], Any]]) -> None:
        """Go on from the `notes` of earlier runs, as far as `job` accepts them."""
        while not self.done and (found := notes.get(f"{self.number}-{self._notes}")):
            try:
                note = msgspec.convert(found[1], _Note)
            except msgspec.ValidationError:
                return
            # Another append may have taken its keys' numbers.
            follows = (note.first, note.after) == (
                self.first,
                self.finished[-1].path if self.finished else None,
            )
            if not (follows and job.accepts(note.mark, note.written)):
                return
            self.finished += found[0]
            self.mark, self.written, self.done, self._notes = (
                note.mark,
                note.written,
                note.last,
                self._notes + 1,
            )


def write_parts(
    parts: Mapping[str, Sequence[Job]],
    destination: Destination,
    runner: Runner | None = None,
    shown: bool = False,
) -> None:
    """Run each split's jobs, and publish all their shards at once, or none."""
    if destination.published:
        return
    with or_nothing(destination):
        tasks = [task for split, jobs in parts.items() for task in _tasks(destination, split, jobs)]
        _run(tasks, runner or Inline(), f"Writing {', '.join(parts)}", shown)
        by_split = {split: [out for _, out in tasks if out.split == split] for split in parts}
        _renumber([out for outs in by_split.values() for out in _misnumbered(outs)], runner or Inline())
        wholes = {split: _whole(split, outs) for split, outs in by_split.items()}
        if not destination.appends:  # An append has fitted each split to the one that is there.
            _check_types({split: written for split, (written, _) in wholes.items()})
        splits = {split: written.as_split(entries) for split, (written, entries) in wholes.items()}
        destination.publish(splits, keyed=[split for split, (written, _) in wholes.items() if written.keyed])


@contextmanager
def or_nothing(destination: Destination) -> Iterator[None]:
    """Discard what was staged if the block fails."""
    try:
        yield
    except BaseException as error:
        destination.discard()
        if isinstance(error, MissingFileError) and STAGING in str(error):
            raise destination.overtaken() from error
        raise


def _tasks(destination: Destination, split: str, jobs: Sequence[Job]) -> Iterator[tuple[Job, Output]]:
    first, notes = destination.first(split), destination.notes(split)
    for number, job in enumerate(jobs):
        out = Output(destination, split, number, first)
        out.take_up(job, notes)
        yield job, out
        first += job.rows or 0


def _run(tasks: list[tuple[Job, Output]], runner: Runner, title: str, shown: bool) -> None:
    sizes = [job.size for job, _ in tasks]
    with bar(title, None if None in sizes else sum(filter(None, sizes)), shown) as advance:
        advance(sum(job.size or 0 for job, out in tasks if out.done))
        left = [(job, out) for job, out in tasks if not out.done]
        sent = [] if isinstance(runner, Inline) else [(job, out) for job, out in left if job.portable]
        for job, out in (task for task in left if isinstance(runner, Inline) or not task[0].portable):
            out.advance = advance
            out.finished, out.written, _ = _stage((job, out))
            out.advance = unwatched
        with closing(runner.run(_stage, sent) if sent else Inline().run(_stage, ())) as results:
            for (job, out), result in zip(sent, results, strict=True):
                out.finished, out.written, job.sample_type = result
                for problem in out.written.problems:
                    _warn(f"Skipped: {problem}")
                advance(job.size or 0)


def _stage(task: tuple[Job, Output]) -> tuple[list[ShardEntry], Written, type | None]:
    job, out = task
    # An attempt that a cluster has given up on may still be writing, so no two share a file.
    out.shards = out.destination.writer(out.split, f"{out.number}-{secrets.token_hex(4)}-")
    out.shards.entries += out.finished
    try:
        written = job.write(out)
        out.shards.close()
        out.note(written, last=True)
        return out.finished, written, job.sample_type
    except BaseException:
        out.shards.abort()
        raise
    finally:
        del out.shards


def _misnumbered(outs: list[Output]) -> Iterator[tuple[Output, int]]:
    """After a filter, a job learns only now how many samples came before its own."""
    first = outs[0].first if outs else 0
    for out in outs:
        if out.first != first and out.finished and out.written and not out.written.keyed:
            yield out, first
        first += out.samples


def _renumber(tasks: list[tuple[Output, int]], runner: Runner) -> None:
    if tasks:
        with closing(runner.run(_renumbered, tasks)) as results:
            for (out, first), entries in zip(tasks, results, strict=True):
                assert out.written is not None
                out.finished, out.written = entries, replace(out.written, next_key=first + out.samples)


def _renumbered(task: tuple[Output, int]) -> list[ShardEntry]:
    out, first = task
    return out.destination.renumbered(out.split, out.finished, out.first, first) or out.finished


def _whole(split: str, outs: list[Output]) -> tuple[Written, list[ShardEntry]]:
    parts = [out.written for out in outs if out.written]
    filled = [out.written for out in outs if out.written and out.finished] or parts
    if other := next((part for part in filled if part.schema != filled[0].schema), None):
        raise SchemaError(
            f"Some samples of '{split}' are {filled[0].type_name}, and others are {other.type_name}. "
            "A dataset has one type: let the function return one."
        )
    if count := sum(part.skipped for part in parts):
        _warn(f"Writing '{split}' left out {count:,} damaged sample{'s' * (count != 1)}.")
    keyed, given = any(part.keyed for part in parts), any(part.given for part in parts)
    written = replace(filled[0], keyed=keyed, given=given, next_key=max(part.next_key for part in parts))
    return written, [entry for out in outs for entry in out.finished]


def _check_types(written: Mapping[str, Written]) -> None:
    typed = [(split, one) for split, one in written.items() if one.schema]
    for split, one in typed[1:]:
        if without_classes(one.schema or {}) != without_classes(typed[0][1].schema or {}):
            raise SchemaError(
                f"The samples of '{split}' are {one.type_name}, and those before are "
                f"{typed[0][1].type_name}. A dataset has one type: use as_type, or separate folders."
            )
