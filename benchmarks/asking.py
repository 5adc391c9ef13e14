"""Filters, statistics and edits, beside Lance, polars and DuckDB, each on its own format.

A filter is timed from opening the dataset to having the matching rows' numbers. All files are in the page
cache. The pictures are JPEGs of 50 KB. The hundred million rows are Parquet, with an id that differs in each.
"""

from __future__ import annotations

import io
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import duckdb
import lance
import numpy as np
import PIL.Image
import polars
import pyarrow as pa
import pyarrow.parquet as pq
from tests.support.http_server import FileServer

import atdata
from atdata.local import LocalIndex
from benchmarks.harness import Row, peak_memory, race, scaled

CONDITION = "score > 0.9 AND lang = 'en'"
LANGUAGES = np.array(["en", "de", "fr", "es", "ja"])


def run(folder: Path) -> list[Row]:
    million = _prepared(folder / "texts", scaled(1_000_000), _texts)
    rows = _filter("a million texts", million)
    rows += [*_fetched(million, folder), *_edits(million), *_added_to_a_write(million)]
    rows += _filter("50 KB pictures", pictures := _prepared(folder / "pictures", scaled(20_000), _pictures))
    rows += _added_to_a_write(pictures, "JPEGs")
    shutil.rmtree(pictures)
    rows += _filter("ten million texts", many := _prepared(folder / "many", scaled(10_000_000), _texts))
    rows.append(_describe(many))
    shutil.rmtree(many)
    return [*rows, *_memory(folder / "ids")]


def _texts(random: Any, count: int) -> dict[str, Any]:
    letters = np.frombuffer(b"etaoinshrdlu    ", np.uint8)[random.integers(0, 16, count * 200, np.uint8)]
    offsets = np.concatenate([[0], np.sort(random.integers(0, len(letters), count - 1)), [len(letters)]])
    return {"text": pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(letters))}


def _pictures(random: Any, count: int) -> dict[str, Any]:
    PIL.Image.fromarray(random.integers(0, 256, (220, 300, 3), np.uint8)).save(
        file := io.BytesIO(), "JPEG", quality=85
    )
    return {"jpg": [file.getvalue() + random.bytes(8) for _ in range(count)]}


def _prepared(folder: Path, count: int, make: Any) -> Path:
    def tables() -> Iterator[pa.Table]:
        random, step = np.random.default_rng(0), 250_000 if make is _texts else 2000
        for size in np.diff([*range(0, count, step), count]).tolist():
            small = {"score": random.random(size), "lang": random.choice(LANGUAGES, size)}
            yield pa.table(small | make(random, size))

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with pq.ParquetWriter(folder / "rows.parquet", next(tables()).schema) as writer:
        deque(map(writer.write_table, tables()), 0)
    source = pq.ParquetFile(folder / "rows.parquet")
    lance.write_dataset(
        pa.RecordBatchReader.from_batches(source.schema_arrow, source.iter_batches(2000)), folder / "lance"
    )
    atdata.convert(folder / "rows.parquet", folder / "ours", progress=False)
    return folder


def _ours(location: Any) -> Any:
    return atdata.load_dataset(location, split="train")


def _filter(what: str, folder: Path) -> list[Row]:
    parquet = str(folder / "rows.parquet")
    wanted = (polars.col("score") > 0.9) & (polars.col("lang") == "en")
    jobs = {
        "atdata": lambda: len(_ours(folder / "ours").where(CONDITION)),
        "Lance": lambda: len(
            lance.dataset(folder / "lance").to_table([], filter=CONDITION, with_row_id=True)
        ),
        "polars": lambda: len(
            polars.scan_parquet(parquet, row_index_name="n").filter(wanted).select("n").collect()
        ),
        "DuckDB": lambda: len(
            duckdb.read_parquet(parquet, file_row_number=True)
            .filter(CONDITION)
            .select("file_row_number")
            .fetchnumpy()["file_row_number"]
        ),
    }
    if len(counts := {job() for job in jobs.values()}) > 1:
        raise AssertionError(f"the filters disagree: {counts}")
    times = race(jobs, 7)
    detail = ", ".join(f"{name} {1000 * seconds:,.1f} ms" for name, seconds in times.items())
    return [
        Row(f"open and filter {what}, against Lance", times["Lance"] / times["atdata"], "x", 1, detail=detail)
    ]


