"""Shuffled batches of 256 as tensors: our loader against the others, each at its best of 0 and 2 workers.

Each loader reads its own format from a warm disk, epoch after epoch. The clock starts after two batches, so
that no one pays for starting workers, and stops at an even batch once the time is up. A loader that can't be
imported is named as missing.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata.media import Picture
from benchmarks import harness
from benchmarks.harness import Row
from benchmarks.peers import BATCH, PEERS, SIDE, Form, epochs
from benchmarks.workloads import SHARDS

WORKERS = 2
SECONDS = 3


@atdata.packable
class Array:
    data: NDArray


@atdata.packable
class Photo:
    data: Annotated[NDArray, Picture(size=(SIDE, SIDE), crop="random", flip=True), atdata.Member("jpg")]


@dataclass(frozen=True)
class Case:
    name: str
    form: Form
    count: int
    at_least: float
    shards: int = SHARDS
    """Of ours. The others keep the few large files that suit them."""

    def values(self) -> list[Any]:
        count = max(harness.scaled(self.count) // BATCH, 2) * BATCH
        random = np.random.default_rng(0)
        if self.form:
            dtype, shape = self.form
            return list(random.integers(0, min(np.iinfo(dtype).max, 50_000), (count, *shape), dtype))
        photos = [_photo(random) for _ in range(32)]
        return [photos[number % len(photos)] for number in range(count)]


CASES = (
    Case("tokens, int32[2048]", ("int32", (2048,)), 16_384, 5),
    Case("raw pictures, uint8[224, 224, 3]", ("uint8", (SIDE, SIDE, 3)), 2560, 5),
)


def _photo(random: np.random.Generator) -> bytes:
    """Smooth colours with grain, 500 x 375, as is usual in ImageNet."""
    smooth = Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8)).resize((500, 375))
    grainy = np.clip(np.asarray(smooth) + random.integers(-24, 25, (375, 500, 1)), 0, 255)
    Image.fromarray(grainy.astype(np.uint8)).save(out := io.BytesIO(), "JPEG", quality=90)
    return out.getvalue()


def _write_ours(values: list[Any], folder: Path, shards: int = SHARDS) -> None:
    photos = isinstance(values[0], bytes)
    options: dict[str, Any] = {"codec": "members"} if photos else {}
    samples = map(Photo if photos else Array, values)
    atdata.write_dataset(samples, folder, max_shard_samples=len(values) // shards, **options)


def _ours(folder: Path, form: Form, workers: int) -> Iterator[Any]:
    from atdata.torch import DataLoader

    ds = atdata.load_dataset(folder, Array if form else Photo, split="train")
    return (batch.data for batch in epochs(DataLoader(ds, BATCH, True, seed=0, num_workers=workers)))


def _rate(batches: Iterator[Any], shape: tuple[int, ...]) -> float:
    import torch

    next(batches), next(batches)
    start, sizes = time.perf_counter(), []
    while len(sizes) < 4 or len(sizes) % 2 or time.perf_counter() - start < SECONDS * min(harness.scale, 1):
        batch = next(batches)
        if not isinstance(batch, torch.Tensor) or batch.shape[1:] != shape:
            raise AssertionError(f"a batch is no tensor of {shape} rows")
        sizes.append(len(batch))
    return sum(sizes) / (time.perf_counter() - start)


def _rates(
    root: Path,
    case: Case,
    values: list[Any],
    write: Callable[[list[Any], Path], None],
    batches: Callable[[Path, Form, int], Iterator[Any]],
) -> list[float]:
    """Return the samples a second with no workers, and with some."""
    folder, rates = root / "loaders", []
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with contextlib.redirect_stdout(sys.stderr):  # Some report their progress.
        write(values, folder)
    for workers in (0, WORKERS):
        rates.append(
            _rate(batches(folder, case.form, workers), case.form[1] if case.form else (SIDE, SIDE, 3))
        )
        gc.collect()  # Ends the workers.
    shutil.rmtree(folder)
    return rates


def _importable(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True


def run(folder: Path) -> list[Row]:
    return compared(folder, CASES)


def compared(folder: Path, cases: Sequence[Case]) -> list[Row]:
    peers = {name: peer for name, peer in PEERS.items() if _importable(peer.module)}
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    warnings.filterwarnings("ignore", "'pin_memory' argument")
    rows = []
    for case in cases:
        measure = partial(_rates, folder, case, case.values())
        alone, helped = measure(partial(_write_ours, shards=case.shards), _ours)
        theirs = {name: max(measure(peer.write, peer.batches)) for name, peer in peers.items()}
        rates = {"atdata": max(alone, helped), **theirs}
        detail = ", ".join(f"{name} {rate:,.0f}/s" for name, rate in rates.items())
        ratio = rates["atdata"] / max(theirs.values())
        rows.append(Row(f"{case.name}, against the best peer", ratio, "x", case.at_least, detail=detail))
        what, detail = f"{case.name}, {WORKERS} workers against none", f"{helped:,.0f}/s and {alone:,.0f}/s"
        rows.append(Row(what, helped / alone, "x", 0.8 if case.form else None, detail=detail))
    missing = [name for name in PEERS if name not in peers]
    return [*rows, Row("peers that are missing", len(missing), "peers", detail=", ".join(missing))]
