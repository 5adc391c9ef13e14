"""Reading and writing local shards in one process, beside webdataset and HF datasets."""

from __future__ import annotations

import gc
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import datasets

import atdata
from benchmarks.harness import Row, race
from benchmarks.workloads import WORKLOADS, Workload, shards_in

TARGETS = {
    "text": {"in order": 1, "exact shuffle": 4, "foreign": 0.4, "webdataset": 200, "write": 6},
    "tokens": {"in order": 5, "exact shuffle": 7, "foreign": 0.5, "webdataset": 100, "write": 3},
    "image": {"in order": 2.5, "exact shuffle": 9, "foreign": 0.5, "webdataset": 15, "write": 1.3},
}
"""The first two are against HF datasets, and `foreign` is the share of them on `TarWriter`'s shards."""

Job = Callable[[], object]
ORDERS = ("in order", "exact shuffle")


def run(folder: Path) -> list[Row]:
    return [
        row
        for workload in WORKLOADS
        for row in (*_reading(workload, folder), *_cold(workload, folder), _writing(workload))
    ]


def _forget() -> None:
    """Leave nothing known of any shard, so that foreign ones are scanned in each pass."""
    shutil.rmtree(os.environ["ATDATA_HOME"], ignore_errors=True)


def _ours(w: Workload, folder: Path, order: str) -> Any:
    ds = atdata.load_dataset(folder, w.sample_type, split="train")
    return ds.ordered(w.batch_size) if order == "in order" else ds.shuffled(w.batch_size, seed=0, window=None)


def _hf(w: Workload, folder: Path, order: str) -> Any:
    ds = datasets.load_from_disk(folder).with_format(None if w.name == "text" else "numpy")
    return (ds if order == "in order" else ds.shuffle(seed=0, keep_in_memory=True)).iter(w.batch_size)


def _jobs(w: Workload, root: Path) -> dict[Any, Job]:
    folders = {"ours": w.ours(root), "foreign": w.foreign(root)}
    jobs: dict[Any, Job] = {(kind, "files"): partial(_read_files, folder) for kind, folder in folders.items()}
    arrow = w.arrow(root)
    for order in ORDERS:
        jobs["hf", order] = lambda order=order: w.consume(_hf(w, arrow, order))
        for kind, folder in folders.items():
            jobs[kind, order] = lambda folder=folder, order=order: w.consume(_ours(w, folder, order))
    return jobs


def _reading(w: Workload, root: Path) -> Iterator[Row]:
    def one_by_one(order: Callable[[Any], Iterable[Any]]) -> None:
        samples = order(atdata.load_dataset(w.ours(root), w.sample_type, split="train"))
        if sum(getattr(s, w.field) is not None and s.label is not None for s in samples) != w.count:
            raise AssertionError("samples are missing")

    jobs = _jobs(w, root)
    cells = [(kind, order) for kind in ("ours", "foreign") for order in ORDERS]
    ways = {", on one core": _on_one_core, ", with the twins": _with_twins}
    jobs |= {(*cell, way): partial(under, jobs[cell]) for cell in cells for way, under in ways.items()}
    jobs |= {
        "webdataset": lambda: w.consume(w.webdataset(shards_in(w.ours(root)))),
        "unbatched, in order": partial(one_by_one, iter),
        "unbatched, exact shuffle": partial(one_by_one, lambda ds: ds.shuffled(seed=0)),
    }
    # Most passes take a fraction of a second, which one slow moment can double.
    times = race(jobs, rounds=9, before=_forget)
    targets = TARGETS[w.name]
    for kind, order in cells:
        target = targets[order] * (targets["foreign"] if kind == "foreign" else 1)
        yield _cell(w, times, kind, order, "", times[kind, order], target)
        yield from (_cell(w, times, kind, order, way, times[kind, order, way]) for way in ways)
    against = times["ours", "in order"], times["webdataset"], targets["webdataset"]
    yield _ratio(w, "in order, against webdataset", *against)
    for what in ("unbatched, in order", "unbatched, exact shuffle"):
        yield Row(f"{w.name}: {what}", w.count / times[what] / 1000, "k/s")


def _cold(w: Workload, root: Path) -> Iterator[Row]:
    """Every file leaves the page cache before each pass, those of HF datasets too."""

    def evict() -> None:
        _forget()
        gc.collect()  # Pages stay while an Arrow file is mapped.
        for path in (path for folder in folders for path in folder.iterdir()):
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    folders = w.ours(root), w.foreign(root), w.arrow(root)
    os.sync()
    times = race(_jobs(w, root), before=evict)
    for kind in ("ours", "foreign"):
        yield from (
            _cell(w, times, kind, order, ", from a cold disk", times[kind, order]) for order in ORDERS
        )


def _cell(
    w: Workload,
    times: dict[Any, float],
    kind: str,
    order: str,
    way: str,
    taken: float,
    target: float | None = None,
) -> Row:
    what = f"{order}{' of `TarWriter` shards' * (kind == 'foreign')}{way}, against HF datasets"
    row = _ratio(w, what, taken, times["hf", order], target)
    return replace(row, detail=f"{row.detail}; {times[kind, 'files'] / taken:.0%} of only reading the files")


def _writing(w: Workload) -> Row:
    samples = list(w.samples())

    def timed(write: Any) -> Any:
        return lambda: write(samples, Path(tempfile.mkdtemp(dir=memory)))

    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        times = race({"ours": timed(w.write_ours), "peer": timed(w.write_foreign)})
    return _ratio(w, "write, against `TarWriter`", times["ours"], times["peer"], TARGETS[w.name]["write"])


def _ratio(w: Workload, what: str, ours: float, peer: float, target: float | None) -> Row:
    detail = f"{w.count / ours / 1000:,.1f} against {w.count / peer / 1000:,.1f} k/s"
    return Row(f"{w.name}: {what}", peer / ours, "x", at_least=target, detail=detail)


def _read_files(folder: Path) -> None:
    buffer = bytearray(2 << 20)
    for shard in shards_in(folder):
        with open(shard, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _with_twins(job: Job) -> None:
    with mock.patch("atdata._kernel.native", None):
        job()


def _on_one_core(job: Job) -> None:
    def allow(cores: set[int]) -> None:
        for thread in threading.enumerate():
            os.sched_setaffinity(thread.native_id or 0, cores)

    before = os.sched_getaffinity(0)
    allow({min(before)})
    try:
        job()
    finally:
        allow(before)
