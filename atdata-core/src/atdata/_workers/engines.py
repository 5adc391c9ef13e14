"""Finding the runner that `engine=` names."""

from __future__ import annotations

from typing import Any

from atdata import _forwarded, plugins
from atdata._workers.runner import Runner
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
