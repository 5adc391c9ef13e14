"""Streaming through a loopback server that adds 30 ms a request and caps each connection at 80 MB/s."""

from __future__ import annotations

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import datasets
from tests.support.http_server import ServerProcess, in_process

import atdata
from benchmarks.harness import Row, peak_memory, race
from benchmarks.workloads import IMAGE, TEXT, Workload, shards_in

DELAY, RATE = 0.03, 80e6
# Several windows long, and with shards far larger than the read-ahead.
LARGE = dataclasses.replace(IMAGE, name="image-large", full_count=4 * IMAGE.full_count)


def run(folder: Path) -> list[Row]:
    with in_process(folder, delay=DELAY, rate=RATE) as server:
        return [
            *_filling_the_link(LARGE, folder, server),
            *(row for w in (IMAGE, TEXT) for row in _against_peers(w, folder, server)),
            *(_cached(w, folder, server) for w in (LARGE, TEXT)),
            *_memory(LARGE, folder, server),
        ]


def _load(w: Workload, location: Any, **options: Any) -> Any:
    return atdata.load_dataset(location, w.sample_type, split="train", **options)


def _url(server: ServerProcess, root: Path, path: str | Path) -> str:
    return f"{server.url}/{Path(path).relative_to(root)}"


def _filling_the_link(w: Workload, root: Path, server: ServerProcess) -> list[Row]:
    """Each pass loads the dataset anew, so its manifest and offsets are part of the time."""
    url, size = _url(server, root, w.ours(root)), sum(path.stat().st_size for path in w.ours(root).iterdir())

    def shuffled() -> None:
        w.consume(_load(w, url).shuffled(w.batch_size, seed=0))

    times = race({"ordered": lambda: w.consume(_load(w, url).ordered(w.batch_size)), "shuffled": shuffled})
    server.take_counters()
    shuffled()
    fetched = server.take_counters()["bytes"]
    rate = {name: f"{size / seconds / 1e6:,.0f} MB/s" for name, seconds in times.items()}
    over_cap, over_ordered = size / times["ordered"] / RATE, times["ordered"] / times["shuffled"]
    return [
        Row("image: ordered, against one connection's cap", over_cap, "x", 2.5, detail=rate["ordered"]),
        Row("image: windowed shuffle, against ordered", over_ordered, "x", 0.8, detail=rate["shuffled"]),
        Row("image: bytes that the shuffle fetches, against the dataset's", fetched / size, "x", at_most=1.1),
    ]


def _against_peers(w: Workload, root: Path, server: ServerProcess) -> list[Row]:
    url = _url(server, root, w.ours(root))
    shards = [_url(server, root, path) for path in shards_in(w.ours(root))]
    arrow = [_url(server, root, path) for path in sorted(w.arrow(root).glob("*.arrow"))]

    def hf() -> None:
        """On its own format, which it reads fastest, and which holds text in a fifth of the bytes."""
        stream = datasets.load_dataset("arrow", data_files=arrow, split="train", streaming=True)
        w.consume((stream if w is TEXT else stream.with_format("numpy")).iter(w.batch_size))

    times = race(
        {
            "ours": lambda: w.consume(_load(w, url).ordered(w.batch_size)),
            "webdataset": lambda: w.consume(w.webdataset(shards)),
            "HF streaming": hf,
        }
    )
    ours = times.pop("ours")
    return [
        Row(f"{w.name}: ordered, against {peer}", theirs / ours, "x", 1, detail=_rates(w, ours, theirs))
        for peer, theirs in times.items()
    ]


def _cached(w: Workload, root: Path, server: ServerProcess) -> Row:
    with tempfile.TemporaryDirectory(dir=root) as cache:
        local, cached = _load(w, w.ours(root)), _load(w, _url(server, root, w.ours(root)), cache=cache)
        jobs = {
            "local": lambda: w.consume(local.ordered(w.batch_size)),
            "cached": lambda: w.consume(cached.ordered(w.batch_size)),
        }
        first = race(jobs, rounds=1)["cached"]
        times = race(jobs, rounds=31)  # The target is nearer to level than the noise of a few passes.
    detail = f"{_rates(w, times['cached'], times['local'])}; the first ran at {w.count / first / 1000:,.1f}"
    what = f"{w.name.removesuffix('-large')}: a second, cached epoch, against local"
    return Row(what, times["local"] / times["cached"], "x", 0.9, detail=detail)


def _memory(w: Workload, root: Path, server: ServerProcess) -> list[Row]:
    """The reader is slower than the link, so that the read-ahead is always full."""
    program = """
import time, atdata
from benchmarks.workloads import Image
for batch in atdata.load_dataset({!r}, Image, split="train").ordered(32):
    time.sleep(0.008)
"""
    remote, local = (
        peak_memory(program.format(at)) for at in (_url(server, root, w.ours(root)), str(w.ours(root)))
    )
    detail = f"{remote / 1e6:,.0f} MB at the peak, against {local / 1e6:,.0f} MB"
    return [
        Row(
            "memory of read-ahead, over a local read",
            (remote - local) / 1e6,
            "MB",
            at_most=256,
            detail=detail,
        )
    ]


def _rates(w: Workload, ours: float, theirs: float) -> str:
    return f"{w.count / ours / 1000:,.1f} against {w.count / theirs / 1000:,.1f} k/s"
