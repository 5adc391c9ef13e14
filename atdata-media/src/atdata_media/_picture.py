"""The marker `Picture`."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.media import MediaType, StoredMedia
from atdata_media._crops import AREA, Cropping, Extent, Geometry, misfit
from atdata_media._headers import extent_of, picture_header
from atdata_media._jpeg import Jpeg
from atdata_media._masks import mask_numbers
from atdata_media._moved import extent_beside
from atdata_media._pixels import pillow, read_picture, turned, turned_back
from atdata_media._resizing import resize, resize_nearest

_CHANNELS: dict[str | None, tuple[int, ...]] = {"L": (), "LA": (2,), "RGB": (3,), "RGBA": (4,)}
_MODES = {channels: mode for mode, channels in _CHANNELS.items()}


@dataclass(frozen=True, repr=False)
class Picture(Cropping):
    """Decodes a picture to `(height, width, 3)` `uint8`. With `upright`, it is turned as its EXIF says.

    `mode` may also be "L", "RGBA", "index" (a mask's numbers) or None (as stored, 16 bits too). `size` is
    `(height, width)`. `crop` is None (stretch); "fit" (pad); "center", enlarged by `zoom`; or "random": a
    share of the picture within `area`, of an aspect from 3/4 to 4/3. `flip` mirrors half of the pictures.
    A mask follows its sample's first picture.

    >>> image: Annotated[NDArray, Picture(size=(224, 224), crop="random", flip=True), Member("jpg")]
    """

    mode: Literal["RGB", "L", "RGBA", "index"] | None = "RGB"
    size: tuple[int, int] | None = None
    crop: Literal["center", "random", "fit"] | None = None
    flip: bool = False
    upright: bool = True
    _: KW_ONLY
    area: tuple[float, float] = AREA
    zoom: float = 1.0

    media = "picture"

    def header(self, file: memoryview) -> dict[str, Any] | None:
        return picture_header(file)

    def __post_init__(self) -> None:
        if self.mode not in ("RGB", "L", "RGBA", "index", None):
            raise ArgumentError(
                f"Picture: mode must be 'RGB', 'L', 'RGBA', 'index' or None, not {self.mode!r}."
            )
        self._check_crop()
        self._flags("upright")

    @property
    def random(self) -> bool:
        return self.flip or self.crop == "random"

    @property
    def form(self) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
        if self.size is None or self.mode not in _CHANNELS:
            return None
        return (*self.size, *_CHANNELS[self.mode]), np.dtype(np.uint8)

    def needs(self, name: str, fields: Mapping[str, MediaType | None]) -> tuple[str, ...]:
        if self.is_detached:
            return ()
        pictures = {own: m for own, m in fields.items() if isinstance(m, Picture) and not m.is_detached}
        first = min(pictures, key=lambda own: pictures[own].mode == "index")
        leader = pictures[first]
        follows = self._annotates(leader) or (self.crop == "random" and self._crops_like(leader))
        return (first,) if first != name and follows else ()

    def detached(self, needed: Sequence[MediaType]) -> MediaType | None:
        leader = next(iter(needed), None)
        if not isinstance(leader, Picture) or not self._annotates(leader):
            return self
        cropped = bool(leader.crop or leader.flip)
        if not (cropped or leader.upright):
            return self
        # Beside its picture, options that differ from that one's had no effect.
        own = self if self._crops_like(leader) else Picture(self.mode, self.size, upright=self.upright)
        return MovedMask(**asdict(own), cropped=cropped)

    def _true_extent(self, media: StoredMedia) -> Extent:
        return super()._true_extent(media) if media.others else extent_of(media.stored)

    def _annotates(self, leader: Picture) -> bool:
        """Whether it is a mask, or a grey or deep picture that is cropped like one in colour."""
        plain = self.mode in ("L", None) and leader.mode in ("RGB", "RGBA")
        return self.mode == "index" or (plain and self._crops_like(leader))

    def _crops_like(self, other: Picture) -> bool:
        if (self.crop, self.flip, self.area, self.zoom) != (other.crop, other.flip, other.area, other.zoom):
            return False
        return self.crop in (None, "random") or misfit(self.size or (1, 1), other.size or (1, 1)) == 0

    def geometry_of(self, media: StoredMedia) -> Geometry:
        first = next(iter(media.others), None)
        if not isinstance(first, StoredMedia) or not isinstance(leader := first.marker, Picture):
            return self._geometry(extent_of(media.stored, self.upright), media.draw)
        lead = leader.geometry_of(replace(first, draw=media.draw) if media.view else first)
        own, annotates = extent_of(media.stored, self.upright), self._annotates(leader)
        # A mask that says nothing of its own turn may have been drawn on the stored pixels, or the upright.
        ways = [own._replace(orientation=lead.extent.orientation)] * (annotates and own.orientation == 1)
        extent = min(*ways, own, key=lambda way: misfit(way.upright, lead.extent.upright)) if ways else own
        # A picture that was stored as decoded may have been stretched to another aspect than its mask.
        decoded = annotates and lead.extent.upright == leader.size and self.size in (None, own.upright)
        if misfit(extent.upright, lead.extent.upright) <= 1 or (decoded and (self.size or not leader.crop)):
            return lead.of(extent, self.size or (lead.size if leader.crop else extent.upright))
        if self.mode == "index" or (annotates and self.crop):
            raise TypeError(
                f"it is {own.width} x {own.height}, which fits its picture of {lead.extent.width} x "
                f"{lead.extent.height} in neither orientation. Store it at the picture's aspect"
            )
        return self._geometry(own, media.draw)

    def read(self, stored: memoryview | NDArray[Any], draw: int, out: NDArray[Any] | None) -> NDArray[Any]:
        if jpeg := self._jpeg(stored, self.upright):
            return self._of_jpeg(jpeg, self._geometry(jpeg.extent, draw), out)
        pixels, numbers = self._of_any(stored, self.upright)
        return _placed(pixels, numbers, self._geometry(Extent(*pixels.shape[:2]), draw), out)

    def read_linked(self, media: StoredMedia, out: NDArray[Any] | None) -> NDArray[Any]:
        if jpeg := self._jpeg(media.stored, False):
            geometry = self.geometry_of(media)
            return self._of_jpeg(replace(jpeg, orientation=geometry.extent.orientation), geometry, out)
        (pixels, numbers), geometry = self._of_any(media.stored, False), self.geometry_of(media)
        if pixels.shape[:2] != geometry.extent[:2] or pixels.ndim > 3:  # Pages, which come as they are.
            return self.read(media.stored, media.draw, out)
        return _placed(turned(pixels, geometry.extent.orientation), numbers, geometry, out)

    def _jpeg(self, stored: memoryview | NDArray[Any], upright: bool) -> Jpeg | None:
        return (
            Jpeg.of(stored, upright) if self.mode in ("RGB", "L") and isinstance(stored, memoryview) else None
        )

    def _of_jpeg(self, jpeg: Jpeg, geometry: Geometry, out: NDArray[Any] | None) -> NDArray[Any]:
        if self.size is None:
            return _placed(jpeg.whole(self.mode == "L"), False, geometry, out)
        out = np.empty((*self.size, *_CHANNELS[self.mode]), np.uint8) if out is None else out
        window = geometry.window(out)
        pixels, box = jpeg.part(self.mode == "L", geometry.box, window.shape)
        resize(pixels, window, box=box, flip=geometry.flip)
        return out

    def _of_any(self, stored: memoryview | NDArray[Any], upright: bool) -> tuple[NDArray[Any], bool]:
        """Return the pixels in this mode, and whether they are numbers that must not be blended."""
        single = bool(self.mode or self.size or self.flip)
        if isinstance(stored, memoryview):
            if self.mode == "index" and (numbers := mask_numbers(stored)) is not None:
                return numbers, True
            colours = self.mode in _CHANNELS
            pixels, mode, pages = read_picture(stored, upright=upright, colours=colours, still=single)
        elif stored.ndim > 1 and stored.size and stored.shape[2:] in _MODES:
            pixels, mode, pages = stored, str(_MODES[stored.shape[2:]]), 1
        else:
            raise TypeError(f"an array of shape {stored.shape} is no picture, which has its channels last")
        if pages > 1 and single:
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
        elif mode in ("L", "RGB") and isinstance(stored, memoryview) and bytes(stored[:4]) == b"\x89PNG":
            with pillow().open(io.BytesIO(stored), formats=["PNG"]) as image:
                if (colour := image.info.get("transparency")) is not None:
                    alpha = np.where((np.atleast_3d(pixels) == colour).all(axis=2), 0, 255)
                    pixels, mode = np.dstack([pixels, alpha.astype(np.uint8)]), f"{mode}A"
        mode = mode if mode in ("CMYK", "LAB") else str(_MODES[pixels.shape[2:]])
        if mode == self.mode:
            return pixels
        image = pillow().frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
        if mode in ("LA", "RGBA") and self.mode != "RGBA":  # The colour under a clear pixel is often black.
            image = pillow().alpha_composite(pillow().new("RGBA", image.size, "white"), image.convert("RGBA"))
        return np.array(image.convert(self.mode))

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


@dataclass(frozen=True, repr=False, kw_only=True)
class MovedMask(Picture):
    """A mask that has followed the turn of a picture that its sample lacks, and if `cropped`, its crop."""

    cropped: bool = False

    is_detached = True

    def _geometry(self, extent: Extent, draw: int) -> Geometry:
        if self.cropped and not self.random and extent.upright == self.size:  # It was stored as decoded.
            return Picture(self.mode, self.size)._geometry(extent, draw)
        return super()._geometry(extent, draw)

    def restored(self, media: StoredMedia) -> memoryview | NDArray[Any]:
        # One that crops itself alike keeps its file where it can, and only a decoded one has just its size.
        if not media.others or (self.size and extent_of(media.stored)[:2] != self.size):
            return media.stored
        if (extent := extent_beside(media, self.cropped)) is None or extent.orientation == 1:
            return media.stored
        stored = self.encode(turned_back(self._of_any(media.stored, True)[0], extent.orientation))
        return memoryview(stored) if type(stored) is bytes else stored


def _png(image: Any, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3, **options)
    return file.getvalue()


def _placed(
    pixels: NDArray[Any], numbers: bool, geometry: Geometry, out: NDArray[Any] | None
) -> NDArray[Any]:
    """Crop, resize, flip and pad upright pixels."""
    height, width = geometry.size
    if (
        out is None
        and pixels.shape[:2] == geometry.size
        and geometry.box == geometry.inner == (0, 0, width, height)
    ):
        return np.ascontiguousarray(pixels[:, ::-1] if geometry.flip else pixels)
    out = np.empty((height, width, *pixels.shape[2:]), pixels.dtype) if out is None else out
    (resize_nearest if numbers else resize)(
        pixels, geometry.window(out), box=geometry.box, flip=geometry.flip
    )
    return out
