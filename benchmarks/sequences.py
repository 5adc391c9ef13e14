"""Windows over episodes against the same rows without windows, and token rows from a larger dataset.

A step has a state of 14 floats and an action of 7, and an episode 300 steps. A window has 2 states and 16
actions. Each figure is the median time of a whole shuffled epoch, in batches of 256 from a warm disk. The
token rows are measured as in `loaders`, against the same peers.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import atdata
from benchmarks import harness, loaders
from benchmarks.harness import Row
from benchmarks.workloads import SHARDS, _made

BATCH, EPISODE = 256, 300
OFFSETS = {"state": [-1, 0], "action": range(16)}
LARGE = loaders.Case("tokens, int32[2048], 512 MB in 32 shards", ("int32", (2048,)), 65_536, 5, shards=32)


@atdata.packable
class Step:
    episode: int
    state: NDArray[np.float32]
    action: NDArray[np.float32]


def _steps(count: int) -> Iterator[Step]:
    numbers = np.random.default_rng(0).random((count, 21), np.float32)
    return (Step(n // EPISODE, row[:14], row[14:]) for n, row in enumerate(numbers))


def _write_table(ds: atdata.Dataset[Step], folder: Path) -> None:
    """With lists of numbers, as LeRobot has them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrays = {name: ds.column(name) for name in OFFSETS}
    lists = {
        name: pa.FixedSizeListArray.from_arrays(own.ravel(), own.shape[1]) for name, own in arrays.items()
    }
    folder.mkdir()
    table = pa.table({"episode": ds.column("episode"), **lists})
    pq.write_table(table, folder / "train.parquet", row_group_size=10_000)


def _epoch(ds: atdata.Dataset[Any], shapes: tuple[Any, ...]) -> None:
    count = 0
    for batch in ds.shuffled(BATCH, seed=0):
        if (np.shape(batch.state[-1]), np.shape(batch.action[-1])) != shapes:
            raise AssertionError("a row has the wrong shape")
        count += len(batch)
    if count != len(ds):
        raise AssertionError(f"{count} rows came, not {len(ds)}")


def _windows(root: Path) -> Iterator[Row]:
    count = harness.scaled(240_000)
    write = partial(atdata.write_dataset, _steps(count), max_shard_samples=-(-count // SHARDS))
    shards = atdata.load_dataset(_made(root / "episodes", write), Step, split="train")
    table = atdata.load_dataset(
        _made(root / "episodes-parquet", partial(_write_table, shards)), split="train"
    )
    for name, ds, target in (("shards", shards, 0.15), ("Parquet", table, None)):
        windows = ds.windows(OFFSETS, within="episode")
        jobs = {
            "rows": partial(_epoch, ds, ((14,), (7,))),
            "windows": partial(_epoch, windows, ((2, 14), (16, 7))),
        }
        times = harness.race(jobs)
        detail = f"{count / times['windows']:,.0f}/s against {count / times['rows']:,.0f}/s"
        what = f"shuffled windows of 2 states and 16 actions from {name}, against plain shuffled rows"
        yield Row(what, times["rows"] / times["windows"], "x", target, detail=detail)


def run(folder: Path) -> list[Row]:
    return [*_windows(folder), *loaders.compared(folder, [LARGE])]
