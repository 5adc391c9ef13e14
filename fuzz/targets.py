"""One function for each parser. Any input must give a result or an `AtdataError`.

Checksums would stop nearly every mutation at the door, so the targets put them right first.
"""

from __future__ import annotations

import datetime as dt
import enum
import gzip
import io
import json
import shutil
import tarfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import msgpack
import numpy as np
import xxhash
from numpy.typing import NDArray

import atdata
from atdata_index_folder import FolderIndex


class Colour(enum.Enum):
    RED = 1
    BLUE = "b"


@atdata.packable
class Inner:
    when: dt.datetime | None = None
    pair: tuple[int, bytes] = (1, b"x")


@atdata.packable
class Rich:
    array: Annotated[NDArray[np.float32], atdata.Pad(0)]
    text: str = ""
    colour: Colour = Colour.RED
    choice: Literal["a", 2] = "a"
    table: dict[str, list[Inner]] = field(default_factory=dict)
    anything: Any = None


@atdata.packable
class Plain:
    array: NDArray


SAMPLES = [
    Rich(np.ones(n, np.float32), table={"k": [Inner(dt.datetime(2020, 1, 2))]}, anything={(1,): [b""]})
    for n in range(1, 7)
]


@dataclass(frozen=True)
class Target:
    seeds: Callable[[Path], Iterable[bytes]]
    """Prepares the working folder, and returns valid inputs."""
    run: Callable[[Path, bytes], None]


def _read_every_way(load: Callable[[], Any]) -> None:
    for read in (
        lambda ds: list(islice(ds, 50)),
        lambda ds: list(islice(ds.ordered(4, on_error="warn"), 50)),
        lambda ds: list(islice(ds.shuffled(4, seed=0, on_error="warn"), 50)),
        lambda ds: list(islice(ds.shuffled(seed=0, window="3KB", on_error="warn"), 50)),
        lambda ds: ds[len(ds) - 1],
    ):
        with suppress(atdata.AtdataError):
            read(load())


_ODD = [None, True, -1, 0, 1, 3, 10**7, 2**41, 2**61, 2**70, 1.5, "", "x", "lanes", "../x", [], [[]], {}]


def _with_odd_values(document: Any) -> Iterable[bytes]:
    """Yield JSON with each value in turn replaced. Mutated bytes would seldom still parse."""

    def changed(value: Any) -> Iterable[Any]:
        yield from _ODD
        if isinstance(value, dict):
            yield from (value | {key: other} for key in value for other in changed(value[key]))
        elif isinstance(value, list):
            for at, item in enumerate(value):
                yield from ([*value[:at], other, *value[at + 1 :]] for other in changed(item))

    return (json.dumps(other, separators=(",", ":")).encode() for other in (document, *changed(document)))


def _tar(members: Iterable[tuple[str, bytes]], form: int = tarfile.USTAR_FORMAT) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=form) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 0.5 if form == tarfile.PAX_FORMAT else 0
            archive.addfile(info, io.BytesIO(data))
        end = archive.offset + 1024
    return out.getvalue()[:end]


def _with_checksums(data: bytes) -> bytes:
    fixed = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar" and data[at + 500] == 0:  # Else it is left wrong.
            total = sum(data[at : at + 148]) + 256 + sum(data[at + 156 : at + 512])
            fixed[at + 148 : at + 156] = b"%06o\0 " % total
    return bytes(fixed)


def _header_seeds(folder: Path) -> Iterable[bytes]:
    for form in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT):
        yield _tar([("./a.txt", b"x"), ("./a.cls", b"1"), ("é" * 60 + ".txt", b"y")], form)
        yield _tar([(f"{n}.msgpack", b"\x80") for n in range(3)], form) * 2


def _headers(folder: Path, data: bytes) -> None:
    data = _with_checksums(data)
    path = folder / ("data.tar" if len(data) % 4 != 1 else "data.tgz")
    path.write_bytes(data if path.suffix == ".tar" else gzip.compress(data[:-1], 0))
    _read_every_way(lambda: atdata.Dataset(path))


def _pax_seeds(folder: Path) -> Iterable[bytes]:
    return [b"13 mtime=0.5\n", b"14 path=b.txt\n10 size=1\n", b"20 GNU.sparse.map=0\n"]


def _pax(folder: Path, data: bytes) -> None:
    archive = bytearray(_tar([("pax", data), ("a.txt", b"x"), ("c.txt", b"y")]))
    archive[156] = ord("xgLX"[len(data) % 7 % 4])
    (folder / "data.tar").write_bytes(_with_checksums(bytes(archive)))
    _read_every_way(lambda: atdata.Dataset(folder / "data.tar"))


def _array_seeds(folder: Path) -> Iterable[bytes]:
    for array in (np.ones((2, 3), ">i2").T, np.zeros(1, [("a", "M8[s]"), ("b", "U1", 2)]), np.float32(1)):
        np.save(out := io.BytesIO(), array)
        yield out.getvalue()
    yield b"\x03<f4\x01" + (2).to_bytes(8, "little") + bytes(8)


