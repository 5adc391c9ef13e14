"""Column files, the records and checkpoints of edits and mixtures, and the layouts of speech sets."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import atdata
from atdata._shards.column_file import ColumnFile
from atdata_index_folder import FolderIndex
from fuzz.formats import _convert
from fuzz.targets import Target, _record, _with_odd_values
from support import media_files


def _small(folder: Path) -> Any:
    rows = ({"ids": [n] * n, "label": "ab"[n % 2], "meta": {"x": n / 2} if n else None} for n in range(6))
    return atdata.write_dataset(rows, folder / "small")["train"]


def _column_seeds(folder: Path) -> Iterable[bytes]:
    _small(folder)
    data = (folder / "small" / "train-000000.columns").read_bytes()
    end = 24 + int.from_bytes(data[12:16], "little")
    for text in _with_odd_values(json.loads(data[24:end])):
        yield data[:12] + struct.pack("<I", len(text)) + data[16:24] + text + data[end:]


def _columns(folder: Path, data: bytes) -> None:
    (folder / "small" / "train-000000.columns").write_bytes(data)
    with mock.patch.object(
        ColumnFile, "_checked", lambda _, start, length, checksum: data[start : start + length]
    ):
        for ask in (
            lambda ds: [ds.column(name) for name in ("label", "meta.x", "__key__")],
            lambda ds: list(ds.pack("ids", 8)),
            lambda ds: ds.sort("label").by_key("000002"),
        ):
            with suppress(atdata.AtdataError):
                ask(atdata.load_dataset(folder / "small", split="train"))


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


def _runs(folder: Path) -> Iterable[Any]:
    ds = atdata.load_dataset(folder / "small", split="train")
    yield from (_mixture(ds).shuffled(2, seed=0), _mixture(ds).shuffled(atdata.Budget("ids", 9), seed=0))
    yield from (
        ds.ordered(1, deal="steps", world_size=2),
        ds.shuffled(2, seed=0, window=3000, virtual_ranks=2),
    )


def _state_seeds(folder: Path) -> Iterable[bytes]:
    _small(folder)
    for run in _runs(folder):
        next(run)
        yield from _with_odd_values(run.state_dict())


def _state(folder: Path, data: bytes) -> None:
    try:
        state = json.loads(data)
    except (ValueError, RecursionError):
        return
    for run in _runs(folder):
        with suppress(atdata.AtdataError):
            run.load_state_dict(state)
            run.samples_at(1).head(), list(run), run.state_dict()


_TABLES = ("lj/metadata.csv", "libri/1/2/1-2.trans.txt")


def _speech_seeds(folder: Path) -> Iterable[bytes]:
    for name, form in (("lj/wavs/a.wav", "WAV"), ("libri/1/2/a.flac", "FLAC")):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_bytes(media_files.sound(form, media_files.tone(0.01)))
    return [b'a|"Yes"|yes\r\n', b"a YES\n"]


def _speech(folder: Path, data: bytes) -> None:
    for table in _TABLES:
        (folder / table).write_bytes(data)
        _convert(folder / table.partition("/")[0], folder)


TARGETS = {
    "column-files": Target(_column_seeds, _columns),
    "saved-views": Target(_view_seeds, _record),
    "steered-states": Target(_state_seeds, _state),
    "speech-layouts": Target(_speech_seeds, _speech),
}
