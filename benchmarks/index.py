"""What a name costs: the bytes that saving a view adds, reading it back, and looking it up."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import datasets

import atdata
from atdata.local import LocalIndex
from benchmarks.harness import Row, race, scaled, seconds
from benchmarks.workloads import TEXT, Text, Workload

MILLION = Workload("text-million", Text, "text", 1_000_000, TEXT.batch_size, TEXT.generate)
LOOKUPS = 200


def run(folder: Path) -> list[Row]:
    ds = atdata.load_dataset(MILLION.ours(folder), Text, split="train")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        home = Path(scratch)
        return [*_sizes(ds, folder, home), _reading(ds, home), *_lookups(home)]


def _wanted(text: str) -> bool:
    """Keeps about half, in no pattern: the rows that are hardest to store compactly."""
    return sum(text[:40].encode()) % 2 == 0


def _sizes(ds: Any, folder: Path, home: Path) -> list[Row]:
    index, hf = LocalIndex(home / "sizes" / "index.db"), datasets.load_from_disk(MILLION.arrow(folder))
    index.save("text", ds)

    def added(place: Path, save: Callable[[], object]) -> tuple[int, float]:
        before, took = _bytes_in(place), seconds(save)
        return _bytes_in(place) - before, took

    def theirs(name: str, view: Any) -> str:
        size, took = added(home / name, lambda: view().save_to_disk(home / name))
        return f"HF datasets' save_to_disk adds {size / 1e6:,.0f} MB in {took:.1f} s"

    shuffle, shuffle_took = added(home / "sizes", lambda: index.save("shuffled", ds.shuffle(seed=0)))
    rows, filter_took = added(
        home / "sizes", lambda: index.save("kept", ds.filter(lambda s: _wanted(s.text)))
    )
    kept = len(atdata.load_dataset("@local/kept", index=index, split="train"))
    hf_shuffle = theirs("hf-shuffled", lambda: hf.shuffle(seed=0, keep_in_memory=True))
    hf_filter = theirs(
        "hf-kept",
        lambda: hf.filter(
            lambda t: [*map(_wanted, t)], input_columns="text", batched=True, keep_in_memory=True
        ),
    )
    return [
        Row(
            f"saving a shuffle of {MILLION.count:,} samples adds",
            shuffle / 1000,
            "KB",
            at_most=100,
            detail=f"in {shuffle_took:.2f} s; {hf_shuffle}",
        ),
        Row(
            "saving a filter adds, for each kept row",
            rows / kept,
            "bytes",
            at_most=8,
            detail=f"{rows / 1000:,.0f} KB for {kept:,} rows, in {filter_took:.1f} s; {hf_filter}",
        ),
    ]


def _reading(ds: Any, home: Path) -> Row:
    index, size = LocalIndex(home / "reading" / "index.db"), MILLION.batch_size
    index.save("shuffled", ds.shuffle(seed=0))
    load = partial(atdata.load_dataset, sample_type=Text, split="train")
    place = Path(ds.shard_list[0]).parent
    times = race(
        {
            "saved": lambda: MILLION.consume(load("@local/shuffled", index=index).ordered(size)),
            "direct": lambda: MILLION.consume(load(place).shuffled(size, seed=0, window=None)),
        },
        rounds=5,
    )
    rates = [MILLION.count / times[job] / 1000 for job in ("saved", "direct")]
    detail = f"{rates[0]:,.0f} against {rates[1]:,.0f} k/s"
    return Row("reading a saved shuffle, against `shuffled()`", rates[0] / rates[1], "x", 0.9, detail=detail)


def _lookups(home: Path) -> list[Row]:
    small = atdata.write_dataset(TEXT.generate(10), home / "small")
    many = scaled(10_000)
    indexes = {count: LocalIndex(home / f"{count}.db") for count in (10, many)}
    for count, index in indexes.items():
        for number in range(count):
            index.save(f"set-{number}", small)

    def look_up(count: int) -> None:
        for turn in range(LOOKUPS):
            indexes[count].get(f"set-{turn * 7919 % count}")

    times = race({"few": partial(look_up, 10), "many": partial(look_up, many)}, rounds=7)
    detail = f"{times['many'] / LOOKUPS * 1000:.2f} against {times['few'] / LOOKUPS * 1000:.2f} ms"
    ratio = times["many"] / times["few"]
    return [
        Row(f"a lookup among {many:,} entries, against one among 10", ratio, "x", at_most=2, detail=detail),
        Row(f"listing {many:,} entries", seconds(indexes[many].list), "s"),
    ]


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