def _arrays(folder: Path, data: bytes) -> None:
    _payloads(folder, msgpack.packb({"array": data}))


def _payloads(folder: Path, data: bytes) -> None:
    (folder / "data.tar").write_bytes(_tar([("a.msgpack", data), ("b.msgpack", data)]))
    for sample_type in (Plain, Rich, atdata.DictSample):
        for size in (None, 2):
            with suppress(atdata.AtdataError):
                list(atdata.Dataset[sample_type](folder / "data.tar").ordered(size))


def _written(folder: Path) -> None:
    atdata.write_dataset(SAMPLES, folder / "plain", max_shard_samples=4)
    atdata.write_dataset(SAMPLES, folder / "gzip", compression="gzip")


def _offsets_seeds(folder: Path) -> Iterable[bytes]:
    _written(folder)
    for name, shard in (("plain", "train-000000.tar"), ("gzip", "train-000000.tar.gz")):
        shutil.copy(folder / name / shard, folder)
        data = (folder / name / f"{shard.replace('.tar', '')}.offsets").read_bytes()[:-8]
        end = 16 + int.from_bytes(data[12:16], "little")
        for text in _with_odd_values(json.loads(data[16:end])):
            yield data[:12] + len(text).to_bytes(4, "little") + text + data[end:]
        for at in range(end, len(data), 4):
            yield from (data[:at] + word + data[at + 4 :] for word in (bytes(4), b"\xff" * 4, b"\0\0\0\x70"))


def _offsets(folder: Path, data: bytes) -> None:
    for shard in ("train-000000.tar", "train-000000.tar.gz"):
        (folder / f"{shard.replace('.tar', '')}.offsets").write_bytes(data + xxhash.xxh3_64_digest(data))
        _read_every_way(lambda shard=shard: atdata.Dataset[Rich](folder / shard))


def _stored_manifest(folder: Path) -> Any:
    _written(folder)
    return json.loads((folder / "plain" / "atdata.json").read_bytes())


def _manifest_seeds(folder: Path) -> Iterable[bytes]:
    manifest = _stored_manifest(folder)
    manifest["splits"]["train"]["schema"] = None
    return _with_odd_values(manifest)


def _manifest(folder: Path, data: bytes) -> None:
    (folder / "plain" / "atdata.json").write_bytes(data)
    _read_every_way(lambda: atdata.load_dataset(folder / "plain", split="train"))


def _schema_seeds(folder: Path) -> Iterable[bytes]:
    manifest = _stored_manifest(folder)
    schema, manifest["splits"]["train"]["schema"] = manifest["splits"]["train"]["schema"], "SCHEMA"
    (folder / "template").write_text(json.dumps(manifest))
    return _with_odd_values(schema)


def _schema(folder: Path, data: bytes) -> None:
    manifest = (folder / "template").read_bytes().replace(b'"SCHEMA"', data)
    (folder / "plain" / "atdata.json").write_bytes(manifest)
    with suppress(atdata.AtdataError):
        dataset = atdata.load_dataset(folder / "plain", split="train")
        repr((dataset[0], next(dataset.ordered(3))))


def _record_seeds(folder: Path) -> Iterable[bytes]:
    ds = atdata.write_dataset(({"ids": [n] * n} for n in range(6)), folder / "ids")["train"]
    deep = ds
    for seed in range(33):
        deep = deep.shuffle(seed) if seed < 2 else deep[:] if seed < 31 else deep.select([2, 1, 0])
    views = [atdata.mix([ds, ds[1:]], [2, 1], tag="part"), ds.pack("ids", 8), deep]
    index = FolderIndex("team", folder / "index")
    for number, view in enumerate(views, 1):
        index.save("seed", view)
        record = json.loads(index.read_record("seed", number) or "")
        for split in _with_odd_values(record["splits"]["train"]):
            yield json.dumps(record | {"splits": {"train": "SPLIT"}}).encode().replace(b'"SPLIT"', split)


def _record(folder: Path, data: bytes) -> None:
    (folder / "index" / "records" / "seed" / "1.json").write_bytes(data)
    index = FolderIndex("team", folder / "index")
    if b"://" not in data.replace(b"\\", b""):  # A changed location must stay on this disk.
        # A sound record may well mix a billion rows.
        _read_every_way(lambda: atdata.load_dataset("@team/seed@1", split="train[:999]", index=index))


TARGETS = {
    "headers": Target(_header_seeds, _headers),
    "pax": Target(_pax_seeds, _pax),
    "arrays": Target(_array_seeds, _arrays),
    "payloads": Target(lambda folder: [sample.packed for sample in SAMPLES], _payloads),
    "offsets": Target(_offsets_seeds, _offsets),
    "manifest": Target(_manifest_seeds, _manifest),
    "schema": Target(_schema_seeds, _schema),
    "record": Target(_record_seeds, _record),
}
