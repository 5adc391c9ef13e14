"""The marker `Picture`."""

from __future__ import annotations

import io
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata_media._crops import Box, box_of, flips
from atdata_media._headers import picture_header
from atdata_media._jpeg import Jpeg, pillow
from atdata_media._marker import Marker
from atdata_media._pixels import read_picture
from atdata_media._resizing import resize

_CHANNELS: dict[str | None, tuple[int, ...]] = {"L": (), "LA": (2,), "RGB": (3,), "RGBA": (4,)}
_MODES = {channels: mode for mode, channels in _CHANNELS.items()}


@dataclass(frozen=True, repr=False)
class Picture(Marker):
    """Decodes a picture to `(height, width, 3)` `uint8`, turned as its EXIF says.

    `mode` may also be "L", "RGBA", "index" (a palette's numbers) or None (as stored, 16 bits too). `size` is
    `(height, width)`. `crop` is None (stretch), "center", or "random": 8 to 100% of the area, of an aspect
    from 3/4 to 4/3. `flip` mirrors half of the pictures.

    >>> image: Annotated[NDArray, Picture(size=(224, 224), crop="random", flip=True), Member("jpg")]
    """

    mode: Literal["RGB", "L", "RGBA", "index"] | None = "RGB"
    size: tuple[int, int] | None = None
    crop: Literal["center", "random"] | None = None
    flip: bool = False
    upright: bool = True

    media = "picture"

    def header(self, file: memoryview) -> dict[str, Any] | None:
        return picture_header(file)

    def __post_init__(self) -> None:
        if self.mode not in ("RGB", "L", "RGBA", "index", None):
            raise ArgumentError(
                f"Picture: mode must be 'RGB', 'L', 'RGBA', 'index' or None, not {self.mode!r}."
            )
        if self.crop not in ("center", "random", None):
            raise ArgumentError(f"Picture: crop must be 'center', 'random' or None, not {self.crop!r}.")
        if self.crop and self.size is None:
            raise ArgumentError("Picture: a crop needs a size, as in size=(224, 224).")
        self._settle("size", self._size(self.size))
        self._flags("flip", "upright")

    @property
    def random(self) -> bool:
        return self.flip or self.crop == "random"

    @property
    def form(self) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
        if self.size is None or self.mode not in _CHANNELS:
            return None
        return (*self.size, *_CHANNELS[self.mode]), np.dtype(np.uint8)

    def read(self, stored: memoryview | NDArray[Any], draw: int, out: NDArray[Any] | None) -> NDArray[Any]:
        flip = self.flip and flips(draw)
        usual = self.mode in ("RGB", "L") and isinstance(stored, memoryview)
        box, numbers = None, False
        if jpeg := Jpeg.of(stored, self.upright) if usual else None:  # type: ignore[arg-type]
            pixels, box = self._of_jpeg(jpeg, draw)
        else:
            pixels, numbers = self._of_any(stored)
        if self.size is None:
            return np.ascontiguousarray(pixels[:, ::-1] if flip else pixels)
        box = box or box_of(self.crop, pixels.shape[0], pixels.shape[1], self.size, draw)
        out = np.empty((*self.size, *pixels.shape[2:]), pixels.dtype) if out is None else out
        (_nearest if numbers else resize)(pixels, out, box=box, flip=flip)
        return out

    def _of_jpeg(self, jpeg: Jpeg, draw: int) -> tuple[NDArray[Any], Box | None]:
        if self.size is None:
            return jpeg.pixels(self.mode == "L", 1), None
        height, width = jpeg.size
        left, top, right, bottom = box_of(self.crop, height, width, self.size, draw)
        spare = min((bottom - top) / self.size[0], (right - left) / self.size[1])
        shrink = next(factor for factor in (8, 4, 2, 1) if factor <= spare or factor == 1)
        # The last stored row and column may stand for fewer pixels, and turning may bring them to the front.
        x, y = -width % shrink * jpeg.mirrored, -height % shrink * jpeg.upside_down
        box = (left + x) / shrink, (top + y) / shrink, (right + x) / shrink, (bottom + y) / shrink
        reach = max((bottom - top) / self.size[0], shrink)  # Of the filter, past the box.
        return jpeg.pixels(self.mode == "L", shrink, math.ceil(bottom + reach)), box

    def _of_any(self, stored: memoryview | NDArray[Any]) -> tuple[NDArray[Any], bool]:
        """Return the pixels in this mode, and whether they are numbers that must not be blended."""
        if isinstance(stored, memoryview):
            pixels, mode, pages = read_picture(stored, upright=self.upright, colours=self.mode in _CHANNELS)
        elif stored.ndim > 1 and stored.size and stored.shape[2:] in _MODES:
            pixels, mode, pages = stored, str(_MODES[stored.shape[2:]]), 1
        else:
            raise TypeError(f"an array of shape {stored.shape} is no picture, which has its channels last")
        if pages > 1 and (self.mode or self.size or self.flip):
            raise TypeError(f"it has {pages} pages. Picture(mode=None) gives them all")
        if self.mode == "index" and (pixels.ndim != 2 or pixels.dtype.kind == "f"):
            raise TypeError(f"it is {mode}, and has no palette's numbers. Use mode='RGB' or mode=None")
        if self.mode == "index":
            return pixels.astype(np.uint8) if pixels.dtype == bool else pixels, True
        if self.mode is None:
            return pixels, mode in ("P", "PA") or pixels.dtype == bool
        return self._converted(pixels, mode, stored), False

    def _converted(self, pixels: NDArray[Any], mode: str, stored: Any) -> NDArray[Any]:
        if pixels.dtype == bool:
            pixels = np.where(pixels, np.uint8(255), np.uint8(0))
        elif pixels.dtype.kind == "u" and pixels.itemsize == 2:
            pixels = (pixels >> 8).astype(np.uint8)  # Pillow would make all above 255 white.
        elif pixels.dtype != np.uint8:
            raise TypeError(f"its pixels are {pixels.dtype}, which have no set range. Use mode=None")
        elif self.mode == "RGBA" and mode in ("L", "RGB") and bytes(stored[:4]) == b"\x89PNG":
            with pillow().open(io.BytesIO(stored), formats=["PNG"]) as image:
                if (colour := image.info.get("transparency")) is not None:
                    alpha = np.where((np.atleast_3d(pixels) == colour).all(axis=2), 0, 255)
                    pixels, mode = np.dstack([pixels, alpha.astype(np.uint8)]), f"{mode}A"
        mode = mode if mode in ("CMYK", "LAB") else str(_MODES[pixels.shape[2:]])
        if mode == self.mode:
            return pixels
        return np.array(pillow().frombytes(mode, pixels.shape[1::-1], pixels.tobytes()).convert(self.mode))

    def encode(self, value: Any, extensions: tuple[str, ...] = ()) -> Any:
        if isinstance(value, pillow().Image):
            if value.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
                raise TypeError("give the bytes of its file, or its pixels by np.asarray(image)")
            return _png(value, exif=value.getexif())
        if not isinstance(value, np.ndarray) or value.ndim < 2 or not value.size:
            raise TypeError("a picture is the bytes of a file, or an array of (height, width[, channels])")
        if (value.dtype == np.uint8 and value.shape[2:] in _MODES) or (value.dtype, value.ndim) == (
            np.uint16,
            2,
        ):
            return _png(pillow().fromarray(value))
        return value


def _png(image: Any, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3, **options)
    return file.getvalue()


def _nearest(pixels: NDArray[Any], out: NDArray[Any], *, box: Box, flip: bool) -> None:
    def middles(start: float, stop: float, count: int) -> NDArray[np.intp]:
        return (start + (np.arange(count) + 0.5) * (stop - start) / count).astype(np.intp)

    rows, columns = middles(box[1], box[3], out.shape[0]), middles(box[0], box[2], out.shape[1])
    out[...] = pixels.take(rows, 0, mode="clip").take(columns[::-1] if flip else columns, 1, mode="clip")
