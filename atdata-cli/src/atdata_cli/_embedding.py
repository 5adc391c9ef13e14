"""Pictures, sound and video inside a page, as `data:` addresses."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

import atdata_media
from atdata.kit.samples import Kind, Media, format_of, is_pillow_image, required

_THUMBNAIL = 96
_MOST_PIXELS = 50_000_000
_MOST_FRAMES = 32
_LONGEST_SOUND = 250_000
"""Values of a decoded sound that are played."""
_LARGEST_FILE, _LARGEST_PAGE = 4_000_000, 12_000_000
"""Bytes of sound and video. A notebook saves all that it shows."""


class Embedder:
    """Makes the tags of one page."""

    def __init__(self) -> None:
        self._room = _LARGEST_PAGE

    def tag(self, value: Any, file: bytes | None, kind: Kind | None) -> str | None:
        """Show a value, or the file that it came from. Raises whatever Pillow or a marker raises."""
        if player := self._player(file or value):
            return player
        if not isinstance(value, np.ndarray):
            return _thumbnail(value)
        marked = kind and required(kind)
        sound = isinstance(marked, Media) and value.dtype.kind == "f" and value.ndim <= 2 and value.size
        if marked and sound:
            start = value[: _LONGEST_SOUND * len(value) // value.size]
            if player := self._player(marked.encode(start)):
                return player
        return _animation(value) if value.ndim == 4 else _thumbnail(value)

    def _player(self, file: Any) -> str | None:
        known = format_of(file)
        if known is None or known.kind == "picture" or len(file) > min(_LARGEST_FILE, self._room):
            return None
        self._room -= len(file)
        name = "audio" if known.kind == "sound" else "video"
        return f'<{name} controls preload="metadata" src="{_address(known.mime, file)}"></{name}>'


def _address(mime: str, data: bytes) -> str:
    return f"data:{mime};base64,{base64.b64encode(data).decode()}"


def _thumbnail(value: Any) -> str | None:
    image = _small(value)
    return image and _tag(image, "png")


def _animation(clip: NDArray[Any]) -> str | None:
    first, *rest = map(_small, clip[:: -(-len(clip) // _MOST_FRAMES)])
    return first and _tag(first, "gif", save_all=True, append_images=rest, duration=250, loop=0)


def _tag(image: Any, form: str, **options: Any) -> str:
    image.save(out := io.BytesIO(), form, **options)
    zoom, source = max(64 // max(image.size), 1), _address(f"image/{form}", out.getvalue())
    return f'<img src="{source}" width="{image.width * zoom}" height="{image.height * zoom}" alt="">'


def _small(value: Any) -> Any:
    if isinstance(value, bytes):
        value = atdata_media.open_picture(value)
        if value.width * value.height > _MOST_PIXELS:
            return None
        from PIL import ImageOps

        value.draft("RGB", (_THUMBNAIL, _THUMBNAIL))
        value = ImageOps.exif_transpose(value) or value
    if is_pillow_image(value) and value.mode[0] in "IF":  # Pillow would clip these to 0 to 255.
        value = _levelled(np.asarray(value))
    elif isinstance(value, np.ndarray):
        value = _pixels(value)
    if isinstance(value, np.ndarray):
        value = atdata_media.pillow().fromarray(value)
    if not is_pillow_image(value):
        return None
    image = value.convert("RGBA")
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return image


def _pixels(array: NDArray[Any]) -> NDArray[np.uint8] | None:
    """Return an array that is shaped like a picture, with channels first or last, as 8-bit pixels."""
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    return _levelled(array) if shaped and array.dtype.kind in "biuf" and min(array.shape[:2]) >= 8 else None


def _levelled(array: NDArray[Any]) -> NDArray[np.uint8]:
    stride = max(max(array.shape[:2]) // (4 * _THUMBNAIL), 1)
    array = array[::stride, ::stride]
    if array.dtype == np.uint8:
        return array
    levels = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
    lowest, highest = min(levels.min(), 0), max(levels.max(), 1)
    return ((levels - lowest) / (highest - lowest) * 255).astype(np.uint8)
