"""Parquet read where it lies, and what opening a dataset on the Hub costs.

Two workloads, written with pyarrow's defaults in row groups of a few MB: short texts with a label, and rows
of 512 tokens. Each reader opens the files anew, and ends with the same batches: lists for text and numbers,
and one writable array for tokens. pyarrow keeps its threads. HF datasets streams with its default buffer of
1,000 rows. Both are timed on whole epochs: each reads far ahead, so a part of one would mislead.

Bytes are counted by a loopback server, and each of the four ranks loads the dataset for itself. Row groups
are uneven, so that no rank's share ends where a group does. The Hub is the tests' loopback stand-in.
"""

from __future__ import annotations

import os
from collections import deque
from pathlib import Path
from typing import Any
from unittest import mock

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from tests.support.http_server import in_process
from tests.support.hub_server import URL, running_hub

import atdata
from benchmarks.harness import Row, race, scaled

FILES, BATCH, TOKENS, RANKS = 4, 256, 512, 4


@atdata.packable
class Text:
    id: int
    text: str
    label: int


@atdata.packable
class Tokens:
    id: int
    tokens: NDArray[np.int32]


def run(folder: Path) -> list[Row]:
    root, rows = folder / "in-place", []
    for kind, count in ((Text, scaled(150_000)), (Tokens, scaled(15_000))):
        paths = _written(root / kind.__name__.lower(), kind, count)
        rows += [_in_order(paths, kind), _shuffled(paths, kind), _fetched(paths, kind)]
        rows += [_column(paths)] if kind is Text else []
    return [*rows, _api_calls(root)]


def _written(folder: Path, kind: type, count: int) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    random, paths = np.random.default_rng(0), [folder / f"train-{n}.parquet" for n in range(FILES)]
    prose = " ".join(f"w{word}" for word in random.zipf(1.2, 500_000) % 50_000)
    for number, path in enumerate(paths):
        columns: dict[str, Any] = {"id": np.arange(count) + number * count}
        if kind is Text:
            starts, lengths = random.integers(0, len(prose) - 400, count), random.integers(50, 400, count)
            columns["text"] = [
                prose[start : start + length] for start, length in zip(starts, lengths, strict=True)
            ]
            columns["label"] = random.integers(0, 10, count)
        else:
            tokens = random.integers(0, 50_000, count * TOKENS, np.int32)
            columns["tokens"] = pa.ListArray.from_arrays(np.arange(count + 1) * TOKENS, tokens)
        pq.write_table(pa.table(columns), path, row_group_size=count // (6 + number) + 7)
    return paths


def _load(location: Any, kind: type) -> Any:
    return atdata.load_dataset(location, kind, split="train")


def _count(paths: list[Path]) -> int:
    return sum(pq.read_metadata(path).num_rows for path in paths)


def _in_order(paths: list[Path], kind: type) -> Row:
    def arrow() -> None:
        for batch in (batch for path in paths for batch in pq.ParquetFile(path).iter_batches(BATCH)):
            if kind is Text:
                batch.to_pydict()
            else:
                batch["id"].to_pylist()
                batch["tokens"].flatten().to_numpy().reshape(-1, TOKENS).copy()

    times = race({"ours": lambda: deque(_load(paths[0].parent, kind).ordered(BATCH), 0), "arrow": arrow}, 5)
    ours, theirs = (_count(paths) / times[name] for name in ("ours", "arrow"))
    what = f"{kind.__name__.lower()}: in order, against pyarrow's iter_batches"
    return Row(what, ours / theirs, "x", 0.8, detail=_rates(ours, theirs))


def _column(paths: list[Path]) -> Row:
    jobs = {
        "ours": lambda: _load(paths[0].parent, Text).column("label"),
        "arrow": lambda: pq.read_table(paths, columns=["label"])["label"].to_numpy(),
    }
    assert np.array_equal(jobs["ours"](), jobs["arrow"]())
    times = race(jobs, 9)
    ours, theirs = (_count(paths) / times[name] for name in jobs)
    what = "`ds.column` of a number, against pyarrow's read_table"
    return Row(what, ours / theirs, "x", 0.5, detail=_rates(ours, theirs))


def _shuffled(paths: list[Path], kind: type) -> Row:
    stream = datasets.load_dataset("parquet", data_files=list(map(str, paths)), split="train", streaming=True)
    stream = (stream if kind is Text else stream.with_format("numpy")).shuffle(seed=0)
    times = race(
        {
            "ours": lambda: deque(_load(paths[0].parent, kind).shuffled(BATCH, seed=0), 0),
            "HF": lambda: deque(stream.iter(BATCH), 0),
        }
    )
    ours, theirs = _count(paths) / times["ours"], _count(paths) / times["HF"]
    what = f"{kind.__name__.lower()}: shuffled, against HF datasets' streaming"
    return Row(what, ours / theirs, "x", 3, detail=_rates(ours, theirs))


def _fetched(paths: list[Path], kind: type) -> Row:
    with in_process(paths[0].parent) as server:
        for rank in range(RANKS):
            ds = _load(f"{server.url}/train-{{0..{FILES - 1}}}.parquet", kind)
            deque(ds.shuffled(BATCH, seed=0, rank=rank, world_size=RANKS), 0)
        counters = server.take_counters()
    size = sum(path.stat().st_size for path in paths)
    what = (
        f"{kind.__name__.lower()}: bytes that a shuffled epoch fetches on {RANKS} ranks, against the files'"
    )
    detail = f"{size / 1e6:,.0f} MB of files, {counters['requests']:,} requests"
    return Row(what, counters["bytes"] / size, "x", at_most=1.3, detail=detail)


def _api_calls(root: Path) -> Row:
    (root / "text/README.md").write_text("---\nconfigs:\n- config_name: en\n  data_files: train-*\n---\n")
    with running_hub(root / "commits") as hub, mock.patch.dict(os.environ, HF_HUB_OFFLINE="0"):
        hub.commit(root / "text")
        hub.page, options = 2, {"endpoint": hub.url, "token": False}
        ds = atdata.load_dataset(URL, Text, split="train", storage_options=options)
        deque(ds.shuffled(BATCH, seed=0, num_workers=4), 0)
        pages = -(-(FILES + 1) // hub.page)
        calls, resolved = len(hub.asked("/api/")) - pages, len(hub.asked("/resolve/"))
    detail = f"and {resolved} requests to resolve {FILES + 1} files"
    what = "API calls to open a Hub dataset and read it with 4 workers, beyond the listing's pages"
    return Row(what, calls, "calls", at_most=4, detail=detail)


def _rates(ours: float, theirs: float) -> str:
    return f"{ours / 1000:,.1f} against {theirs / 1000:,.1f} k/s"
