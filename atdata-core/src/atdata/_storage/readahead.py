"""Running requests ahead of their reader: concurrent, in order, and within a budget of bytes."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, Generic, NoReturn, TypeVar

T = TypeVar("T")
U = TypeVar("U")

BUDGET = 48 << 20
"""Bytes that one reader may have requested and not yet taken."""
RANGE = 4 << 20
"""Bytes in one request of a long read."""
CONNECTIONS = 20
ONE_AT_A_TIME = "serial"
"""The purpose that has a single thread."""

# Thousands of tiny requests would otherwise fit the budget, and cost more in futures than in data.
_MOST_PENDING = 256


class _Pool:
    """Daemon threads. Those of a ThreadPoolExecutor would hold up exit for a stalled, unwanted request."""

    def __init__(self, purpose: str) -> None:
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        for number in range(1 if purpose == ONE_AT_A_TIME else CONNECTIONS):
            threading.Thread(target=self._work, name=f"atdata-{purpose}-{number}", daemon=True).start()

    def submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._queue.put((future, function))
        return future

    def _work(self) -> None:
        while True:
            _run(*self._queue.get())


def _run(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


def _fail(error: Exception) -> NoReturn:
    raise error


_pool = cache(_Pool)
# Threads don't survive a fork.
os.register_at_fork(after_in_child=_pool.cache_clear)


class ReadAhead(Generic[T]):
    """Yields the results of `(bytes, function)` tasks in order. The first tasks start at once.

    A task must not wait for another task of the same `purpose`, since they share threads.
    """

    _pending: deque[tuple[int, Callable[[], T], Future[T]]] = deque(maxlen=0)  # noqa: RUF012
    """Ctrl-C may end `__init__` before its first line, and `close` is still called."""

    def __init__(
        self, tasks: Iterable[tuple[int, Callable[[], T]]], budget: int = BUDGET, purpose: str = "read"
    ) -> None:
        self._pending = deque()
        self._process = os.getpid()
        self._tasks, self._free, self._purpose = iter(tasks), budget, purpose
        self._fill()

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        if self._process != os.getpid():  # What the parent started will never arrive here.
            self._process, submit = os.getpid(), _pool(self._purpose).submit
            self._pending = deque((size, task, submit(task)) for size, task, _ in self._pending)
        self._fill()
        if not self._pending:
            raise StopIteration
        size, _, future = self._pending[0]
        future.exception()  # Waits. If the wait is interrupted, the result stays next in line.
        self._pending.popleft()
        self._free += size
        return future.result()

    def grow(self, more: int) -> None:
        """Raise the budget, as when a shard that was started early becomes the current one."""
        self._free += more

    def _fill(self) -> None:
        while (self._free > 0 or not self._pending) and len(self._pending) < _MOST_PENDING:
            try:
                size, function = next(self._tasks)
            except StopIteration:
                return
            except Exception as error:  # It belongs after the results that precede it.
                size, function = 0, partial(_fail, error)
            self._pending.append((size, function, _pool(self._purpose).submit(function)))
            self._free -= size

    def close(self) -> None:
        """Cancel what has not started."""
        self._tasks = iter(())
        while self._pending:
            future = self._pending.pop()[2]
            if self._process == os.getpid():  # A lock that was held during a fork stays held.
                future.cancel()

    __del__ = close


def each(function: Callable[[T], U], items: Iterable[T], ahead: int = CONNECTIONS) -> Iterator[U]:
    """Like `map`, with `ahead` calls under way. The function may itself use a `ReadAhead`."""
    return ReadAhead(((1, partial(function, item)) for item in items), ahead, purpose="open")
