"""The known layouts of folders: what their files are called, and those that describe the data."""

from __future__ import annotations

import io
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import atdata
from fuzz.formats import _convert
from fuzz.targets import Target, _with_odd_values
from support import media_files


@cache
def _usual(suffix: str) -> bytes:
    """Return sound content for a file."""
    table, file = pa.table({"a": [1]}), io.BytesIO()
    if suffix == ".parquet":
        pq.write_table(table, file)
    elif suffix == ".arrow":
        with pa.ipc.new_stream(file, table.schema) as stream:
            stream.write(table)
    elif suffix in (".wav", ".flac", ".mp3"):
        return media_files.sound(suffix[1:].upper(), media_files.tone(0.01))
    elif suffix == ".jpg":
        return media_files.jpeg(8, 8)
    texts = {".csv": b"a\n1\n", ".tsv": b"path\tsentence\na.mp3\tyes\n", ".json": b"{}"}
    return file.getvalue() or texts.get(suffix, b"")


def _folder_of(files: Callable[[bytes], Mapping[str, bytes | None]]) -> Callable[[Path, bytes], None]:
    """`files` makes an input into paths and their contents. None stands for the usual."""

    def run(folder: Path, data: bytes) -> None:
        shutil.rmtree(source := folder / "source", ignore_errors=True)
        source.mkdir()
        for name, content in files(data).items():
            with suppress(OSError):  # One name may be both a file's and a folder's.
                (path := source / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(_usual(path.suffix) if content is None else content)
        with suppress(atdata.AtdataError):
            list(map(list, atdata.load_dataset(source).values()))
        _convert(source, folder)

    return run


def _coco_seeds(folder: Path) -> Iterable[bytes]:
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 8, "height": 8}],
        "annotations": [{"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4.5], "iscrowd": 0}],
        "categories": [{"id": 2, "name": "cat"}],
    }
    return _with_odd_values(document)


def _yolo_files(data: bytes) -> dict[str, bytes | None]:
    labels, _, settings = data.partition(b"|")
    return {"images/a.jpg": None, "labels/a.txt": labels, "data.yaml": settings, "list.txt": b"images/a.jpg"}


_YOLO = [
    b"0 0.5 0.5 0.2 0.2\n1 .1 .1 .2 .1 .3 .4|train: images\nval: [list.txt]\nnames: [a, b]",
    b"0 0.5 0.5 0.2 0.2 .1 .1 2|kpt_shape: [1, 3]\nnames:\n  0: a",
]


def _speech_files(data: bytes) -> dict[str, bytes | None]:
    if b"|" in data:
        return {"wavs/a.wav": None, "metadata.csv": data}
    return {"1/2/a.flac": None, "1/2/1-2.trans.txt": data}


def _saved_seeds(folder: Path) -> Iterable[bytes]:
    return _with_odd_values({"splits": ["train"], "_data_files": [{"filename": "a.arrow"}], "_split": "test"})


def _saved_files(data: bytes) -> dict[str, bytes | None]:
    files = {"train/a.arrow": None, "train/dataset_info.json": None, "train/state.json": data}
    return files | ({"dataset_dict.json": data} if b'"splits"' in data else {})


_NAMES = [
    b"validated.tsv\ntrain.tsv\ndev.tsv\nclips/a.mp3",
    b"train.csv\ntest.csv\nsample_submission.csv",
    b"meta/info.json\nmeta/tasks.parquet\ndata/chunk-000/file-000.parquet",
    b"default/train/0000.parquet\nen/partial-test-part1/0000.parquet",
    b"year=2024/kind=a%20b/0.parquet\nyear=__HIVE_DEFAULT_PARTITION__/kind=1.5/0.parquet",
    b"train/cat/a.jpg\nval/dog/b.jpg",
]


def _named_files(data: bytes) -> dict[str, bytes | None]:
    names = data.decode(errors="ignore").split("\n")[:8]
    return {name: None for name in names if not re.search(r"^/|\.\.|\0", name)}  # All stay in the folder.


TARGETS = {
    "coco": Target(_coco_seeds, _folder_of(lambda data: {"images/a.jpg": None, "all.json": data})),
    "yolo": Target(lambda folder: _YOLO, _folder_of(_yolo_files)),
    "speech-layouts": Target(lambda folder: [b'a|"Yes"|yes\r\n', b"a YES\n"], _folder_of(_speech_files)),
    "saved-folders": Target(_saved_seeds, _folder_of(_saved_files)),
    "file-names": Target(lambda folder: _NAMES, _folder_of(_named_files)),
}
