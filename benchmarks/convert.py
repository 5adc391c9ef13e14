"""Converting JSON Lines and resharding, beside the loops that people write for them, and HF datasets."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import datasets
import msgpack
import webdataset

import atdata
from benchmarks import harness
from benchmarks.harness import Row, peak_memory, race
from benchmarks.workloads import TEXT, shards_in

SHARD = 256_000_000
Job = Callable[[Path], int]
"""Writes into an empty folder, and returns the number of samples."""


def run(folder: Path) -> list[Row]:
    return [*_json_lines(folder), *_resharding(folder), *_memory(folder)]


def _race(jobs: dict[str, Job], folder: Path) -> dict[str, float]:
    """Return samples a second. Nobody's time includes deleting what was written."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:

        def checked(job: Job) -> None:
            if (count := job(Path(tempfile.mkdtemp(dir=scratch)))) != TEXT.count:
                raise AssertionError(f"{count} samples were written, not {TEXT.count}")

        times = race({name: lambda job=job: checked(job) for name, job in jobs.items()})
    return {name: TEXT.count / seconds for name, seconds in times.items()}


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
            for number, line in enumerate(lines):
                sink.write({"__key__": f"{number:06d}", "msgpack": msgpack.packb(json.loads(line))})
        return number + 1

    def hf(out: Path) -> int:
        return len(datasets.Dataset.from_json(str(source), cache_dir=str(out)))

    rates = _race({"atdata": _ours(source), "loop": loop, "hf": hf}, folder)
    return [
        _ratio("JSON Lines to shards, against json.loads and TarWriter", rates, "loop", 5),
        _ratio("JSON Lines to shards, against HF datasets' JSON to Arrow", rates, "hf", None),
    ]


def _resharding(folder: Path) -> list[Row]:
    rows = []
    for whose, source in (("webdataset", TEXT.foreign(folder)), ("atdata", TEXT.ours(folder))):

        def peer(out: Path, source: Path = source) -> int:
            with _writer(out) as sink:
                for sample in webdataset.WebDataset(shards_in(source), shardshuffle=False):
                    sink.write({"__key__": sample["__key__"], "msgpack": sample["msgpack"]})
                return sink.total

        rates = _race({"atdata": _ours(source), "webdataset": peer}, folder)
        rows.append(_ratio(f"resharding what {whose} wrote, against webdataset", rates, "webdataset", 10))
    return rows


def _memory(folder: Path) -> list[Row]:
    block, peaks = (folder / "text.jsonl").read_bytes(), {}
    for megabytes in (300, 3000):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            source = Path(scratch, "big.jsonl")
            with source.open("wb") as file:
                while file.tell() < megabytes * 1e6 * harness.scale:
                    file.write(block)
            job = f"import atdata; atdata.convert({str(source)!r}, {scratch + '/out'!r}, progress=False)"
            peaks[megabytes] = peak_memory(job) / 1e6
    return [
        Row("peak memory, 300 MB of JSON Lines", peaks[300], "MB", at_most=400),
        Row("peak memory, 3 GB of JSON Lines", peaks[3000], "MB", at_most=400),
        Row("peak memory, 3 GB against 300 MB", peaks[3000] / peaks[300], "x", at_most=1.1),
    ]
