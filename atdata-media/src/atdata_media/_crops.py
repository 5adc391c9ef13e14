"""Which part of a picture is taken, and where it lands. What a draw yields is frozen, as orders are."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.media import StoredMedia
from atdata_media._marker import Marker

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""

AREA = (0.08, 1.0)
_WIDEST = 4 / 3


class Extent(NamedTuple):
    """A picture's `height` and `width` as it is stored, and the EXIF `orientation` that turns it upright."""

    height: int
    width: int
    orientation: int = 1

    @property
    def upright(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)

    @property
    def mirrored(self) -> bool:
        return self.orientation in (2, 3, 6, 7)

    @property
    def upside_down(self) -> bool:
        return self.orientation in (3, 4, 7, 8)

    def turned(self, box: Box) -> Box:
        """Return where a box of stored pixels lies in the upright picture."""
        return self._reflected((box[1], box[0], box[3], box[2]) if self.orientation > 4 else box)

    def turned_back(self, box: Box) -> Box:
        box = self._reflected(box)
        return (box[1], box[0], box[3], box[2]) if self.orientation > 4 else box

    def points_back(self, points: NDArray[Any]) -> NDArray[Any]:
        """Return where some `points` of the upright picture, each x and y, lie in its stored pixels."""
        points = np.where([self.mirrored, self.upside_down], np.subtract(self.upright[::-1], points), points)
        return points[..., ::-1] if self.orientation > 4 else points

    def _reflected(self, box: Box) -> Box:
        (left, top, right, bottom), (height, width) = box, self.upright
        left, right = (width - right, width - left) if self.mirrored else (left, right)
        top, bottom = (height - bottom, height - top) if self.upside_down else (top, bottom)
        return left, top, right, bottom


def misfit(size: tuple[float, float], other: tuple[float, float]) -> float:
    """Return by about how many pixels of the smaller one a `size` and an `other` differ in their aspect."""
    return abs(size[0] * other[1] - size[1] * other[0]) / max(sum(size), sum(other))


