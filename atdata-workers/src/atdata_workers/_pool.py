"""Running an epoch's steps: here, on threads or in processes. The caller decides every step, so no batch
depends on which it is.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from atdata.errors import UnsupportedError
from atdata.kit.reading import Buffers, Epoch, Outcome, Step, rank_key
from atdata.kit.samples import Allocate
from atdata.kit.shards import Records, keep_freed_memory
from atdata_workers._job import Task, WorkerJob
from atdata_workers._threads import Threads, until_failure

if TYPE_CHECKING:
    from atdata_workers.processes import Processes

_TASK_BYTES = 2 << 20
_KERNEL_TASK_BYTES = 8 << 20
_MOST_STEPS = 64
_KERNEL_THREADS = 2


@dataclass(frozen=True)
class Settings:
    workers: int
    ahead: int = 2
    timeout: float | None = None
    context: Any = None
    """Naming one, or a `setup`, asks for processes."""
    setup: Callable[[int], object] | None = None
    persistent: bool = False
    allocate: Allocate | None = None
    """For batches that are made in this process."""


class Pool:
    def __init__(self, job: WorkerJob) -> None:
        self.job, self._work = job, partial(_in_process, job)
        self._kept: Processes | None = None
        self._loops, self._buffers = 0, Buffers()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self.job,)

    def in_processes(self, settings: Settings) -> bool:
        asked = settings.context is not None or settings.setup is not None
        return bool(settings.workers) and (asked or not self.job.releases_gil)

    def outcomes(self, epoch: Epoch, settings: Settings) -> Generator[Outcome]:
        self._loops += 1
        loop = self._loops
        with closing(self._outcomes(epoch, settings)) as made:
            for outcome in made:
                yield outcome
                if settings.persistent and loop != self._loops:
                    raise UnsupportedError(
                        "A later loop over this loader has taken its persistent workers. For two loops at "
                        "once, make two loaders."
                    )

    def _outcomes(self, epoch: Epoch, settings: Settings) -> Generator[Outcome]:
        job, workers, allocate = self.job, settings.workers, settings.allocate or self._buffers.allocate
        keep_freed_memory()
        sent: deque[list[Any]] = deque()
        if self.in_processes(settings):
            results = self._processes(settings).run(
                self._work, _noted(epoch, _tasks(job, epoch, workers, _TASK_BYTES), sent)
            )
        elif not workers or (job.in_kernel and workers <= _KERNEL_THREADS and epoch.workers_can_read):
            # The kernel reads ahead on a thread of its own, and this one helps it when it has to wait.
            made: Iterator[Outcome] = job.run_here(epoch, allocate)
            if job.in_kernel and epoch.workers_can_read and not epoch.options.sizing:
                made = _in_runs(made, epoch.options.batch_size * _sample_size(epoch))
            yield from made
            return
        else:
            tasks = _tasks(job, epoch, workers, _KERNEL_TASK_BYTES if job.in_kernel else _TASK_BYTES)
            threads = Threads(workers, settings.ahead, settings.timeout)
            results = threads.run(partial(job.outcomes, allocate), _noted(epoch, tasks, sent))
        with closing(results):
            for some in results:
                for outcome, keys in zip(some, sent.popleft(), strict=False):
                    outcome.keys = keys
                del outcome
                some.reverse()
                while some:  # Popping lets each batch's memory go as soon as the caller does.
                    if some[-1].error is not None:
                        results.close()  # The error's traceback would keep the workers alive.
                    yield some.pop()

    def _processes(self, settings: Settings) -> Processes:
        from atdata_workers.processes import Processes

        if self._kept and settings.persistent and self._kept.workers == settings.workers:
            return self._kept
        runner = Processes(
            settings.workers,
            settings.ahead,
            timeout=settings.timeout,
            context=settings.context,
            setup=settings.setup,
            persistent=settings.persistent,
        )
        self._kept = runner if settings.persistent else None
        return runner


def outcomes(epoch: Epoch, num_workers: int) -> Generator[Outcome]:
    return Pool(WorkerJob(epoch.plan, epoch.options)).outcomes(epoch, Settings(num_workers))


def _noted(epoch: Epoch, tasks: Iterator[Task], sent: deque[list[Any]]) -> Iterator[Task]:
    """Keep, for each task, what finds the keys of its steps."""
    batched = epoch.options.batch_size is not None
    for task in tasks:
        sent.append([epoch.plan.keys_later(step.records) if batched else None for step in task.steps])
        yield task


def _in_runs(made: Iterator[Outcome], batch_bytes: int) -> Iterator[Outcome]:
    """Make small batches several at a time. A model's step drives our code out of the processor's cache."""
    failed: list[Exception] = []
    source, count = until_failure(made, failed), 1
    most = min(max(_KERNEL_TASK_BYTES // 2 // max(batch_bytes, 1), 1), _MOST_STEPS)
    while run := deque(islice(source, count)):
        count = min(2 * count, most)
        while run:
            yield run.popleft()
    if failed:
        raise failed.pop()


def _in_process(job: WorkerJob, task: Task) -> list[Outcome]:
    from atdata_workers import _serving, pickling

    made = job.outcomes(_serving.allocate, task)
    if (error := made[-1].error) is not None:
        made[-1].error = pickling.portable(error)
    return made


def _tasks(job: WorkerJob, epoch: Epoch, workers: int, most_bytes: int) -> Iterator[Task]:
    """Tasks start small, so that the first batch is quick and a short epoch keeps every worker busy."""
    fetched, key = not epoch.workers_can_read, rank_key(epoch)
    if not fetched:
        epoch.plan.rows.count()  # Scans foreign shards here, once, and not in each worker.
    # The time that a caller's function takes is unknown, so those steps are spread one by one.
    most = 1 if job.calls_functions else _MOST_STEPS
    group: list[Step] = []
    size = sent = 0
    try:
        for step in epoch.steps(read=fetched):
            group.append(step)
            size += _size(epoch, step.records) if most > 1 else 0
            if size >= most_bytes or len(group) >= min(1 + sent // workers, most):
                yield Task(group, fetched, key)
                group, size, sent = [], 0, sent + 1
    except Exception:
        if group:
            yield Task(group, fetched, key)
        raise
    if group:
        yield Task(group, fetched, key)


def _sample_size(epoch: Epoch) -> int:
    """A guess from the manifest's first entries. Asking every shard would delay the first batch."""
    shards = epoch.plan.shards[:16]
    return sum(shard.data_size() for shard in shards) // max(sum(shard.count() for shard in shards), 1)


def _size(epoch: Epoch, records: Records) -> int:
    if records.buffers or not len(records):
        return int(records.lengths.sum())
    shard = epoch.plan.shards[records.shards[0]]
    return shard.data_size() // shard.count() * len(records)
