"""Opening a file with PyAV."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from atdata.errors import require
from atdata_media._lengths import container_of

MOST_PIXELS = 1 << 26
"""Of one frame. 8K has half as many."""


@cache
def av() -> Any:
    return require("av", extra="video", purpose="Decoding video, m4a and webm")


@contextmanager
def opened(file: memoryview) -> Iterator[Any]:
    name = container_of(file)
    if name is None:
        raise ValueError(f"it is of no known format, and starts with {bytes(file[:16])!r}")
    # FFmpeg decodes a frame while it opens a file, so it has to know the limit by then. But given options,
    # some releases of PyAV crash on a format whose streams turn up only while it is read.
    limits = {"max_pixels": str(MOST_PIXELS)} if name in ("mov", "matroska", "gif") else {}
    with av().open(io.BytesIO(file), "r", name, limits, metadata_errors="replace") as container:
        yield container


def header(file: memoryview) -> dict[str, Any]:
    with opened(file) as container:
        facts = {"seconds": container.duration / av().time_base} if container.duration else {}
        if stream := moving(container):
            return facts | {"width": stream.width, "height": stream.height}
        sound = container.streams.audio[0]
        return facts | {"rate": sound.rate, "channels": sound.channels}


def moving(container: Any) -> Any:
    """Return the first video stream that is no cover picture, or None."""
    cover = av().stream.Disposition.attached_pic
    return next((stream for stream in container.streams.video if not stream.disposition & cover), None)
