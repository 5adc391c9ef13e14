"""Finding the runner that `engine` or `num_workers` asks for."""

from __future__ import annotations

from typing import Any

from atdata import _forwarded, plugins
from atdata._workers.runner import Inline, Runner
from atdata.errors import ArgumentError


def cluster_for(engine: Any) -> Runner | None:
    """Return the runner of a plugin, or None for "local". Nothing is started until it runs."""
    if engine == "local":
        return None
    if isinstance(engine, str) and (found := plugins._first("atdata_runner", object, engine=engine)):
        return found[1]  # type: ignore[return-value]
    if engine in _forwarded.ENGINES:
        _forwarded.module(engine)
    known = " or ".join(map(repr, ("local", *_forwarded.ENGINES)))
    raise ArgumentError(f"engine must be {known}, not {engine!r}.{plugins._failures()}")


def runner_for(num_workers: int, *, ahead: int = 2, balanced: int = 0) -> Runner:
    """Return this process, or `num_workers` others.

    `ahead` tasks for each are drawn before their results are taken. With `balanced`, a task goes to the
    worker with the fewest, up to that many, and not to each in turn.
    """
    if not num_workers:
        return Inline()
    return _forwarded.module("processes", "num_workers").processes_for(num_workers, ahead, balanced)
