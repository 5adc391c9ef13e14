"""Opening a file with PyAV."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from atdata.errors import require
from atdata_media._lengths import container_of
from atdata_media.ranged import RangedReader

MOST_PIXELS = 1 << 26
"""Of one frame. 8K has half as many."""


@cache
def av() -> Any:
    return require("av", extra="video", purpose="Decoding video, m4a and webm")


def as_file(file: memoryview, in_part: bool) -> Any:
    """Return a file object. A large file of which only a part will be read is not copied."""
    if in_part and len(file) > 1 << 20:
        return RangedReader(lambda start, stop: file[start:stop], len(file))
    return io.BytesIO(file)


@contextmanager
def opened(
    file: memoryview, name: str | None = None, in_part: bool = False, probed: bool = True
) -> Iterator[Any]:
    """`name` is FFmpeg's for the format, where the file's first bytes don't settle it.

    Unless it is to be `probed`, an MP4 is taken at its word, and no frame is decoded to check that.
    """
    name = name or container_of(file)
    if name is None:
        raise ValueError(f"it is of no known format, and starts with {bytes(file[:16])!r}")
    # FFmpeg decodes a frame while it opens a file, so it has to know the limit by then. But given options,
    # some releases of PyAV crash on a format whose streams turn up only while it is read.
    limits = {"max_pixels": str(MOST_PIXELS)} if name in ("mov", "matroska", "gif") else {}
    limits |= {"skip_frame": "all", "probesize": "32"} if name == "mov" and not probed else {}
    with av().open(as_file(file, in_part), "r", name, limits, metadata_errors="replace") as container:
        yield container


def header(file: memoryview, name: str | None = None) -> dict[str, Any]:
    with opened(file, name, in_part=True) as container:
        facts = {"seconds": container.duration / av().time_base} if container.duration else {}
        if stream := moving(container):
            return facts | {"width": stream.width, "height": stream.height}
        sound = container.streams.audio[0]
        return facts | {"rate": sound.rate, "channels": sound.channels}


def moving(container: Any) -> Any:
    """Return the first video stream that is no cover picture, or None."""
    cover = av().stream.Disposition.attached_pic
    return next((stream for stream in container.streams.video if not stream.disposition & cover), None)
