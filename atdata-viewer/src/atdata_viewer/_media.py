"""A value as a file that a browser shows. Its type comes from its first bytes, and is never one that runs."""

from __future__ import annotations

import colorsys
import io
import re
import wave
from typing import Any, Literal, NamedTuple

import numpy as np
from starlette.responses import Response

import atdata_media
from atdata.errors import ArgumentError
from atdata.kit.samples import format_of, is_pillow_image, npy
from atdata_cli.thumbnails import thumbnail
from atdata_viewer._values import file_in, is_wave

Form = Literal["small", "large", "mask", "play", "file"]
_SMALL, _LARGE = 240, 2048
_NATIVE = ("image/jpeg", "image/gif", "image/webp", "image/bmp", "image/avif")
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")
_MOST_SENT = 4 << 20
"""A player asks for all the rest of a file, and would keep one of the browser's six connections."""


class File(NamedTuple):
    data: bytes
    mime: str


def file_for(value: Any, form: Form) -> File:
    value = file_in(value)
    known = format_of(value)
    if form == "file":
        if is_wave(value) or is_pillow_image(value):
            return file_for(value, "play" if is_wave(value) else "large")
        if isinstance(value, np.ndarray):
            return File(npy.dump(value), "application/octet-stream")
        if isinstance(value, bytes):
            return File(value, known.mime if known else "application/octet-stream")
    elif form == "play":
        if is_wave(value):
            return _wave(np.asarray(value["array"]), value["sampling_rate"])
        if known and known.mime == "audio/aiff":  # Few browsers play it.
            marker = atdata_media.Sound(mono=False)
            return _wave(marker.decode(value), (marker.header(memoryview(value)) or {})["rate"])
        if known and known.kind != "picture":
            return File(value, known.mime)
    elif known and known.mime == "image/avif" and form != "mask":  # Browsers read it, and we don't.
        return File(value, known.mime)
    else:
        return _picture(value, form)
    raise ArgumentError("This value is no file.")


def _picture(value: Any, form: Form) -> File:
    known = format_of(value)
    if form == "mask":
        return _encoded(_coloured(value), "PNG")
    if known and known.kind == "video":
        value = atdata_media.Frames(1).decode(value)
    if isinstance(value, np.ndarray) and value.ndim == 4:
        value = value[len(value) // 2]
    # A browser would draw a file that is cut short without a word, so even one that it reads is decoded.
    native = form == "large" and known and known.mime in _NATIVE
    if (image := thumbnail(value, _SMALL if native or form == "small" else _LARGE)) is None:
        raise ArgumentError("This value is no picture.")
    if known and native:
        return File(value, known.mime)
    exact = form == "large" or image.mode == "RGBA" or max(image.size) <= 96
    return _encoded(image, "PNG" if exact else "JPEG")


def _encoded(image: Any, form: str) -> File:
    image.save(out := io.BytesIO(), form, quality=88, compress_level=1)
    return File(out.getvalue(), f"image/{form.lower()}")


def _coloured(value: Any) -> Any:
    """Give each number of a mask a colour, and leave 0 clear. The page's `hueOf` gives the same hues."""
    pillow = atdata_media.pillow()
    if isinstance(value, bytes):
        value = atdata_media.read_picture(value, colours=False)[0]
    numbers = np.squeeze(np.asarray(value))
    if not (is_pillow_image(value) or isinstance(value, np.ndarray)) or numbers.ndim not in (2, 3):
        raise ArgumentError("This value is no mask.")
    if numbers.ndim == 3 and numbers.shape[2] > 4:  # One mask for each object.
        numbers = np.where(numbers.any(0), (numbers != 0).argmax(0) + 1, 0)
    stride = -(-max(numbers.shape[:2]) // (_LARGE // 2))
    numbers = numbers[::stride, ::stride]
    if numbers.ndim == 3 and numbers.shape[2] > 2:  # It has colours of its own.
        colours = numbers[..., :3].astype(np.uint8)
        return pillow.fromarray(np.dstack([colours, colours.any(2) * np.uint8(255)]))
    numbers = np.rint(np.nan_to_num(numbers[..., 0] if numbers.ndim == 3 else numbers)).astype(np.int64)
    image = pillow.fromarray(np.where(numbers > 0, (numbers - 1) % 255 + 1, 0).astype(np.uint8))
    colours = np.array([colorsys.hls_to_rgb((210 + 137.5 * n) % 360 / 360, 0.55, 0.85) for n in range(256)])
    image.putpalette((colours * 255).astype(np.uint8).tobytes())
    image.info["transparency"] = 0
    return image


def _wave(samples: Any, rate: int) -> File:
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T
    if samples.dtype != np.int16:
        samples = (np.clip(np.nan_to_num(samples), -1, 1) * 32767).astype("<i2")
    with wave.open(out := io.BytesIO(), "wb") as writer:
        writer.setparams((samples.shape[1] if samples.ndim == 2 else 1, 2, rate, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return File(out.getvalue(), "audio/wav")


def response(file: File, wanted: str | None, *, download: bool) -> Response:
    """Answer with the range that is `wanted`, without which a player can't seek."""
    headers = {"accept-ranges": "bytes", "cache-control": "private, max-age=600"}
    if download:
        known = format_of(file.data)
        ending = known.extensions[0] if known else "npy" if file.data.startswith(b"\x93NUMPY") else "bin"
        headers["content-disposition"] = f'attachment; filename="sample.{ending}"'
    size, found = len(file.data), _RANGE.fullmatch(wanted or "")
    if not found or not any(found.groups()):
        return Response(file.data, 200, headers, file.mime)
    first, last = found.groups()
    start = int(first) if first else max(size - int(last), 0)
    stop = min(int(last) + 1 if first and last else start + _MOST_SENT if first else size, size)
    if start >= stop:
        return Response(None, 416, {"content-range": f"bytes */{size}"})
    headers["content-range"] = f"bytes {start}-{stop - 1}/{size}"
    return Response(file.data[start:stop], 206, headers, file.mime)
