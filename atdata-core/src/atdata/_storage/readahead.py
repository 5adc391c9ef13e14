"""Running requests ahead of their reader: concurrent, in order, and within a budget of bytes."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")

BUDGET = 64 << 20
"""Bytes that one reader may have requested and not yet taken."""
RANGE = 4 << 20
"""Bytes in one request of a long read."""
CONNECTIONS = 16

# Thousands of tiny requests would otherwise fit the budget, and cost more in futures than in data.
_MOST_PENDING = 256


@cache
def _pool(purpose: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CONNECTIONS, thread_name_prefix=f"atdata-{purpose}")


# Threads don't survive a fork.
os.register_at_fork(after_in_child=_pool.cache_clear)


class ReadAhead(Generic[T]):
    """Yields the results of `(bytes, function)` tasks in order. The first tasks start at once.

    A task must not wait for another task of the same `purpose`, since they share threads.
    """

    def __init__(
        self, tasks: Iterable[tuple[int, Callable[[], T]]], budget: int = BUDGET, purpose: str = "read"
    ) -> None:
        self._pending: deque[tuple[int, Future[T]]] = deque()
        self._tasks, self._free, self._purpose = iter(tasks), budget, purpose
        self._fill()

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        self._fill()
        if not self._pending:
            raise StopIteration
        size, future = self._pending.popleft()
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
                size, future = 0, Future[T]()
                future.set_exception(error)
            else:
                future = _pool(self._purpose).submit(function)
            self._pending.append((size, future))
            self._free -= size

    def close(self) -> None:
        """Cancel what has not started."""
        self._tasks = iter(())
        while self._pending:
            self._pending.pop()[1].cancel()

    __del__ = close


def each(function: Callable[[T], U], items: Iterable[T], ahead: int = CONNECTIONS) -> Iterator[U]:
    """Like `map`, with `ahead` calls under way. The function may itself use a `ReadAhead`."""
    return ReadAhead(((1, partial(function, item)) for item in items), ahead, purpose="open")
