"""Running an epoch's steps through the processes of torch's own loader."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import torch.utils.data

from atdata._reading.epoch import Epoch, Step
from atdata._reading.run_step import Outcome
from atdata._shards.reader import keep_freed_memory
from atdata._shards.records import Records
from atdata._torch.worker import Task, Worker
from atdata.errors import UnsupportedError

_TASK_BYTES = 2 << 20
_MOST_STEPS = 64


class Pool:
    """The main process decides every step, so that no batch depends on the number of workers."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._kept: torch.utils.data.DataLoader[Any] | None = None
        self.pins = False
        """Whether torch found a device to pin memory for."""

    def outcomes(self, epoch: Epoch, key: int, settings: dict[str, Any]) -> Generator[Outcome]:
        keep_freed_memory()
        workers = settings["num_workers"]
        fetched = not (workers and epoch.workers_can_read)
        if not fetched:
            epoch.plan.rows.count()  # Scans foreign shards here, once, and not in each worker.
        # The time that a caller's function takes is unknown, so those steps are spread one by one.
        most = _MOST_STEPS if workers and not self._worker.calls_functions else 1
        failed: list[Exception] = []
        steps = _until_failure(epoch.steps(read=fetched), failed)
        tasks = (_task(group, fetched, key) for group in _groups(epoch, steps, workers, most))
        loader: Any = self._new_loader(settings) if self._kept is None else self._kept
        self._kept = loader if loader.persistent_workers else None
        loader.sampler.tasks = tasks
        loader.generator.manual_seed(key)
        try:
            for result in loader:
                self.pins = result.pinned
                yield from result.outcomes
                if loader.sampler.tasks is not tasks:
                    raise UnsupportedError(
                        "A later loop over this loader has taken its persistent workers. For two loops at "
                        "once, make two loaders."
                    )
        except (KeyboardInterrupt, RuntimeError):  # That is how torch says that a worker died or hangs.
            self._kept = None
            raise
        finally:
            tasks.close()
        if failed:
            raise failed.pop()

    def _new_loader(self, settings: dict[str, Any]) -> torch.utils.data.DataLoader[Any]:
        # With a generator of its own, starting a loop draws nothing from the one that the model uses.
        worker: Any = self._worker
        return torch.utils.data.DataLoader(
            worker, None, sampler=_Sampler(), collate_fn=_same, generator=torch.Generator(), **settings
        )


class _Sampler:
    tasks: Generator[Task]

    def __iter__(self) -> Iterator[Task]:
        return self.tasks


def _same(result: Any) -> Any:
    return result


def _until_failure(steps: Iterator[Step], failed: list[Exception]) -> Iterator[Step]:
    """Torch asks for steps early, and an error would overtake the batches that come before it."""
    try:
        yield from steps
    except Exception as error:
        failed.append(error)


def _groups(epoch: Epoch, steps: Iterator[Step], workers: int, most: int) -> Iterator[list[Step]]:
    """Groups start small, so that the first batch is quick and a short epoch keeps every worker busy."""
    group: list[Step] = []
    size = sent = 0
    for step in steps:
        group.append(step)
        size += _size(epoch, step.records) if most > 1 else 0
        if size >= _TASK_BYTES or len(group) >= min(1 + sent // max(workers, 1), most):
            yield group
            group, size, sent = [], 0, sent + 1
    if group:
        yield group


def _size(epoch: Epoch, records: Records) -> int:
    if records.buffers:
        return int(records.lengths.sum())
    shard = epoch.plan.shards[records.shards[0]]
    return shard.data_size() // shard.count() * len(records)


def _task(steps: list[Step], fetched: bool, key: int) -> Task:
    records = Records.join([step.records for step in steps])
    return Task(records, [(len(step.records), step.start, step.stop) for step in steps], fetched, key)
