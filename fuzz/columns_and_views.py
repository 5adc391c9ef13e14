"""Column files, and the index's records of edits, mixtures and other views."""

from __future__ import annotations

import base64
import json
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import xxhash

import atdata
from atdata_index_folder import FolderIndex
from fuzz.targets import Target, _record, _with_odd_values


def _small(folder: Path) -> Any:
    rows = ({"ids": [n] * n, "label": "ab"[n % 2], "meta": {"x": n / 2} if n else None} for n in range(6))
    return atdata.write_dataset(rows, folder / "small")["train"]


def _column_seeds(folder: Path) -> Iterable[bytes]:
    """An input is the header, a NUL and the arrays. A column that few rows have is compressed."""
    rows = ({"ids": [1] * (n % 3), "label": "ab"[n % 2], "x": None if n % 40 else n / 3} for n in range(99))
    atdata.write_dataset(rows, folder / "rows")
    data = (folder / "rows" / "train-000000.columns").read_bytes()
    end = 24 + int.from_bytes(data[12:16], "little")
    return (text + b"\0" + data[end:] for text in _with_odd_values(json.loads(data[24:end])))


def _columns(folder: Path, data: bytes) -> None:
    text, _, arrays = data.partition(b"\0")
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        header = json.loads(text)
        for own in (own for column in header["columns"] for own in column["arrays"].values()):
            own["checksum"] = xxhash.xxh3_64_intdigest(arrays[own.get("at", 0) :][: own.get("size", 0)])
        text = json.dumps(header).encode()
    start = struct.pack("<8sIIQ", b"atdcols\n", 1, len(text), xxhash.xxh3_64_intdigest(text))
    (folder / "rows" / "train-000000.columns").write_bytes(start + text + arrays)
    ds = atdata.load_dataset(folder / "rows", split="train")
    for ask in (
        lambda: [ds.column(name) for name in ("label", "x", "__key__")],
        lambda: next(iter(ds.pack("ids", 8)), None),
        lambda: ds.sort("label").by_key("000002"),
    ):
        with suppress(atdata.AtdataError):
            ask()


def _mixture(ds: Any) -> Any:
    return atdata.mix({"a": ds, "b": ds[1:]}, {"a": 2, "b": 1}, num_samples=40, changes={9: {"b": 1}})


def _view_seeds(folder: Path) -> Iterable[bytes]:
    ds, index = _small(folder), FolderIndex("team", folder / "index")
    edited = ds.update({"000001": {"label": "c"}}).drop(["000002"]).with_column("n", range(5))
    views = [
        edited,
        _mixture(ds),
        ds.pack("ids", 2, overflow="chunk"),
        ds.windows({"label": [-1, 0]}, within="label"),
    ]
    for number, view in enumerate(views, 1):
        index.save("seed", view)
        record = json.loads(index.read_record("seed", number) or "")
        for split in _with_odd_values(record["splits"]["train"]):
            yield json.dumps(record | {"splits": {"train": "SPLIT"}}).encode().replace(b'"SPLIT"', split)


def _edit_seeds(folder: Path) -> Iterable[bytes]:
    """An input is the type's number, the steps between the rows, a bar and the values."""
    index = FolderIndex("team", folder / "index")
    index.save("seed", _small(folder).update({"000001": {"meta": 1}}))
    (folder / "template").write_text(index.read_record("seed", 1) or "")
    steps = np.array([1, 2], "<i8").tobytes()
    yield from (b"0" + steps + b"|" + msgpack.packb([value, {1: [b"x"]}]) for value in (None, "a", 1.5))
    yield from (b"1" + steps + b"|" + steps, b"2|" + bytes(48), b"3|" + bytes(6))


def _edits(folder: Path, data: bytes) -> None:
    """A record holds these compressed, with a checksum."""
    rows, values = (base64.b64encode(zlib.compress(own)).decode() for own in data[1:].partition(b"|")[::2])
    kind = ("msgpack", "<i8", "<f8", "|b1")[sum(data[:1]) % 4]
    record = json.loads((folder / "template").read_text())
    patches = record["splits"]["train"]["shards"][0]["view"]["arguments"]["patches"]
    patches["meta"] = {"rows": None if data[1:2] == b"|" else rows, "type": kind, "values": values}
    _record(folder, json.dumps(record).encode())


TARGETS = {
    "column-files": Target(_column_seeds, _columns),
    "saved-views": Target(_view_seeds, _record),
    "saved-edits": Target(_edit_seeds, _edits),
}
