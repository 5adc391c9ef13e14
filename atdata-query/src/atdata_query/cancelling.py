"""Stopping a query, a sort or a `describe` from another thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from atdata.kit.looking import watcher

__all__ = ["Cancellation", "Cancelled"]

T = TypeVar("T")
_current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


class Cancelled(Exception):
    """The work was stopped by `Cancellation.cancel`."""


class Cancellation:
    """One thread calls `run`, and any other may call `cancel`."""

    def __init__(self) -> None:
        self._cancelled, self._lock = False, threading.Lock()
        self._connections: list[Any] = []

    def run(self, work: Callable[[], T]) -> T:
        """Return what `work` returns, or raise `Cancelled` once it has read its current stretch of rows."""
        tokens = _current.set(self), watcher.set(self.check)
        try:
            self.check()
            return work()
        except Exception:
            self.check()  # DuckDB has errors of its own for an interruption.
            raise
        finally:
            _current.reset(tokens[0])
            watcher.reset(tokens[1])

    def cancel(self) -> None:
        """DuckDB misses an interruption that comes just before a query, so repeat this until `run` ends."""
        with self._lock:
            self._cancelled = True
            for connection in self._connections:
                connection.interrupt()

    def check(self) -> None:
        """Raise `Cancelled` if `cancel` was called."""
        if self._cancelled:
            raise Cancelled("The query was cancelled.")


@contextmanager
def interruptible(connection: Any) -> Iterator[Any]:
    """Let the cancellation that this thread runs under, if any, interrupt a connection of DuckDB."""
    own = _current.get() or Cancellation()
    with own._lock:
        own._connections.append(connection)
    try:
        yield connection
    finally:
        with own._lock:
            own._connections.remove(connection)
