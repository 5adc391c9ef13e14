"""Converting JSON Lines and resharding, beside the loops that people write for them, and HF datasets.

Each library runs with its defaults, so on all cores. The peers that take a sample at a time get a tenth of
the samples, and rates are compared. Memory is the peak of a process that converts without workers, which is
what each worker needs.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import datasets
import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import webdataset

import atdata
from benchmarks import harness
from benchmarks.harness import Row, peak_memory, race
from benchmarks.workloads import TEXT, shards_in

SHARD = 256_000_000
SLOW = ("loop", "webdataset")
Job = Callable[[Path], int]
"""Writes into an empty folder, and returns the number of samples."""


def run(folder: Path) -> list[Row]:
    return [*_json_lines(folder), *_resharding(folder), *_memory(folder), _blobs(folder)]


def _race(jobs: dict[str, Job], folder: Path) -> dict[str, float]:
    """Return samples a second. Nobody's time includes deleting what was written."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:

        def checked(name: str) -> None:
            if (count := jobs[name](Path(tempfile.mkdtemp(dir=scratch)))) != counts[name]:
                raise AssertionError(f"{name} wrote {count} samples, not {counts[name]}")

        counts = {name: TEXT.count // 10 if name in SLOW else TEXT.count for name in jobs}
        times = race({name: partial(checked, name) for name in jobs})
    return {name: counts[name] / seconds for name, seconds in times.items()}


def _ratio(what: str, rates: dict[str, float], peer: str, target: float | None) -> Row:
    detail = f"{rates['atdata']:,.0f} against {rates[peer]:,.0f} samples/s"
    return Row(what, rates["atdata"] / rates[peer], "x", at_least=target, detail=detail)


def _ours(source: Path) -> Job:
    return lambda out: len(atdata.convert(source, out, max_shard_size=SHARD, progress=False)["train"])


def _writer(out: Path) -> webdataset.ShardWriter:
    return webdataset.ShardWriter(str(out / "%06d.tar"), maxcount=10**9, maxsize=SHARD, verbose=0)


def _json_lines(folder: Path) -> list[Row]:
    source = folder / "text.jsonl"
    with source.open("w") as file:
        file.writelines(json.dumps({"text": s.text, "label": s.label}) + "\n" for s in TEXT.samples())

    def loop(out: Path) -> int:
        with source.open() as lines, webdataset.TarWriter(str(out / "0.tar")) as sink:
            for number, line in enumerate(islice(lines, TEXT.count // 10)):
                sink.write({"__key__": f"{number:06d}", "msgpack": msgpack.packb(json.loads(line))})
        return number + 1

    def hf(out: Path) -> int:
        return len(datasets.Dataset.from_json(str(source), cache_dir=str(out)))

    rates = _race({"atdata": _ours(source), "loop": loop, "hf": hf}, folder)
    return [
        _ratio("JSON Lines to shards, against json.loads and TarWriter", rates, "loop", 5),
        _ratio("JSON Lines to shards, against HF datasets' JSON to Arrow", rates, "hf", 1),
    ]


def _resharding(folder: Path) -> list[Row]:
    rows = []
    for whose, source in (("webdataset", TEXT.foreign(folder)), ("atdata", TEXT.ours(folder))):

        def peer(out: Path, source: Path = source) -> int:
            with _writer(out) as sink:
                samples = webdataset.WebDataset(shards_in(source), shardshuffle=False)
                for sample in islice(samples, TEXT.count // 10):
                    sink.write({"__key__": sample["__key__"], "msgpack": sample["msgpack"]})
                return sink.total

        rates = _race({"atdata": _ours(source), "webdataset": peer}, folder)
        rows.append(_ratio(f"resharding what {whose} wrote, against webdataset", rates, "webdataset", 10))
    return rows


def _peak(source: Path) -> float:
    job = f"atdata.convert({str(source)!r}, {str(source.parent / 'out')!r}, num_workers=0, progress=False)"
    return peak_memory(f"import atdata; {job}") / 1e6


def _memory(folder: Path) -> list[Row]:
    """The smaller input already fills a shard, whose offsets are held until it ends."""
    block, peaks = (folder / "text.jsonl").read_bytes(), {}
    for megabytes in (300, 3000):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            source = Path(scratch, "big.jsonl")
            with source.open("wb") as file:
                while file.tell() < megabytes * 1e6 * harness.scale:
                    file.write(block)
            peaks[megabytes] = _peak(source)
    return [
        Row("peak memory, 3 GB of JSON Lines", peaks[3000], "MB", at_most=400),
        Row("peak memory, 3 GB against 300 MB", peaks[3000] / peaks[300], "x", at_most=1.1),
    ]


def _blobs(folder: Path) -> Row:
    """pyarrow's defaults give one row group, whose pages hold up to 1,024 rows each."""
    random = np.random.default_rng(0)
    blobs = [random.bytes(100_000) for _ in range(harness.scaled(6_000))]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source = Path(scratch, "blobs.parquet")
        pq.write_table(pa.table({"id": range(len(blobs)), "blob": blobs}), source)
        return Row("peak memory, Parquet with 100 KB blobs", _peak(source), "MB", at_most=400)
