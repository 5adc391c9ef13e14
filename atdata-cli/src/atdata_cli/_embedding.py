"""Pictures, sound and video inside a page, as `data:` addresses."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.kit.samples import Kind, Media, format_of, required
from atdata_cli.thumbnails import thumbnail

_THUMBNAIL = 96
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
    return thumbnail(value, _THUMBNAIL)
