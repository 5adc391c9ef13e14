"""Targets for parts of media and for boxes. `IN_C` has those that need the sanitized kernel."""

from __future__ import annotations

import json
import shutil
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

import atdata
from atdata import _kernel
from atdata.media import Frames, Sound, read_picture
from atdata_media._masks import mask_numbers
from fuzz.formats import _decoding
from fuzz.targets import Target, _with_odd_values
from support import media_files


def _jpeg_seeds(folder: Path) -> Iterable[bytes]:
    grainy = Image.fromarray(np.random.default_rng(0).integers(90, 160, (40, 56, 3), np.uint8))
    for image in (media_files.photo(56, 40), grainy, grainy.convert("L")):
        for options in (
            {},
            {"optimize": True, "subsampling": 0},
            {"restart_marker_blocks": 2, "subsampling": 1},
        ):
            yield media_files.saved(image, "JPEG", **options)


def _jpeg(folder: Path, data: bytes) -> None:
    """Where libjpeg finds no fault with a file, the kernel must give its bytes."""
    # Unlike a `bytes`, an array has no NUL after its end, which would hide a read of one byte too many.
    exact = np.frombuffer(data, np.uint8).copy()
    for shrink, left, top, height, width in (
        (1, 17, 17, 18, 33),
        (2, 0, 0, 20, 28),
        (4, 5, 1, 3, 1),
        (8, 2, 2, 3, 5),
    ):
        ours = np.empty((height, width, 3), np.uint8)
        if not _kernel.native.jpeg(exact, shrink, left, top, ours, len(data) % 2 * 512):
            continue
        try:
            rows, columns, *_ = simplejpeg.decode_jpeg_header(data)
            if rows * columns > 1 << 20:
                return
            whole = simplejpeg.decode_jpeg(
                data, min_height=-(-rows // shrink), min_width=-(-columns // shrink)
            )
        except (ValueError, KeyError):
            return
        # Coefficients that no picture can have overflow in libjpeg's vector code, and so saturate its result.
        theirs = whole[top : top + height, left : left + width]
        if (
            min(ours.min(), whole.min()) > 0
            and max(ours.max(), whole.max()) < 255
            and not np.array_equal(ours, theirs)
        ):
            raise AssertionError(f"the kernel's pixels at 1/{shrink} are not libjpeg's")


def _mask(folder: Path, data: bytes) -> None:
    """Checksums would stop nearly all changes to a file, so the input also serves as data, and as rows."""
    mask_numbers(memoryview(data))
    _kernel.native.png(np.frombuffer(data, np.uint8).copy(), 30, np.empty(600, np.uint8))
    width = len(data) % 7 + 1
    rows = data[: len(data) - len(data) % (width + 1)]
    header = media_files.png(width, len(rows) // (width + 1), 8, 0, [])[:33]
    chunks = (b"IDAT" + zlib.compress(rows), b"IEND")
    file = header + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    if (ours := mask_numbers(memoryview(file))) is not None and not np.array_equal(
        ours, read_picture(file)[0]
    ):
        raise AssertionError("the kernel's numbers are not Pillow's")


def _sound_seeds(folder: Path) -> Iterable[bytes]:
    yield from (
        media_files.sound(kind, media_files.tone(0.05)) for kind in ("WAV", "FLAC", "MP3", "OGG FLAC")
    )
    # Long enough to be read by packets, and silent, to be small.
    silence = np.zeros(72 * 1024, np.float32)
    yield from (media_files.sound(kind, silence, 48000) for kind in ("M4A", "TAGGED AAC", "WEBM"))
    yield media_files.sound("MP3 IN WAV", media_files.tone(0.05))


def _clip_seeds(folder: Path) -> Iterable[bytes]:
    kinds = ("mp4", "libx264"), ("matroska", "libx264"), ("avi", "mpeg4"), ("mpeg", "mpeg1video")
    return [media_files.clip(kind, codec, 6, rate=25, g="3") for kind, codec in kinds]


def _annotated(names: Any) -> Any:
    def run(folder: Path, data: bytes) -> None:
        for stale in (source := folder / "source", folder / "shards"):
            shutil.rmtree(stale, ignore_errors=True)
        for name, content in {"images/a.jpg": media_files.jpeg(8, 8), **names(data)}.items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_bytes(content)
        with suppress(atdata.AtdataError):
            list(atdata.convert(source, folder / "shards", num_workers=0)["train"])

    return run


def _coco_seeds(folder: Path) -> Iterable[bytes]:
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 8, "height": 8}],
        "annotations": [{"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4.5], "iscrowd": 0}],
        "categories": [{"id": 2, "name": "cat"}],
    }
    return [json.dumps(document).encode(), *_with_odd_values(document)]


def _yolo_files(data: bytes) -> dict[str, bytes]:
    labels, _, settings = data.partition(b"|")
    return {"labels/a.txt": labels, "data.yaml": settings, "list.txt": b"images/a.jpg"}


_YOLO = [
    b"0 0.5 0.5 0.2 0.2\n1 .1 .1 .2 .1 .3 .4|train: images\nval: [list.txt]\nnames: [a, b]",
    b"0 0.5 0.5 0.2 0.2 .1 .1 2|kpt_shape: [1, 3]\nnames:\n  0: a",
]
_STRETCH: dict[str, Any] = {"seconds": 0.02, "at": "center"}

IN_C = {
    "kernel-jpeg": Target(_jpeg_seeds, _jpeg),
    "kernel-mask": Target(
        lambda folder: [
            bytes(range(5)) * 9,
            zlib.compress(bytes(n * n % 61 // 13 for n in range(620)))[2:],
            media_files.png(1, 1, 8, 0, [b"a"]),
        ],
        _mask,
    ),
}
TARGETS = {
    "sound-parts": Target(_sound_seeds, _decoding(Sound(**_STRETCH), Sound(8000, mono=False, **_STRETCH))),
    "clip-parts": Target(_clip_seeds, _decoding(Frames(2, (8, 8), crop="random", **_STRETCH))),
    "coco": Target(_coco_seeds, _annotated(lambda data: {"all.json": data})),
    "yolo": Target(lambda folder: _YOLO, _annotated(_yolo_files)),
}
