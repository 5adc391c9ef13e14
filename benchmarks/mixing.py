"""Mixing, packing, batches by size, and columns, on documents with log-normal lengths (median 400, sigma 1).

Ten million documents are 100 links to one shard of 100,000. Only their sizes matter to planning, so those
documents are `uint8`. A peer that isn't installed is left out.
"""

from __future__ import annotations

import importlib.util
import json
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from tests.support.http_server import in_process
from tests.support.linked_data import linked

import atdata
from benchmarks import packing_peers as peers
from benchmarks.harness import Row, in_new_process, race, scaled
from benchmarks.workloads import _made

LENGTH, ROWS, DOCUMENTS = 2048, 32, 128


@atdata.packable
class Document:
    ids: Annotated[NDArray, atdata.Ragged]


def _documents(count: int, dtype: type = np.int32) -> Iterator[Document]:
    random = np.random.default_rng(0)
    sizes = random.lognormal(np.log(400), 1, count).astype(int).clip(1, LENGTH)
    return (Document(random.integers(1, 250, size, dtype)) for size in sizes)


def _load(folder: Any) -> Any:
    return atdata.load_dataset(folder, Document, split="train")


def _drain(batches: Iterable[Any]) -> int:
    return sum(len(batch.ids) for batch in batches)


def run(folder: Path) -> list[Row]:
    count = scaled(50_000)
    corpus = _made(
        folder / "documents",
        lambda to: atdata.write_dataset(_documents(count), to, max_shard_samples=-(-count // 10)),
    )
    return [*_packing(_load(corpus), folder), *_mixing(corpus), *_planning(folder), *_columns(folder)]


def _packing(ds: Any, root: Path) -> Iterator[Row]:
    packed, tokens = ds.pack("ids", LENGTH), sum(map(len, ds.column("ids")))
    yield Row(
        "tokens that aren't padding, whole documents in rows of 2,048",
        100 * tokens / (len(packed) * LENGTH),
        "%",
        99,
    )
    padded = sum(len(b) * max(map(len, b.ids)) for b in ds.shuffled(atdata.Budget("ids", 16384), seed=0))
    yield Row("the same under a `Budget` of 16,384", 100 * tokens / padded, "%", 90)
    jobs = {
        "packed": lambda: _drain(ds.pack("ids", LENGTH).shuffled(ROWS, seed=0)),
        "reading the documents unpacked": lambda: _drain(ds.shuffled(DOCUMENTS, seed=0)),
    }
    if importlib.util.find_spec("grain"):
        arrays = [{"ids": ids} for ids in ds.column("ids")]
        jobs["Grain's first-fit packing, from memory"] = lambda: peers.pack_with_grain(arrays, LENGTH, ROWS)
    if importlib.util.find_spec("megatron"):
        prepared = _made(root / "documents-energon", lambda to: peers.write_for_energon(ds.column("ids"), to))
        jobs["Energon's packing"] = lambda: peers.pack_with_energon(prepared, LENGTH, ROWS, tokens)
    times = race(jobs, 5)
    for peer in list(jobs)[1:]:
        detail = (
            f"{tokens / times['packed'] / 1e6:.0f} against {tokens / times[peer] / 1e6:.1f} million tokens/s"
        )
        target = 0.5 if "unpacked" in peer else 10
        yield Row(
            f"packed tokens, shuffled, against {peer}",
            times[peer] / times["packed"],
            "x",
            target,
            detail=detail,
        )
    for name, start in {
        "a packed mixture": lambda: atdata.mix([ds, ds], [7, 3]).pack("ids", LENGTH).shuffled(ROWS, seed=0),
        "a `Budget`": lambda: ds[:].shuffled(atdata.Budget("ids", 16384), seed=0),
    }.items():
        yield _resuming(name, start)


def _resuming(name: str, start: Any) -> Row:
    batches = start()
    _drain(islice(batches, sum(1 for _ in start()) * 9 // 10))
    state = batches.state_dict()

    def resume() -> None:
        (again := start()).load_state_dict(state)
        next(again)

    times = race({"fresh": lambda: next(start()), "resumed": resume}, 5)
    return Row(
        f"resuming {name} at 90%, against a fresh start", times["resumed"] / times["fresh"], "x", at_most=2
    )


def _mixing(corpus: Path) -> Iterator[Row]:
    def sources(root: Any) -> list[Any]:
        return [_load(f"{root}/{shard.name}") for shard in sorted(corpus.glob("*.tar"))]

    local, weights = sources(corpus), range(1, len(list(corpus.glob("*.tar"))) + 1)
    for order, read in {
        "in order": lambda ds: ds.ordered(DOCUMENTS),
        "shuffled": lambda ds: ds.shuffled(DOCUMENTS, seed=0),
    }.items():
        views = {"mix": lambda: atdata.mix(local, weights), "concatenate": lambda: atdata.concatenate(local)}
        times = race(
            {name: lambda view=view, read=read: _drain(read(view())) for name, view in views.items()}, 5
        )
        yield Row(
            f"a mixture of ten sources, {order}, against their concatenation",
            times["concatenate"] / times["mix"],
            "x",
            0.8,
        )
    count = sum(map(len, local)) // 3
    used = sum(-(-(512 + len(s.packed)) // 512) * 512 for s in atdata.mix(local, weights, count))
    with in_process(corpus) as server:
        _drain(atdata.mix(sources(server.url), weights, count).shuffled(DOCUMENTS, seed=0))
        counters = server.take_counters()
    detail = f"{counters['requests']:,} requests for {count:,} samples"
    yield Row(
        "bytes fetched for a remote mixture, against those of its samples",
        counters["bytes"] / used,
        "x",
        at_most=1.3,
        detail=detail,
    )


_PLAN = """
import json, time, atdata
ds = atdata.load_dataset({folder!r}, split="train")
start = time.perf_counter()
next({start})
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([time.perf_counter() - start, int(peak) * 1024 / 1e6]))
"""


def _planning(root: Path) -> Iterator[Row]:
    folder = _made(root / "many-documents", lambda to: linked(to, _documents(scaled(100_000), np.uint8), 100))
    for name, start in {
        "packing": f"ds.pack('ids', {LENGTH}).shuffled({ROWS}, seed=0)",
        "a `Budget` for": "ds.shuffled(atdata.Budget('ids', 16384), seed=0)",
    }.items():
        code = _PLAN.format(folder=str(folder), start=start)
        in_new_process(
            code.replace(".pack(", "[:1].pack(").replace("ds.shuffled(", "ds[:1].shuffled(")
        )  # Caches sizes.
        seconds, peak = json.loads(in_new_process(code))
        yield Row(f"{name} ten million documents, to the first batch", seconds, "s", at_most=5)
        yield Row("its peak memory", peak, "MB", at_most=300)


def _columns(root: Path) -> Iterator[Row]:
    count = scaled(10_000_000)
    folder = _made(
        root / "many-keys",
        lambda to: atdata.write_dataset(({} for _ in range(count)), to, compression="zstd"),
    )
    ds, keys = atdata.load_dataset(folder, split="train"), np.random.default_rng(0).integers(0, count, 200)
    ds.by_key("000000")
    start = time.perf_counter()
    for key in keys:
        ds.by_key(f"{key:06d}")
    yield Row(
        "`by_key` among ten million, after the first call",
        (time.perf_counter() - start) * 1000 / len(keys),
        "ms",
        at_most=2,
    )

    with tempfile.TemporaryDirectory(dir=root) as scratch:
        base = shutil.copytree(root / "documents", Path(scratch, "base"))
        before, ds = _files(Path(scratch)), _load(base)
        scores = ds.map(lambda batch: {"score": [float(ids.mean()) for ids in batch.ids]}, batch_size=256)
        both = atdata.join([ds, atdata.write_dataset(scores, Path(scratch, "scores"))["train"]])
        both[len(ds) - 1]["score"]
        written = {path: facts for path, facts in _files(Path(scratch)).items() if before.get(path) != facts}
    others = sum(size for path, (size, _) in written.items() if path.parent.name != "scores")
    yield Row("bytes written to add a column, beside the column's own shards", others, "B", at_most=0)


def _files(folder: Path) -> dict[Path, tuple[int, int]]:
    return {
        path: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }
