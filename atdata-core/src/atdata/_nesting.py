"""Going through views of views to any depth, which Python's stack alone would not allow."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

_LEVELS_A_STACK = 16
_level = contextvars.ContextVar("level", default=0)


def walk(root: T, below: Callable[[T], Iterable[T]]) -> list[T]:
    """Return each node of a tree once, after all that lie below it. A shared node is visited once."""
    found, seen, pending = [], {id(root)}, [(root, iter(below(root)))]
    while pending:
        rest = pending[-1][1]
        child = next((child for child in rest if id(child) not in seen), None)
        if child is None:
            found.append(pending.pop()[0])
        else:
            seen.add(id(child))
            pending.append((child, iter(below(child))))
    return found


def nesting(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function that calls itself through a view's children, which may be a plugin's code.

    Every few levels, the call goes on in a new thread, whose stack is empty, while the caller waits.
    """

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        token = _level.set(level := _level.get() + 1)
        try:
            if level % _LEVELS_A_STACK:
                return function(*arguments, **options)
            from concurrent.futures import ThreadPoolExecutor

            run: Any = contextvars.copy_context().run
            with ThreadPoolExecutor(1, "atdata-nested") as thread:
                return thread.submit(run, function, *arguments, **options).result()
        finally:
            _level.reset(token)

    return call
