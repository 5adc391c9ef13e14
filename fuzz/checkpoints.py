"""Checkpoints of all three versions. An input's first byte says which kind of run loads the rest."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import atdata
from fuzz.columns_and_views import _mixture, _small
from fuzz.targets import Target, _with_odd_values

_BUDGET = atdata.Budget("ids", 9)
_OF_ANY_SHARD: list[Callable[[Any], Any]] = [
    lambda ds: ds.ordered(2),
    lambda ds: ds.shuffled(2, seed=0),
    lambda ds: ds.shuffled(2, seed=0, window=3000),
    lambda ds: ds.shuffled(seed=0, rank=1, world_size=2),
    lambda ds: ds.shuffled(_BUDGET, seed=0, rank=1, world_size=2),
]
_STEERED: list[Callable[[Any], Any]] = [
    lambda ds: _mixture(ds).shuffled(2, seed=0),
    lambda ds: _mixture(ds).shuffled(_BUDGET, seed=0),
    lambda ds: ds.ordered(1, deal="steps", world_size=2),
    lambda ds: ds.shuffled(2, seed=0, window=3000, virtual_ranks=2),
]
_RUNS = [("small", run) for run in _OF_ANY_SHARD + _STEERED] + [("foreign.tar", run) for run in _OF_ANY_SHARD]


def _run(folder: Path, number: int) -> Any:
    name, run = _RUNS[number % len(_RUNS)]
    return run(atdata.load_dataset(folder / name, split="train"))


def _seeds(folder: Path) -> Iterable[bytes]:
    _small(folder)
    shutil.copy(folder / "small" / "train-000000.tar", folder / "foreign.tar")
    for number in range(len(_RUNS)):
        next(run := _run(folder, number))
        yield from (bytes([number]) + state for state in _with_odd_values(run.state_dict()))
    # A state of a budget that has changed, for the run of `_BUDGET`.
    next(run := _run(folder, 4))
    ds = atdata.load_dataset(folder / "small", split="train")
    changed = ds.shuffled(atdata.Budget("ids", 5), seed=0, rank=1, world_size=2)
    changed.load_state_dict(run.state_dict())
    yield from (b"\4" + state for state in _with_odd_values(changed.state_dict()))


def _checkpoint(folder: Path, data: bytes) -> None:
    try:
        state = json.loads(data[1:])
    except (ValueError, RecursionError):
        return
    with suppress(atdata.AtdataError):
        (run := _run(folder, data[0])).load_state_dict(state)
        with suppress(atdata.AtdataError):
            run.samples_at(1).head()
        list(run), run.state_dict()


TARGETS = {"checkpoint": Target(_seeds, _checkpoint)}
