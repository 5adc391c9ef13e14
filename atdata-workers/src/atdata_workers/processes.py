"""The runner for work that holds the GIL."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any, TypeVar

from atdata.errors import UnsupportedError, WorkerError
from atdata.kit import Runner
from atdata.kit.reading import Inline
from atdata.kit.samples import pickled
from atdata_workers._channel import Channel, Received
from atdata_workers._serving import serve
from atdata_workers._threads import check_process, timed_out, until_failure

T = TypeVar("T")
U = TypeVar("U")

_GRACE = 2.0
"""Seconds that an idle worker has to end by itself."""
_NO_MORE: Any = object()
_main_lock = threading.Lock()


@dataclass(eq=False)
class _Ticket:
    answer: Received | Exception | None = None

    def result(self) -> Any:
        answer, self.answer = self.answer, None
        result, error = answer.value() if isinstance(answer, Received) else (None, answer)
        if error is not None:
            raise error
        return result


class _Later:
    """Pickles as None. Were the work part of a spawn, a child that dies early would hang its parent."""

    pickled = b""

    def __init__(self, work: object) -> None:
        self._work = work

    def __reduce__(self) -> tuple[Any, ...]:
        self.pickled = pickled(self._work)  # A lock of multiprocessing pickles only during a spawn.
        return type(None), ()


class _ByValue:
    def __init__(self, value: object) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickled(self._value),)


@contextmanager
def _without_main() -> Iterator[None]:
    """Keep a spawned worker from running the user's script again. What it needs of that is sent by value."""
    with _main_lock:
        main = vars(sys.modules["__main__"])
        hidden: dict[str, Any] = {name: main[name] for name in ("__file__", "__spec__") if name in main}
        main.pop("__file__", None)
        main["__spec__"] = None
        try:
            yield
        finally:
            main.update(hidden)


class _Worker:
    def __init__(self, context: Any, number: int, work: object, setup: object) -> None:
        ours, theirs = socket.socketpair()
        self.channel, self.tickets, self.dead = Channel(ours), deque[_Ticket](), False
        later = None if context.get_start_method() == "fork" else _Later(work)
        arguments = (theirs, number, later or work, _ByValue(setup) if later else setup)
        self.process = context.Process(target=serve, args=arguments, name=f"atdata-{number}", daemon=True)
        with theirs, _without_main() if later else nullcontext():
            self.process.start()
        if later:
            self._send(later.pickled)

    def _send(self, value: object) -> None:
        packed = self.channel.pack(value)
        with suppress(ConnectionError):  # Its death is reported when its answer is due.
            self.channel.send(packed)

    def give(self, task: object) -> _Ticket:
        ticket = _Ticket()
        try:
            self._send(task)
        except Exception as error:
            ticket.answer = error
        else:
            self.tickets.append(ticket)
        return ticket

    def collect(self) -> None:
        try:
            answer: Received | Exception = self.channel.receive()
        except (EOFError, ConnectionError):
            answer, self.dead = self._death(), True
        self.tickets.popleft().answer = answer

    def _death(self) -> WorkerError:
        self.process.join(_GRACE)
        code = self.process.exitcode
        if code == -signal.SIGKILL:
            how = "was killed, as happens when memory runs out. Use fewer workers or smaller batches"
        elif code and code < 0:
            how = f"died of signal {-code} ({signal.strsignal(-code)}). Pass num_workers=0 to find the cause"
        else:
            how = f"ended with status {code}. See what it printed, or pass num_workers=0 to find the cause"
        return WorkerError(f"A worker process (pid {self.process.pid}) {how}.")


def _stop(workers: list[_Worker], owner: int) -> None:
    if owner != os.getpid():
        return
    stopping, workers[:] = list(workers), []
    for worker in stopping:
        if worker.tickets:
            worker.process.kill()
        for ticket in worker.tickets:  # Another run may share a persistent worker.
            ticket.answer = WorkerError("The workers were stopped by an error in another loop.")
        worker.channel.close()
    deadline = time.monotonic() + _GRACE
    for worker in stopping:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()