@dataclass(frozen=True)
class Geometry:
    """The way from a stored picture to a decoded one: it is turned, cropped, resized, flipped and padded."""

    extent: Extent
    box: Box
    """The part that is taken, in upright pixels."""
    size: tuple[int, int]
    """The height and the width of the result."""
    flip: bool
    inner: tuple[int, int, int, int]
    """Where that part lies in the result. The rest is padding."""

    @property
    def moves(self) -> bool:
        whole = (0, 0, self.extent.width, self.extent.height)
        still = self.box == self.inner == whole and self.size == self.extent[:2]
        return self.flip or self.extent.orientation != 1 or not still

    def of(self, extent: Extent, size: tuple[int, int]) -> Geometry:
        """Return the same for a picture of the same scene, stored and wanted at other resolutions."""
        (height, width), (own_height, own_width) = extent.upright, self.extent.upright
        box = _scaled(self.box, width, own_width, height, own_height)
        left, top, right, bottom = map(
            round, _scaled(self.inner, size[1], self.size[1], size[0], self.size[0])
        )
        left, top = min(left, size[1] - 1), min(top, size[0] - 1)
        inner = left, top, max(right, left + 1), max(bottom, top + 1)
        return replace(self, extent=extent, box=box, size=size, inner=inner)

    def window(self, out: NDArray[Any]) -> NDArray[Any]:
        """Fill a result's padding with zeros, and return the rest of it."""
        left, top, right, bottom = self.inner
        if (bottom - top, right - left) == self.size:
            return out
        out[...] = 0
        return out[top:bottom, left:right]

    def moved(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """Return where some stored `(x, y)` lie in the result. A pixel's corners are whole numbers."""
        extent, (left, top, right, bottom), inner = self.extent, self.box, self.inner
        height, width = extent.upright
        across, down = (inner[2] - inner[0]) / (right - left), (inner[3] - inner[1]) / (bottom - top)
        across, x = (-across, inner[2] + left * across) if self.flip else (across, inner[0] - left * across)
        across, x = (-across, x + width * across) if extent.mirrored else (across, x)
        down, y = down, inner[1] - top * down
        down, y = (-down, y + height * down) if extent.upside_down else (down, y)
        return (points[:, ::-1] if extent.orientation > 4 else points) * (across, down) + (x, y)


def _scaled(box: Box, width: int, old_width: int, height: int, old_height: int) -> Box:
    left, top, right, bottom = box
    return (
        left * width / old_width,
        top * height / old_height,
        right * width / old_width,
        bottom * height / old_height,
    )


class Cropping(Marker):
    """A marker of pictures or frames, with the options that choose a part of them."""

    size: tuple[int, int] | None
    crop: str | None
    flip: bool
    area: tuple[float, float]
    zoom: float

    def geometry_of(self, media: StoredMedia) -> Geometry:
        """Return how the field `media` will be decoded, for the fields that follow it."""
        raise NotImplementedError

    def _true_extent(self, media: StoredMedia) -> Extent:
        """Return the field's size and the turn that its file states, whether or not this marker makes it."""
        return self.geometry_of(media).extent

    def moves(self, media: StoredMedia) -> bool:
        return self.geometry_of(media).moves

    def _check_crop(self) -> None:
        name = type(self).__name__
        if self.crop not in ("center", "random", "fit", None):
            raise ArgumentError(f"{name}: crop must be 'center', 'random', 'fit' or None, not {self.crop!r}.")
        if self.crop and self.size is None:
            raise ArgumentError(f"{name}: a crop needs a size, as in size=(224, 224).")
        self._settle("size", self._size(self.size))
        self._flags("flip")
        if not isinstance(self.area, tuple | list) or len(self.area) != 2:
            raise ArgumentError(
                f"{name}: area is the least and the most, as in (0.4, 1.0), not {self.area!r}."
            )
        least = self._number("the least area", self.area[0], 1e-6, 1)
        self._settle("area", (least, self._number("the most area", self.area[1], least, 1)))
        self._settle("zoom", self._number("zoom", self.zoom, 1, 1000))
        for option, usual, crop in (("area", AREA, "random"), ("zoom", 1, "center")):
            if getattr(self, option) != usual and self.crop != crop:
                raise ArgumentError(f"{name}: {option} applies to crop={crop!r} alone.")

    def _geometry(self, extent: Extent, draw: int) -> Geometry:
        (height, width), flip = extent.upright, self.flip and bool(draw >> 32 & 1)
        size = self.size or (height, width)
        box: Box = (0, 0, width, height)
        inner = (0, 0, size[1], size[0])
        if self.crop == "center":
            box = _middle(height, width, size[1] / size[0], self.zoom)
        elif self.crop == "random":
            box = _drawn(height, width, self.area, draw)
        elif self.crop == "fit":
            scale = min(size[0] / height, size[1] / width)
            down, across = max(round(height * scale), 1), max(round(width * scale), 1)
            left, top = (size[1] - across) // 2, (size[0] - down) // 2
            inner = (left, top, left + across, top + down)
        return Geometry(extent, box, size, flip, inner)


@lru_cache(maxsize=64)  # The fields that follow a picture ask again.
def _drawn(height: int, width: int, shares: tuple[float, float], draw: int) -> Box:
    uniform, (least, most) = Random(draw).random, shares
    for _ in range(10):
        area = height * width * (least + (most - least) * uniform())
        aspect = _WIDEST ** (2 * uniform() - 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(uniform() * (width - across + 1)), int(uniform() * (height - down + 1))
            return left, top, left + across, top + down
    return _middle(height, width, min(max(width / height, 1 / _WIDEST), _WIDEST), 1)


def _middle(height: int, width: int, aspect: float, zoom: float) -> Box:
    across, down = min(width, height * aspect) / zoom, min(height, width / aspect) / zoom
    return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2
