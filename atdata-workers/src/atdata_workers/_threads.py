"""The runner for work that releases the GIL, and what it shares with the one for processes."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from atdata.errors import WorkerError

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Threads:
    workers: int
    ahead: int = 2
    """Tasks for each worker that are drawn before their results are taken."""
    timeout: float | None = None

    def run(self, work: Callable[[T], U], tasks: Iterable[T]) -> Generator[U]:
        failed: list[Exception] = []
        process, name, stuck = os.getpid(), f"atdata-worker-{id(failed):x}", False
        pool = ThreadPoolExecutor(self.workers, name)
        futures = (pool.submit(work, task) for task in until_failure(tasks, failed))
        try:
            pending: deque[Future[U]] = deque(islice(futures, self.workers * self.ahead))
            while pending:
                if not pending[0].done() and not wait([pending[0]], self.timeout).done:
                    stuck = True
                    raise timed_out(self.timeout)
                pending.extend(islice(futures, 1))
                yield pending.popleft().result()
                check_process(process)
        finally:
            if process == os.getpid():
                # The garbage collector may close this generator on one of the very threads.
                inside = threading.current_thread().name.startswith(name)
                pool.shutdown(wait=not (stuck or inside), cancel_futures=True)
        if failed:
            raise failed.pop()


def until_failure(tasks: Iterable[T], failed: list[Exception]) -> Iterator[T]:
    """Tasks are drawn early, and an error would overtake the results that come before it."""
    try:
        yield from tasks
    except Exception as error:
        failed.append(error)


def timed_out(seconds: float | None) -> WorkerError:
    return WorkerError(f"A worker timed out after {seconds} seconds. Pass a longer timeout, or none.")


def check_process(process: int) -> None:
    if process != os.getpid():
        raise WorkerError("This loop's workers belong to the process that began it. Begin a new loop here.")