@dataclass(eq=False)
class Processes:
    """`work` reaches each worker once, by a fork or else by value. Tasks and results are pickled."""

    workers: int
    ahead: int = 2
    """Tasks for each worker that are drawn before their results are taken."""
    balanced: int = 0
    """Give a task to the worker with the fewest, up to this many, and not to each in turn. It suits a caller
    who only waits."""
    timeout: float | None = None
    context: Any = None
    setup: Callable[[int], object] | None = None
    """Runs first in each worker, with its number."""
    persistent: bool = False
    """Keep the workers for the next run of the same work, until this runner is gone."""

    _kept: list[_Worker] = field(default_factory=list, init=False)
    _kept_for: tuple[object, int] | None = field(default=None, init=False)

    def run(self, work: Callable[[T], U], tasks: Iterable[T]) -> Generator[U]:
        failed: list[Exception] = []
        owner, crew, source = os.getpid(), self._crew(work), until_failure(tasks, failed)
        given, keep = 0, self.persistent
        pending: deque[_Ticket] = deque()
        exiting = sys.is_finalizing  # By then this module's names are gone, and so are the workers.

        def hand_out() -> None:
            nonlocal given
            while len(pending) < self.workers * self.ahead:
                number = self._next_worker(crew, given)
                if number is None or (task := next(source, _NO_MORE)) is _NO_MORE:
                    return
                if number == len(crew):
                    crew.append(_Worker(self._context(), number, work, self.setup))
                pending.append(crew[number].give(task))
                given += 1

        try:
            hand_out()
            while pending:
                for _ in self._waits(crew, pending[0]):
                    hand_out()
                ticket = pending.popleft()
                hand_out()
                yield ticket.result()
                check_process(owner)
        except GeneratorExit:
            raise
        except BaseException:  # A message may be half read.
            keep = False
            raise
        finally:
            if not keep and not exiting():
                _stop(crew, owner)
        if failed:
            raise failed.pop()

    def _crew(self, work: object) -> list[_Worker]:
        if not self.persistent:
            return []
        if self._kept_for is None or self._kept_for[0] is not work or self._kept_for[1] != os.getpid():
            _stop(self._kept, self._kept_for[1] if self._kept_for else 0)
            self._kept, self._kept_for = [], (work, os.getpid())
            weakref.finalize(self, _stop, self._kept, os.getpid())
        elif any(worker.dead for worker in self._kept):
            _stop(self._kept, os.getpid())
        return self._kept

    def _context(self) -> Any:
        if multiprocessing.current_process().daemon:
            raise UnsupportedError("A worker process can't have workers of its own. Pass num_workers=0 here.")
        # Asking for the default context would settle it, and the caller's `set_start_method` would then fail.
        method = (
            multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        )
        return self.context or multiprocessing.get_context(method)

    def _next_worker(self, crew: list[_Worker], given: int) -> int | None:
        if not self.balanced:
            return given % self.workers
        loads = [len(worker.tickets) for worker in crew] + [0] * (len(crew) < self.workers)
        return loads.index(min(loads)) if min(loads) < self.balanced else None

    def _waits(self, crew: list[_Worker], ticket: _Ticket) -> Iterator[None]:
        """Collect answers until this ticket has one, and yield after each round."""
        deadline = time.monotonic() + self.timeout if self.timeout else None
        while ticket.answer is None:
            busy: dict[Any, _Worker] = {worker.channel.socket: worker for worker in crew if worker.tickets}
            if not (ready := wait(busy, deadline and max(deadline - time.monotonic(), 0))):
                raise timed_out(self.timeout)
            for end in ready:
                busy[end].collect()
            yield


def processes_for(workers: int, ahead: int, balanced: int) -> Runner:
    """Return processes, unless this process is itself a worker, which may have none."""
    return Inline() if multiprocessing.current_process().daemon else Processes(workers, ahead, balanced)
