"""What a picture's header says. Every write asks this of each file, so the usual ones need no Pillow."""

from __future__ import annotations

import re
import struct
from typing import Any

from numpy.typing import NDArray

from atdata_media._crops import Extent
from atdata_media._pixels import open_picture, orientation_of

_SEGMENT, _FRAME = struct.Struct(">HH"), struct.Struct(">HHB")
_PNG_MODES = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}
_PNG_NOTES = re.compile(rb"X(?:If|t(?:exif|Raw profile|XML:))")
"""The ends of the names of chunks that may hold an orientation, wherever in the file they lie."""
_CHANNELS = {"1": 1, "L": 1, "P": 1, "I": 1, "F": 1, "LA": 2, "PA": 2, "RGBA": 4, "CMYK": 4}


def picture_header(file: memoryview) -> dict[str, Any]:
    """The size is that of the upright picture, and the channels are those of its mode."""
    if frame := _plain_frame(file):
        height, width, channels = frame
        mode = {1: "L", 4: "CMYK"}.get(channels, "RGB")
    elif bytes(file[12:16]) == b"IHDR" and file[24] == 8 and b"eXIf" not in bytes(file[:4096]):
        (width, height), mode = struct.unpack_from(">II", file, 16), _PNG_MODES[file[25]]
    else:
        with open_picture(file) as image:
            (width, height), mode = image.size, image.mode
            # Pillow has turned a TIFF's size, and would decode a PNG to look for notes at its end.
            if image.format != "TIFF" and "exif" in image.info and orientation_of(image) > 4:
                width, height = height, width
    return {
        "width": width,
        "height": height,
        "channels": _CHANNELS.get(mode.partition(";")[0], 3),
        "mode": mode,
    }


def extent_of(stored: memoryview | NDArray[Any], upright: bool = True) -> Extent:
    """Return the size and the orientation of a `stored` file or array. Without `upright`, that is 1."""
    if not isinstance(stored, memoryview):
        return Extent(*stored.shape[:2])
    if len(stored) > 24 and (frame := _plain_frame(stored)):
        return Extent(*frame[:2])
    if bytes(stored[12:16]) == b"IHDR" and not _PNG_NOTES.search(stored):
        width, height = struct.unpack_from(">II", stored, 16)
        return Extent(height, width)
    with open_picture(stored) as image:
        width, height = (image.tag_v2[256], image.tag_v2[257]) if image.format == "TIFF" else image.size
        return Extent(height, width, orientation_of(image) if upright else 1)


def _plain_frame(file: memoryview) -> tuple[Any, ...] | None:
    """Return a JPEG's height, width and channels, unless it has notes that may turn it."""
    at = 2 if file[0] == 0xFF and file[1] == 0xD8 else len(file)
    while at + 10 <= len(file):
        marker, length = _SEGMENT.unpack_from(file, at)
        if marker in (0xFFC0, 0xFFC1, 0xFFC2):
            return _FRAME.unpack_from(file, at + 5)
        if marker < 0xFFC0 or marker == 0xFFE1:
            break
        at += 2 + length
    return None
