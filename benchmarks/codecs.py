"""Each codec's and compression's rate and size, and compressed text beside Arrow and webdataset."""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import atdata
from atdata import plugins
from benchmarks.harness import Row, race, seconds
from benchmarks.workloads import TEXT, TOKENS, Workload, shards_in

FORMS = [("msgpack", None), ("cbor", None), ("json", None), ("msgpack", "gzip"), ("msgpack", "zstd")]
LOOKUPS = 200


def run(folder: Path) -> list[Row]:
    table = [row for workload in (TEXT, TOKENS) for row in _table(workload, folder)]
    arrow = _size(TEXT.arrow(folder))
    targets = [_against_webdataset(_folder(folder, TEXT, "msgpack", "gzip"))]
    for compression in ("gzip", "zstd"):
        ours = _folder(folder, TEXT, "msgpack", compression)
        detail = f"{_size(ours) / 1e6:.1f} against {arrow / 1e6:.1f} MB, offsets included"
        what = f"text, {compression}: size, against HF datasets' Arrow files"
        targets += [
            Row(what, _size(ours) / arrow, "x", at_most=1, detail=detail),
            _lookups(ours, compression),
        ]
    return table + targets


def _folder(root: Path, w: Workload, codec: str, compression: str | None) -> Path:
    return root / f"{w.name}-{codec}-{compression or 'plain'}"


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _read(w: Workload, folder: Path) -> None:
    w.consume(atdata.load_dataset(folder, w.sample_type, split="train").ordered(w.batch_size))


def _table(w: Workload, root: Path) -> Iterator[Row]:
    samples = list(w.samples())
    for codec, compression in FORMS:
        folder = _folder(root, w, codec, compression)
        writing = seconds(partial(w.write_ours, samples, folder, codec=codec, compression=compression))
        reading = race({"ours": partial(_read, w, folder)})["ours"]
        detail = (
            f"{_size(folder) / w.count:,.0f} bytes a sample; written at {w.count / writing / 1000:,.0f} k/s"
        )
        form = f"{codec} with {compression}" if compression else codec
        yield Row(f"{w.name}, {form}: ordered", w.count / reading / 1000, "k/s", detail=detail)


def _against_webdataset(folder: Path) -> Row:
    times = race(
        {
            "ours": partial(_read, TEXT, folder),
            "peer": lambda: TEXT.consume(TEXT.webdataset(shards_in(folder))),
        }
    )
    ours, peer = (TEXT.count / times[name] / 1000 for name in ("ours", "peer"))
    what = "text, gzip: ordered, against webdataset on the same `.tar.gz`"
    return Row(what, ours / peer, "x", at_least=10, detail=f"{ours:,.1f} against {peer:,.1f} k/s")


def _lookups(folder: Path, name: str) -> Row:
    """Count what `ds[i]` really inflates, by a subclass of the compression that takes its place."""
    real: Any = next(type(compression) for compression in plugins._compressions() if compression.name == name)
    inflated: list[int] = []

    class Counting(real):
        def inflate(self, segment: bytes, size: int) -> bytes:
            inflated.append(len(data := super().inflate(segment, size)))
            return data

        def inflate_stream(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
            raise AssertionError("ds[i] inflates a shard from its start")

    with plugins.using(SimpleNamespace(atdata_compressions=atdata.hookimpl(lambda: [Counting()]))):
        ds = atdata.load_dataset(folder, TEXT.sample_type, split="train")
    rows, beyond = random.Random(0).choices(range(len(ds)), k=LOOKUPS), []
    for row in rows:
        inflated.clear()
        size = len(ds[row].packed)
        beyond.append(sum(inflated) - size)
    each = seconds(lambda: [ds[row] for row in rows]) / LOOKUPS
    what = f"text, {name}: most that `ds[i]` inflates beyond the sample"
    return Row(what, max(beyond) / 1000, "KB", at_most=256, detail=f"{each * 1000:.2f} ms a look-up")
