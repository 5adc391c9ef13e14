"""JPEGs by libjpeg-turbo, at a half, a quarter or an eighth of their size where that is enough."""

from __future__ import annotations

import importlib
import io
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.errors import require

_FRAMES, _APP1, _SCAN = (0xC0, 0xC1, 0xC2), 0xE1, 0xDA
# libjpeg goes on after these, and makes up the pixels that it lacks. Its other warnings are about the notes.
_LOST_PIXELS = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST", re.IGNORECASE)


@cache
def pillow() -> Any:
    return require("PIL.Image", extra="images", purpose="Picture")


@cache
def _simplejpeg() -> Any:
    try:
        return importlib.import_module("simplejpeg")
    except ImportError:
        return None


@dataclass(frozen=True)
class Jpeg:
    """A grey or colour JPEG of 8 bits. The height and the width are as stored."""

    file: memoryview
    height: int
    width: int
    grey: bool
    orientation: int

    @staticmethod
    def of(file: memoryview, upright: bool) -> Jpeg | None:
        """Return None for any other file, which Pillow then reads or refuses."""
        at, frame, notes = 2, None, False
        while file[:2] == b"\xff\xd8" and at + 10 <= len(file) and file[at] == 0xFF and file[at + 1] != _SCAN:
            frame = file[at + 4 : at + 10] if file[at + 1] in _FRAMES and not frame else frame
            notes |= file[at + 1] == _APP1
            at += 2 + (file[at + 2] << 8 | file[at + 3])
        if not frame or file[at : at + 2] != b"\xff\xda" or frame[0] != 8 or frame[5] not in (1, 3):
            return None
        height, width = frame[1] << 8 | frame[2], frame[3] << 8 | frame[4]
        if not 0 < height * width <= 2 * (pillow().MAX_IMAGE_PIXELS or height * width):
            return None
        return Jpeg(file, height, width, frame[5] == 1, _orientation(file) if notes and upright else 1)

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width when it is upright."""
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)

    def pixels(self, grey: bool, shrink: int) -> NDArray[np.uint8]:
        """Return upright pixels, each of which stands for `shrink` by `shrink` stored ones."""
        height, width = -(-self.height // shrink), -(-self.width // shrink)
        pixels = self._by_simplejpeg(grey, height, width) if self.grey or not grey else None
        if pixels is None:
            with pillow().open(io.BytesIO(self.file), formats=["JPEG"]) as image:
                image.draft(None, (self.width // shrink, self.height // shrink))
                pixels = np.array(image.convert("L" if grey else "RGB"))
        pixels = pixels.swapaxes(0, 1) if self.orientation > 4 else pixels
        return pixels[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]

    @property
    def upside_down(self) -> bool:
        return self.orientation in (3, 4, 7, 8)

    @property
    def mirrored(self) -> bool:
        return self.orientation in (2, 3, 6, 7)

    def _by_simplejpeg(self, grey: bool, height: int, width: int) -> NDArray[np.uint8] | None:
        if _simplejpeg() is None:
            return None
        try:
            pixels = _simplejpeg().decode_jpeg(
                self.file, "GRAY" if grey else "RGB", min_height=height, min_width=width
            )
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                raise
            return None
        if pixels.shape[:2] != (height, width):
            return None
        return pixels[..., 0] if grey else pixels


def _orientation(file: memoryview) -> int:
    with pillow().open(io.BytesIO(file), formats=["JPEG"]) as image:
        try:
            found = image.getexif().get(0x0112)
        except (SyntaxError, TypeError, ValueError):  # Notes that can't be read say nothing about the pixels.
            return 1
    return int(found) if found in range(1, 9) else 1
