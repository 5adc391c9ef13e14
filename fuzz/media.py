"""Targets for media's headers and parts. `IN_C` has those that need the sanitized kernel."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

import atdata
from atdata import _kernel
from atdata._samples.cells import HEADER
from atdata.kit.columns import cells_of
from atdata.media import Boxes, Frames, Picture, Sound, read_picture
from atdata_media._masks import mask_numbers
from fuzz import formats
from fuzz.formats import _decoding
from fuzz.targets import Target, _tar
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


def _mask_seeds(folder: Path) -> Iterable[bytes]:
    rows = bytes(n * n % 61 // 13 for n in range(620))
    for strategy in (zlib.Z_FIXED, zlib.Z_RLE, zlib.Z_DEFAULT_STRATEGY):
        packer = zlib.compressobj(wbits=-15, memLevel=1, strategy=strategy)
        yield packer.compress(rows) + packer.flush()
    yield from (bytes(range(5)) * 9, media_files.png(1, 1, 8, 0, [b"a"]))


def _mask(folder: Path, data: bytes) -> None:
    """Checksums would stop nearly all changes to a file, so the input also serves as data, and as rows."""
    mask_numbers(memoryview(data))
    try:
        inflated = zlib.decompress(data, -15)
    except zlib.error:
        inflated = b""
    out = np.empty(len(inflated[1:]) or 619, np.uint8)  # One row, after the number of its filter.
    sure = _kernel.native.png(np.frombuffer(data, np.uint8).copy(), len(out), out)
    if sure and not (inflated and (inflated[0] or out.tobytes() == inflated[1:])):
        raise AssertionError("the kernel inflates what zlib refuses, or to other bytes")
    width = len(data) % 7 + 1
    rows = data[: len(data) - len(data) % (width + 1)]
    header = media_files.png(width, len(rows) // (width + 1), 8, 0, [])[:33]
    chunks = (b"IDAT" + zlib.compress(rows), b"IEND")
    file = header + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    if (ours := mask_numbers(memoryview(file))) is not None and not np.array_equal(
        ours, read_picture(file)[0]
    ):
        raise AssertionError("the kernel's numbers are not Pillow's")


def _header_seeds(folder: Path) -> Iterable[bytes]:
    for seeds in (formats._picture_seeds, formats._sound_seeds, formats._clip_seeds):
        yield from seeds(folder)


@atdata.packable
class Annotations:
    image: Annotated[NDArray, Picture(size=(4, 4), crop="random"), atdata.Member("bin")]
    mask: Annotated[NDArray, Picture("index", (4, 4)), atdata.Member("bin2")]
    boxes: Annotated[NDArray, Boxes("image"), atdata.Member("json")]


def _headers(folder: Path, data: bytes) -> None:
    """A write notes each file's header, and boxes and masks follow what their picture's says."""
    cells_of([data], {*HEADER, "unread"})
    (folder / "data.tar").write_bytes(_tar([("a.bin", data), ("a.bin2", data), ("a.json", b"[[0,0,1,1]]")]))
    repr(atdata.Dataset(folder / "data.tar")[0])
    with mock.patch("PIL.Image.MAX_IMAGE_PIXELS", 1 << 20), suppress(atdata.AtdataError):
        atdata.Dataset[Annotations](folder / "data.tar")[0]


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


_STRETCH: dict[str, Any] = {"seconds": 0.02, "at": "center"}

IN_C = {
    "kernel-jpeg": Target(_jpeg_seeds, _jpeg),
    "kernel-mask": Target(_mask_seeds, _mask),
}
TARGETS = {
    "sound-parts": Target(_sound_seeds, _decoding(Sound(**_STRETCH), Sound(8000, mono=False, **_STRETCH))),
    "clip-parts": Target(_clip_seeds, _decoding(Frames(2, (8, 8), crop="random", **_STRETCH))),
    "media-headers": Target(_header_seeds, _headers),
}
