"""Reading and writing local shards in one process, beside webdataset and HF datasets."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import datasets

import atdata
from benchmarks.harness import Row, race
from benchmarks.workloads import WORKLOADS, Workload, shards_in

# Against webdataset, against HF datasets in order, and against TarWriter.
TARGETS = {"text": (20, None, 6), "tokens": (15, 1.5, 3), "image": (6, 1.2, 1.3)}


def run(folder: Path) -> list[Row]:
    return [
        row
        for workload in WORKLOADS
        for row in (*_reading(workload, folder), *_cold(workload, folder), _writing(workload))
    ]


def _reading(w: Workload, root: Path) -> list[Row]:
    ours, foreign, arrow, size = w.ours(root), w.foreign(root), w.arrow(root), w.batch_size

    def load(folder: Path) -> Any:
        return atdata.load_dataset(folder, w.sample_type, split="train")

    def hf() -> Any:
        loaded = datasets.load_from_disk(arrow)
        return loaded if w.name == "text" else loaded.with_format("numpy")

    def never_seen() -> None:
        shutil.rmtree(os.environ["ATDATA_HOME"], ignore_errors=True)
        w.consume(load(foreign).ordered(size))

    def ordered() -> None:
        w.consume(load(ours).ordered(size))

    def shuffled() -> None:
        w.consume(load(ours).shuffled(size, seed=0, window=None))

    def one_by_one(samples: Iterable[Any]) -> None:
        if sum(getattr(s, w.field) is not None and s.label is not None for s in samples) != w.count:
            raise AssertionError("samples are missing")

    times = race(
        {
            "files": lambda: _read_files(ours),
            "ordered": ordered,
            "ordered on one core": lambda: _on_one_core(ordered),
            "foreign": never_seen,
            "shuffled": shuffled,
            "shuffled plainly": lambda: _without_io_uring(shuffled),
            "shuffled on one core": lambda: _on_one_core(shuffled),
            "unbatched": lambda: one_by_one(load(ours)),
            "unbatched shuffled": lambda: one_by_one(load(ours).shuffled(seed=0)),
            "wds": lambda: w.consume(w.webdataset(shards_in(ours))),
            "wds foreign": lambda: w.consume(w.webdataset(shards_in(foreign))),
            "hf": lambda: w.consume(hf().iter(size)),
            "hf shuffled": lambda: w.consume(hf().shuffle(seed=0, keep_in_memory=True).iter(size)),
        },
        rounds=9,  # Most passes take a fraction of a second, which one slow moment can double.
    )
    over_wds, over_hf, _ = TARGETS[w.name]

    def ratio(what: str, job: str, peer: str, target: float | None) -> Row:
        return _ratio(w, what, times[job], times[peer], target)

    return [
        ratio("ordered, against webdataset", "ordered", "wds", over_wds),
        ratio("the same on `TarWriter` shards, never seen", "foreign", "wds foreign", over_wds),
        ratio("ordered, against HF datasets", "ordered", "hf", over_hf),
        ratio("in order, held to one core", "ordered on one core", "hf", None),
        ratio("exact shuffle, against HF datasets", "shuffled", "hf shuffled", 3),
        ratio("shuffled, held to one core", "shuffled on one core", "hf shuffled", None),
        ratio("shuffled, without io_uring", "shuffled plainly", "hf shuffled", None),
        Row(
            f"{w.name}: ordered, as a share of only reading the files",
            100 * times["files"] / times["ordered"],
            "%",
        ),
        Row(f"{w.name}: unbatched, ordered", w.count / times["unbatched"] / 1000, "k/s"),
        Row(f"{w.name}: unbatched, exact shuffle", w.count / times["unbatched shuffled"] / 1000, "k/s"),
    ]


def _cold(w: Workload, root: Path) -> Iterator[Row]:
    """On a copy that leaves the page cache before each pass. A shuffle ends before it has refilled that."""

    def read(batches: Callable[[Any], Iterable[Any]], count: int) -> None:
        for shard in shards_in(folder):
            with open(shard, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        w.consume(batches(atdata.load_dataset(folder, w.sample_type, split="train")), count)

    size = w.batch_size
    steps = max(w.count // size // 20, 1)
    ways = {
        "in order": (lambda ds: ds.ordered(size), w.count),
        "shuffled": (lambda ds: islice(ds.shuffled(size, seed=0), steps), min(steps * size, w.count)),
    }
    if w.name == "image":  # Samples this large are shuffled without io_uring anyway.
        del ways["shuffled"]
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        folder = shutil.copytree(w.ours(root), Path(scratch, "copy"))
        os.sync()
        for name, (batches, count) in ways.items():
            job = partial(read, batches, count)
            times = race({"ring": job, "plain": partial(_without_io_uring, job)}, rounds=9)
            what = f"{name} from a cold disk, against the same without io_uring"
            yield _ratio(w, what, times["ring"] * w.count / count, times["plain"] * w.count / count, None)


def _writing(w: Workload) -> Row:
    samples = list(w.samples())

    def timed(write: Any) -> Any:
        return lambda: write(samples, Path(tempfile.mkdtemp(dir=memory)))

    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        times = race({"ours": timed(w.write_ours), "peer": timed(w.write_foreign)})
    return _ratio(w, "write, against `TarWriter`", times["ours"], times["peer"], TARGETS[w.name][2])


def _ratio(w: Workload, what: str, ours: float, peer: float, target: float | None) -> Row:
    detail = f"{w.count / ours / 1000:,.1f} against {w.count / peer / 1000:,.1f} k/s"
    return Row(f"{w.name}: {what}", peer / ours, "x", at_least=target, detail=detail)


def _read_files(folder: Path) -> None:
    buffer = bytearray(2 << 20)
    for shard in shards_in(folder):
        with open(shard, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _without_io_uring(job: Callable[[], None]) -> None:
    with mock.patch.dict(os.environ, ATDATA_NO_IO_URING="1"):
        job()


def _on_one_core(job: Callable[[], None]) -> None:
    def allow(cores: set[int]) -> None:
        for thread in threading.enumerate():
            os.sched_setaffinity(thread.native_id or 0, cores)

    before = os.sched_getaffinity(0)
    allow({min(before)})
    try:
        job()
    finally:
        allow(before)
