"""Jobs that each stage some shards of a split: here, in processes or on Ray."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from atdata._publishing.destination import Destination
from atdata._publishing.progress import Advance, bar, unwatched
from atdata._shards.manifest import ShardEntry
from atdata._shards.writer import ShardsWriter
from atdata._workers.processes import runner_for
from atdata._workers.ray import RayTasks
from atdata.errors import ArgumentError

T = TypeVar("T")
U = TypeVar("U")
ENGINES = ("local", "ray")


@dataclass(frozen=True)
class Job:
    split: str
    size: int
    """Its share of the progress bar."""
    write: Callable[[ShardsWriter, Advance], None]
    """Adds records. Called again, it adds the same ones."""


def check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise ArgumentError(f"engine must be {' or '.join(map(repr, ENGINES))}, not {engine!r}.")


def run(
    work: Callable[[T], U], tasks: Iterable[T], engine: str, num_workers: int, *, short: bool = False
) -> Generator[U]:
    """Yield `work(task)` for each task, in order. Close it before clearing what the tasks write.

    If tasks are `short`, a worker has its next one at hand. A long one would keep it from an idle worker.
    """
    runner = RayTasks() if engine == "ray" else runner_for(num_workers, ahead=4, balanced=1 + short)
    return runner.run(work, tasks)


def stage_all(
    destination: Destination, jobs: Sequence[Job], *, engine: str, num_workers: int, resume: bool, shown: bool
) -> dict[str, list[ShardEntry]]:
    """Return each split's shards, in the order of the jobs. With `resume`, finished jobs are kept."""
    staged: dict[str, list[ShardEntry]] = {job.split: [] for job in jobs}
    notes = {split: destination.notes(split) if resume else {} for split in staged}
    done = {}
    for number, job in enumerate(jobs):
        entries, first = notes[job.split].get(str(number), ([], None))
        if first == destination.first(job.split):  # Else another append has taken its keys' numbers.
            done[number] = entries
    left = [number for number in range(len(jobs)) if number not in done]
    here = engine == "local" and (not num_workers or len(left) < 2)
    with bar("Writing shards", sum(job.size for job in jobs), shown) as advance:
        advance(sum(jobs[number].size for number in done))
        work = partial(_stage, destination, resume, advance if here else unwatched)
        tasks = ((number, jobs[number]) for number in left)
        with closing(run(work, tasks, engine, 0 if here else num_workers)) as results:
            for number, entries in zip(left, results, strict=True):
                done[number] = entries
                advance(0 if here else jobs[number].size)
    for number, job in enumerate(jobs):
        staged[job.split] += done[number]
    return staged


def _stage(
    destination: Destination, noted: bool, advance: Advance, task: tuple[int, Job]
) -> list[ShardEntry]:
    number, job = task
    shards = destination.writer(job.split, f"{number}-")
    try:
        job.write(shards, advance)
        entries = shards.close()
    except BaseException:
        shards.abort()
        raise
    if noted:
        destination.note(job.split, str(number), entries, destination.first(job.split))
    return entries
