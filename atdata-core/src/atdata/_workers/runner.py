"""Runners: where tasks are done. Whichever it is, results and errors come in the order of the tasks."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from typing import Protocol, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Runner(Protocol):
    """Does tasks, in this process or elsewhere, and gives their results in order."""

    def run(self, work: Callable[[T], U], tasks: Iterable[T]) -> Generator[U]:
        """Yield `work(task)` for each task. Tasks are drawn on the caller's thread, a few ahead.

        What `work` or `tasks` raises comes after the results before it. Once the generator has ended,
        raised or been closed, no worker is left.
        """


class Inline:
    def run(self, work: Callable[[T], U], tasks: Iterable[T]) -> Generator[U]:
        yield from map(work, tasks)