def _fetched(texts: Path, folder: Path) -> Iterator[Row]:
    lengths = np.random.default_rng(0).lognormal(6, 0.7, scaled(100_000)).astype(int).clip(1, 2048)
    documents = ({"ids": np.zeros(length, np.uint16)} for length in lengths)
    atdata.write_dataset(documents, folder / "asking-documents", overwrite=True)
    for what, path, job in (
        ("that filter", texts / "ours", lambda ds: ds.where(CONDITION)),
        ("planning a `pack`", folder / "asking-documents", lambda ds: ds.pack("ids", 2048)),
    ):
        with FileServer(path) as server:
            len(job(_ours(f"{server.url}/")))
            share = server.sent() / sum(shard.stat().st_size for shard in path.glob("*.tar"))
        yield Row(f"bytes that a new machine fetches for {what}", 100 * share, "%", at_most=2)


def _edits(folder: Path) -> list[Row]:
    ds, index = _ours(folder / "ours"), LocalIndex(folder / "index.db")
    rows = np.random.default_rng(0).choice(len(ds), min(1000, len(ds)), replace=False)
    edited = ds
    for row in rows.tolist():
        edited = edited.update({f"{row:06d}": {"score": row / 7}})
    index.save("edited", edited)
    saved = atdata.load_dataset("@local/edited", split="train", index=index)
    times = race({own: lambda own=own: deque(own.shuffled(256, seed=0), 0) for own in (saved, ds)}, 7)
    return [
        Row(
            "saving 1,000 edits of a million rows",
            len(index.read_record("edited", 1)) / 1000,
            "KB",
            at_most=100,
        ),
        Row("reading that view, shuffled, against the unedited one", times[ds] / times[saved], "x", 0.9),
    ]


class _NoColumns:
    count, patterns = 0, None

    def add(self, records: Any) -> None:
        self.count += len(records)

    def columns(self) -> list[Any]:
        return []


def _added_to_a_write(folder: Path, what: str = "texts") -> list[Row]:
    """The other side is the same write, with a stand-in that gathers no column."""
    ds = _ours(folder / "ours")
    samples = list(ds[: len(ds) // 4])

    def write(**patch: Any) -> None:
        with (
            tempfile.TemporaryDirectory(dir=folder) as out,
            mock.patch.multiple("atdata._shards.writer", tar=atdata.kit.shards.tar, **patch),
        ):
            atdata.write_dataset(samples, out)

    times = race({"with": write, "without": lambda: write(RecordColumns=_NoColumns)}, 7)
    ours, tars = (
        sum(path.stat().st_size for path in folder.glob(f"ours/*.{end}")) for end in ("columns", "tar")
    )
    return [
        Row(
            f"time that column files add to writing {what}",
            100 * (times["with"] / times["without"] - 1),
            "%",
            at_most=15,
        ),
        Row(f"bytes that they add to {what}", 100 * ours / tars, "%", at_most=5),
    ]


def _describe(folder: Path) -> Row:
    times = race(
        {
            "atdata": lambda: _ours(folder / "ours").describe(),
            "DuckDB": lambda: duckdb.sql(f"SUMMARIZE FROM '{folder / 'rows.parquet'}'").fetchall(),
        }
    )
    detail = f"{times['atdata']:.1f} against {times['DuckDB']:.1f} s"
    return Row(
        "`describe` of ten million rows, against `SUMMARIZE`",
        times["DuckDB"] / times["atdata"],
        "x",
        0.7,
        detail=detail,
    )


def _memory(folder: Path) -> Iterator[Row]:
    size = scaled(2_000_000)
    for name, order in (("a", range(50)), ("b", range(49, -1, -1))):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number, part in enumerate(order):
            ids = np.arange(part * size, (part + 1) * size) * 7919
            pq.write_table(
                pa.table({"id": ids, name: np.zeros(size, bool)}), folder / name / f"{number}.parquet"
            )
    opened = (f"{name} = atdata.load_dataset({str(folder / name)!r}, split='train')" for name in "ab")
    load = "; ".join(["import atdata", *opened])
    for what, call in (("`unique`", "a.unique('id')"), ("a join by a field", "atdata.join([a, b], on='id')")):
        peak = peak_memory(f"{load}; assert len({call}) == {50 * size}")
        yield Row(f"peak memory of {what}, at 100 million rows", peak / 1e6, "MB", at_most=2000)
    shutil.rmtree(folder)
