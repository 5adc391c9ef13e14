"""JPEGs by the kernel or by libjpeg-turbo: just a crop, and at a lower resolution where that is enough."""

from __future__ import annotations

import importlib
import io
import math
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.kit.shards import kernel
from atdata_media._crops import Box, Extent
from atdata_media._pixels import orientation_of, pillow, turned

_FRAMES, _PROGRESSIVE, _RESTARTS, _APP1, _SCAN = (0xC0, 0xC1, 0xC2), 0xC2, 0xDD, 0xE1, 0xDA
# libjpeg goes on after these, and makes up the pixels that it lacks. Its other warnings are about the notes.
_LOST_PIXELS = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_ONLY_UNREAD = "extraneous bytes before marker 0xd9"
"""The warning about bytes between the last row and the end. All rows are written by then."""
_MOST_PIXELS_A_BYTE = 1024
"""A block of 64 samples takes at least a bit, and no picture has under half as many samples as pixels."""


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
    height_at: int | None
    """Where the file states its height, if its rows come one after another in a single run."""

    @staticmethod
    def of(file: memoryview, upright: bool) -> Jpeg | None:
        """Return None for any other file, which Pillow then reads or refuses."""
        at, places = 2, dict[int, int]()
        while (
            bytes(file[:2]) == b"\xff\xd8"
            and at + 10 <= len(file)
            and file[at] == 0xFF
            and _SCAN not in places
        ):
            places.setdefault(file[at + 1], at + 4)
            at += 2 + (file[at + 2] << 8 | file[at + 3])
        starts = [places[marker] for marker in _FRAMES if marker in places]
        frame = file[starts[0] : starts[0] + 6] if len(starts) == 1 and _SCAN in places else None
        if not frame or frame[0] != 8 or frame[5] not in (1, 3):
            return None
        height, width = frame[1] << 8 | frame[2], frame[3] << 8 | frame[4]
        if not 0 < height * width <= 2 * (pillow().MAX_IMAGE_PIXELS or height * width):
            return None
        if height * width > _MOST_PIXELS_A_BYTE * len(file):  # libjpeg would first make up all that it lacks.
            raise ValueError(f"it is cut short: {len(file):,} bytes can't hold {width} x {height} pixels")
        orientation = _orientation(file) if _APP1 in places and upright else 1
        one_run = file[places[_SCAN]] == frame[5] and not {_PROGRESSIVE, _RESTARTS} & places.keys()
        return Jpeg(file, height, width, frame[5] == 1, orientation, starts[0] + 1 if one_run else None)

    @property
    def extent(self) -> Extent:
        return Extent(self.height, self.width, self.orientation)

    def whole(self, grey: bool) -> NDArray[np.uint8]:
        """Return all its pixels, upright."""
        return turned(self._pixels(grey, 1, (0, 0, self.width, self.height)), self.orientation)

    def part(self, grey: bool, box: Box, size: tuple[int, ...]) -> tuple[NDArray[np.uint8], Box]:
        """Return upright pixels that suffice to resize a box to `size`, and where the box lies in them."""
        scales = (box[2] - box[0]) / size[1], (box[3] - box[1]) / size[0]
        shrink = next(factor for factor in (8, 4, 2, 1) if factor <= min(scales) or factor == 1)
        across, down = (max(scale, shrink) + shrink for scale in scales)  # The filter reaches past the box.
        extent = self.extent
        left, top, right, bottom = extent.turned_back(
            (box[0] - across, box[1] - down, box[2] + across, box[3] + down)
        )
        region = (
            int(max(left, 0) / shrink),
            int(max(top, 0) / shrink),
            math.ceil(min(right, self.width) / shrink),
            math.ceil(min(bottom, self.height) / shrink),
        )
        # The last stored row and column may stand for fewer pixels, and turning may bring them to the front.
        x, y, _, _ = extent.turned(
            (region[0] * shrink, region[1] * shrink, region[2] * shrink, region[3] * shrink)
        )
        box = (box[0] - x) / shrink, (box[1] - y) / shrink, (box[2] - x) / shrink, (box[3] - y) / shrink
        return turned(self._pixels(grey, shrink, region), self.orientation), box

    def _pixels(self, grey: bool, shrink: int, region: tuple[int, int, int, int]) -> NDArray[np.uint8]:
        """Return a region of the stored picture, once each pixel stands for `shrink` by `shrink`."""
        left, top, right, bottom = region
        if kernel.native:
            out = np.empty((bottom - top, right - left, 1 if grey else 3), np.uint8)
            if kernel.native.jpeg(self.file, shrink, left, top, out):
                return out[..., 0] if grey else out
        # A few more, since colour is interpolated between rows.
        rows = min(max(bottom + 4, 16) * shrink, self.height) if self.height_at else self.height
        pixels = self._by_simplejpeg(grey, shrink, rows) if self.grey or not grey else None
        if pixels is None:
            with pillow().open(io.BytesIO(self.file), formats=["JPEG"]) as image:
                image.draft(None, (self.width // shrink, self.height // shrink))
                pixels = np.array(image.convert("L" if grey else "RGB"))
        return pixels[top:bottom, left:right]

    def _by_simplejpeg(self, grey: bool, shrink: int, rows: int) -> NDArray[np.uint8] | None:
        # simplejpeg finds the scale from the size, and a side of a few pixels is the same at several.
        if _simplejpeg() is None or (shrink > 1 and min(rows, self.width) < 16):
            return None
        file: Any = self.file
        if self.height_at and rows < self.height:
            # Told a lesser height, libjpeg stops there, and only looks through the rest for the file's end.
            file = b"".join([file[: self.height_at], rows.to_bytes(2), file[self.height_at + 2 :]])
        height, width = -(-rows // shrink), -(-self.width // shrink)
        pixels = np.empty((height, width) if grey else (height, width, 3), np.uint8)
        least = {"min_height": height, "min_width": width} if shrink > 1 else {}
        try:
            _simplejpeg().decode_jpeg(file, "GRAY" if grey else "RGB", buffer=pixels, **least)
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                raise
            if not (self.height_at and str(error).endswith(_ONLY_UNREAD)):
                return None
        return pixels


def _orientation(file: memoryview) -> int:
    with pillow().open(io.BytesIO(file), formats=["JPEG"]) as image:
        return orientation_of(image)
