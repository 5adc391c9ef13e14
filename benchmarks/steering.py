"""Steering a run, on rows of 1,024 int32 tokens. A peer that isn't installed is left out."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tests.support.http_server import in_process

import atdata
from benchmarks import steering_peers as peers
from benchmarks.harness import Row, peak_memory, race, scaled, seconds
from benchmarks.workloads import _made

LENGTH, BATCH, SOURCES, CLASSES = 1024, 64, 10, 1000
WEIGHTS = list(range(1, SOURCES + 1))


@atdata.packable
class Tokens:
    ids: NDArray[np.int32]
    label: int


def _rows(count: int) -> Iterator[Tokens]:
    random = np.random.default_rng(0)
    return (Tokens(random.integers(0, 50_000, LENGTH, np.int32), n % CLASSES) for n in range(count))


def _load(folder: Any) -> Any:
    return atdata.load_dataset(folder, Tokens, split="train")


def _sources(ds: Any) -> list[Any]:
    return [_load(url) for url in ds.shard_list]


def _drain(batches: Iterable[Any]) -> int:
    return sum(len(batch.ids) for batch in batches)


def run(folder: Path) -> list[Row]:
    count = scaled(200_000)
    corpus = _made(
        folder / "token-rows",
        lambda to: atdata.write_dataset(_rows(count), to, max_shard_samples=-(-count // SOURCES)),
    )
    ds = _load(corpus)
    return [*_local(ds), *_remote(corpus, ds), *_far_ahead(ds), *_against_peers(ds, folder)]


def _changes(sources: int, rows: int) -> dict[int, list[float]]:
    random = np.random.default_rng(0)
    return {rows * n // 101: random.uniform(1, 2, sources).round(3).tolist() for n in range(1, 101)}


def _local(ds: Any) -> Iterator[Row]:
    for sources, target in [(_sources(ds), 0.8), (list(ds.partition("label").values()), 0.5)]:
        changes = _changes(len(sources), len(ds))

        def made(sources: Any = sources, changes: Any = changes) -> Any:
            return atdata.mix(sources, changes=changes)

        mixed, what = made(), f"a shuffled mixture of {len(sources):,} sources with 100 changes"
        times = race({view: lambda view=view: _drain(view.shuffled(BATCH)) for view in (ds, mixed)}, 5)
        detail = f"{len(ds) / times[mixed]:,.0f} rows/s"
        yield Row(f"{what}, against a plain shuffle", times[ds] / times[mixed], "x", target, detail=detail)
        yield Row(
            "making it, to the first batch", seconds(lambda: next(made().shuffled(BATCH))), "s", at_most=1
        )


_RANK = """
import atdata
for batch in atdata.load_dataset({url!r}, split="train").shuffled({batch}, seed=0, world_size=2, **{options}):
    pass
"""


def _remote(corpus: Path, ds: Any) -> Iterator[Row]:
    sample = sum(path.stat().st_size for path in corpus.glob("*.tar")) / len(ds)
    with in_process(corpus) as server:
        far = _load(f"{server.url}/")
        shards = len(far.shard_list)
        sources = [far.shard(shards, number) for number in range(shards)]
        for what, view, options in [
            ("of a remote mixture", atdata.mix(sources, WEIGHTS[:shards], len(ds) // 2), {}),
            ("with `virtual_ranks=64`", far, {"virtual_ranks": 64}),
        ]:
            server.take_counters()
            rows = sum(
                _drain(view.shuffled(BATCH, seed=0, rank=n, world_size=8, **options)) for n in range(8)
            )
            counters = server.take_counters()
            ratio, detail = (
                counters["bytes"] / (rows * sample),
                f"{counters['requests']:,} requests for {rows:,} rows",
            )
            yield Row(
                f"bytes that 8 ranks fetch {what}, against their samples'",
                ratio,
                "x",
                at_most=1.3,
                detail=detail,
            )

        both: dict[str, dict[str, int]] = {"plain": {}, "virtual": {"virtual_ranks": 64}}

        def reading(options: dict[str, int]) -> Callable[[], int]:
            return lambda: _drain(far.shuffled(BATCH, seed=0, world_size=2, **options))

        times = race({name: reading(options) for name, options in both.items()}, 5)
        yield Row(
            "`virtual_ranks=64` on 2 ranks, against the windowed shuffle",
            times["plain"] / times["virtual"],
            "x",
            0.8,
        )
        plain, virtual = (
            peak_memory(_RANK.format(url=f"{server.url}/", batch=BATCH, options=own)) for own in both.values()
        )
        yield Row("its peak memory", virtual / plain, "x", at_most=1.5, detail=f"{virtual / 1e6:.0f} MB")


def _far_ahead(ds: Any) -> Iterator[Row]:
    sources = _sources(ds)
    mixed = atdata.mix(sources, num_samples=10**12, changes=_changes(len(sources), 10**12))
    run = mixed.shuffled(1024, seed=0, world_size=8)
    yield Row(
        "`skip` to step 10 million of a trillion rows", seconds(lambda: run.skip(10**7)), "s", at_most=0.1
    )
    yield Row("`samples_at` there, of 8,192 rows", seconds(lambda: run.samples_at(10**7)), "s", at_most=0.1)


def _against_peers(ds: Any, root: Path) -> Iterator[Row]:
    sources, count = _sources(ds), len(ds) // 4
    weights = WEIGHTS[: len(sources)]
    jobs = {"atdata": lambda: _drain(atdata.mix(sources, weights, count).shuffled(BATCH))}
    if importlib.util.find_spec("zephon"):
        tables = _made(root / "token-rows-parquet", lambda to: peers.write_for_zephon(sources, to))
        jobs["Zephon, on Parquet"] = lambda: sum(
            map(len, islice(peers.zephon(tables, weights, BATCH), count // BATCH))
        )
    if importlib.util.find_spec("lancedb"):
        table = _made(root / "token-rows-lancedb", lambda to: peers.write_for_lancedb(ds[:count], to))
        jobs["LanceDB's streaming dataset, which has one source"] = lambda: sum(
            1 for _ in peers.lancedb(table, BATCH)
        )
    times = race(jobs, 3)
    for peer in list(jobs)[1:]:
        detail = f"{count / times['atdata']:,.0f} against {count / times[peer]:,.0f} rows/s"
        yield Row(
            f"a shuffled mixture, against {peer}", times[peer] / times["atdata"], "x", 20, detail=detail
        )
