"""Targets for what other programs wrote: media, Parquet, tables of text, and what describes a folder."""

from __future__ import annotations

import io
import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

import atdata
from atdata.media import Frames, Picture, Sound
from fuzz.targets import Target, _read_every_way, _tar, _with_odd_values
from support import media_files


def _decoding(*markers: Any) -> Any:
    fields = [{"__annotations__": {"bin": Annotated[NDArray, marker]}} for marker in markers]
    types = [atdata.packable(type("Sample", (), namespace)) for namespace in fields]

    def run(folder: Path, data: bytes) -> None:
        (folder / "data.tar").write_bytes(_tar([("a.bin", data)]))
        # Up to the stated limits, a few bytes may rightly take gigabytes.
        with mock.patch("PIL.Image.MAX_IMAGE_PIXELS", 1 << 20):
            for sample_type in types:
                with suppress(atdata.AtdataError):
                    next(atdata.Dataset[sample_type](folder / "data.tar").ordered(1))
            repr(atdata.Dataset(folder / "data.tar")[0])

    return run


def _picture_seeds(folder: Path) -> Iterable[bytes]:
    photo = media_files.photo(40, 24)
    for options in ({}, {"progressive": True}, {"exif": media_files.exif(6), "restart_marker_rows": 1}):
        yield media_files.saved(photo, "JPEG", **options)
    for mode, kind in (
        ("CMYK", "JPEG"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("L", "TIFF"),
        ("L", "PPM"),
        ("1", "BMP"),
    ):
        yield media_files.saved(photo.convert(mode), kind)
    yield media_files.png(2, 1, 16, 2, [bytes(range(12))])


def _sound_seeds(folder: Path) -> Iterable[bytes]:
    tone = media_files.tone(0.05)
    return [media_files.sound(kind, tone) for kind in ("WAV", "RF64", "AIFF", "FLAC", "OGG", "MP3", "M4A")]


def _clip_seeds(folder: Path) -> Iterable[bytes]:
    kinds = ("mp4", "libx264"), ("webm", "libvpx"), ("avi", "mpeg4"), ("mpegts", "mpeg2video")
    return [media_files.clip(kind, codec, 3) for kind, codec in kinds]


_TABLE = pa.table(
    {
        "blob": [b"abc", None, b"", b"abc"],
        "file": [{"bytes": b"x", "path": "p"}, None, {"bytes": b"y", "path": None}, None],
        "tokens": [[1], [], [2, 3], None],
        "when": pa.array([0, 1000, None, 5000], pa.timestamp("ns")),
    }
)


def _parquet_seeds(folder: Path) -> Iterable[bytes]:
    for version in ("1.0", "2.0"):
        for options in ({"compression": "none"}, {"use_dictionary": False, "row_group_size": 3}):
            pq.write_table(
                _TABLE, file := io.BytesIO(), data_page_version=version, store_schema=False, **options
            )
            yield file.getvalue()


def _in_place(folder: Path, data: bytes) -> None:
    (folder / "a.parquet").write_bytes(data)
    _read_every_way(lambda: atdata.load_dataset(folder / "a.parquet", split="train"))


def _footer_seeds(folder: Path) -> Iterable[bytes]:
    *_, file = _parquet_seeds(folder)
    start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    (folder / "pages").write_bytes(file[:start])
    return [file[start:-8]]


def _footer(folder: Path, data: bytes) -> None:
    """In a whole file, a change of the footer's length would hide all else."""
    _in_place(folder, (folder / "pages").read_bytes() + data + len(data).to_bytes(4, "little") + b"PAR1")


def _convert(source: Path, folder: Path) -> None:
    """What was converted must also read."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    try:
        splits = atdata.convert(source, folder / "out")
    except atdata.AtdataError:
        return
    for split in splits.values():
        list(split)


_TEXTS = [
    b'0A title\n\nname;when;size\n"a;b";25.12.2024;1,5\nc;1.1.2020;NA\n',
    b'1a\tb\n"x\t2024-01-02T03:04Z\ny\tDec 25, 2024\n',
    b'2{"a": [1, 2.5], "b": {"c": null}}\n{"a": [NaN], "d": 18446744073709551616}\n',
    b'3[{"a": 1}, {"a": "\\u00e9"}]',
    b'3{"columns": ["a"], "index": [0], "data": [[1]]}',
    b'3{"version": 1, "data": [{"a": {"0": 1}}]}',
]


def _text(folder: Path, data: bytes) -> None:
    path = folder / f"a.{('csv', 'tsv', 'jsonl', 'json')[sum(data[:1]) % 4]}"
    path.write_bytes(data[1:])
    _convert(path, folder)


_CARD = b"""---
configs:
- config_name: en
  default: true
  data_files:
  - {split: train, path: [data/train-*, "**/test.parquet"]}
- {config_name: no, data_dir: data, data_files: "*.parquet"}
---
"""


def _card_seeds(folder: Path) -> Iterable[bytes]:
    (folder / "clone" / "data").mkdir(parents=True)
    for name in ("train-0", "test"):
        pq.write_table(pa.table({"a": [1]}), folder / "clone" / "data" / f"{name}.parquet")
    entry = {"config_name": "en", "data_dir": "data", "data_files": [{"split": "train", "path": ["*"]}]}
    return [_CARD, *(b"---\nconfigs: %b\n---\n" % text for text in _with_odd_values([entry]))]


def _card(folder: Path, data: bytes) -> None:
    (folder / "clone" / "README.md").write_bytes(data)
    for name in (None, "en"):
        with suppress(atdata.AtdataError):
            atdata.load_dataset(folder / "clone", name=name)
    _convert(folder / "clone", folder)


def _log_seeds(folder: Path) -> Iterable[bytes]:
    (folder / "table" / "_delta_log").mkdir(parents=True)
    pq.write_table(pa.table({"a": [1]}), folder / "table" / "a.parquet")
    actions = {"add": {"path": "a.parquet"}, "remove": {"path": "b"}, "metaData": {"configuration": {}}}
    return _with_odd_values(actions)


def _log(folder: Path, data: bytes) -> None:
    (folder / "table" / "_delta_log" / f"{0:020}.json").write_bytes(data)
    _convert(folder / "table", folder)


def _note_seeds(folder: Path) -> Iterable[bytes]:
    rows = [{"array": np.eye(2), "keys": {"a": 1}, "pairs": {1: [2]}, "lists": [[1]]}]
    atdata.write_dataset(rows, folder / "rows")["train"].to_parquet(folder / "plain.parquet")
    yield from _with_odd_values(json.loads(pq.read_schema(folder / "plain.parquet").metadata[b"atdata"]))
    features = {
        "array": {"_type": "Array2D", "shape": [2, 2]},
        "keys": {"a": {"_type": "ClassLabel", "names": []}},
    }
    features["lists"] = {"_type": "Array2D", "shape": [None, 1]}
    yield from _with_odd_values({"info": {"features": features}})


def _notes(folder: Path, data: bytes) -> None:
    key = b"huggingface" if b'"info"' in data else b"atdata"
    table = pq.read_table(folder / "plain.parquet").replace_schema_metadata({key: data})
    pq.write_table(table, folder / "a.parquet")
    with suppress(atdata.AtdataError):
        list(atdata.load_dataset(folder / "a.parquet", split="train"))
    _convert(folder / "a.parquet", folder)


TARGETS = {
    "pictures": Target(
        _picture_seeds, _decoding(Picture(size=(5, 4), crop="random"), Picture(None), Picture("index"))
    ),
    "sounds": Target(_sound_seeds, _decoding(Sound(), Sound(8000, mono=False))),
    "clips": Target(_clip_seeds, _decoding(Frames(3, (8, 8)))),
    "parquet": Target(_parquet_seeds, _in_place),
    "parquet-footer": Target(_footer_seeds, _footer),
    "parquet-notes": Target(_note_seeds, _notes),
    "tables": Target(lambda folder: _TEXTS, _text),
    "card": Target(_card_seeds, _card),
    "delta-log": Target(_log_seeds, _log),
}
