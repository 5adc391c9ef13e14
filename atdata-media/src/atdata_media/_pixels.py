"""From a picture's file to its pixels: all bits, all pages, and turned as the file says."""

from __future__ import annotations

import io
import re
import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata import Codec
from atdata.errors import require

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_ORIENTATION = 0x0112
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|CMYK|LA|[RGBA]);16([BLN])")


@cache
def pillow() -> Any:
    return require("PIL.Image", extra="images", purpose="Decoding pictures")


def open_picture(file: bytes | memoryview) -> Any:
    """Return a picture as Pillow opens it, with no pixel decoded yet. One of too many pixels is refused."""
    try:
        # Pillow would otherwise go by content alone, and hand PostScript to an interpreter.
        return pillow().open(io.BytesIO(file), formats=FORMATS)
    except pillow().UnidentifiedImageError:
        raise OSError(f"it is none of {', '.join(FORMATS)}, and starts with {bytes(file[:16])!r}") from None


def read_picture(
    file: bytes | memoryview, *, upright: bool = True, colours: bool = True, still: bool = False
) -> tuple[NDArray[Any], str, int]:
    """Return the exact pixels of a picture `file`, Pillow's name for their mode, and the number of pages.

    Several pages are stacked along a new first axis. With `colours`, a palette, CMYK and YCbCr become RGB, or
    RGBA where there is transparency. With `upright`, the picture is turned as its EXIF says. With `still`, an
    animation gives only its first frame.
    """
    with open_picture(file) as image:
        # After a camera's JPEG come previews and depth maps, which are no pages.
        single = image.format in ("JPEG", "MPO") or (still and image.format in ("GIF", "PNG", "WEBP"))
        count = 1 if single else getattr(image, "n_frames", 1)
        room = 2 * (pillow().MAX_IMAGE_PIXELS or sys.maxsize)
        pages: list[NDArray[Any]] = []
        for number in range(count):
            image.seek(number)
            if count * image.width * image.height > room:
                raise ValueError(
                    f"it claims {count:,} pages of {image.width} x {image.height}, which is over the limit "
                    f"of {room:,} pixels (twice PIL.Image.MAX_IMAGE_PIXELS)"
                )
            # Pillow gives a GIF's first frame with its palette, and the others without.
            pixels, mode = _page(image, file, upright, colours or (count > 1 and image.format == "GIF"))
            if pages and (pixels.shape, pixels.dtype) != (pages[0].shape, pages[0].dtype):
                raise ValueError(
                    f"its pages differ: {pages[0].dtype}{list(pages[0].shape)}, then "
                    f"{pixels.dtype}{list(pixels.shape)}. Declare the field as bytes to get the file"
                )
            pages.append(pixels)
    return pages[0] if count == 1 else np.stack(pages), mode, count


def orientation_of(image: Any, *, quick: bool = False) -> int:
    """Return the EXIF orientation of an open `image`, from 1 to 8.

    With `quick`, a PNG is not decoded to look for notes behind its pixels.
    """
    try:
        found = (pillow().Image.getexif(image) if quick else image.getexif()).get(_ORIENTATION)
    except (SyntaxError, TypeError, ValueError):  # Notes that can't be read say nothing about the pixels.
        return 1
    return int(found) if found in range(1, 9) else 1


def turned(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return a view of stored pixels, turned upright by an EXIF orientation."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def turned_back(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    return turned(pixels, {6: 8, 8: 6}.get(orientation, orientation))


def _page(image: Any, file: bytes | memoryview, upright: bool, colours: bool) -> tuple[NDArray[Any], str]:
    done = orientation_of(image) if image.format == "TIFF" else 1  # Pillow turns these as it decodes.
    pixels, mode = _deep_colour(image, file) or (None, image.mode)
    if pixels is None and colours and mode in ("P", "PA", "CMYK", "YCbCr"):
        mode = "RGBA" if image.has_transparency_data else "RGB"
        pixels = np.array(image.convert(mode))
    elif pixels is None:
        pixels = np.array(image)
    if not upright:
        pixels = turned_back(pixels, done)
    elif image.format != "TIFF":
        pixels = turned(pixels, orientation_of(image))
    return np.ascontiguousarray(pixels), mode


def _deep_colour(image: Any, file: bytes | memoryview) -> tuple[NDArray[Any], str] | None:
    """Decode colour of 16 bits, of which Pillow keeps only the upper 8."""
    if image.mode not in ("RGB", "RGBA", "CMYK") or not image.tile:
        return None
    decoder, _, offset, arguments = image.tile[0]
    if image.format == "PPM" and decoder != "raw" and arguments[-1] > 255:
        if decoder != "ppm":
            raise ValueError("it is a text PPM of over 8 bits. Declare the field as bytes to get the file")
        values = np.frombuffer(file, ">u2", 3 * image.width * image.height, offset)
        return values.astype(np.uint16).reshape(image.height, image.width, 3), "RGB"
    tiff = image.format == "TIFF"
    if not (16 in image.tag_v2.get(258, ()) if tiff else image.format == "PNG" and ";16" in arguments):
        return None
    found = _DEEP_COLOUR.fullmatch(arguments[0] if tiff else arguments)
    if not found or (image.tag_v2.get(284, 1) != 1 if tiff else image.n_frames > 1):
        raise ValueError("Pillow would cut its 16 bits to 8. Declare the field as bytes to get the file")
    if found[1] == "LA":
        return _unpacked_as(image, file, "RGBA").view(">u2").astype(np.uint16), "LA"
    # Told that the bytes lie the other way round, Pillow keeps the lower ones.
    big = found[2] == "B" or (found[2] == "N" and sys.byteorder == "big")
    lower = _unpacked_as(image, file, f"{found[1]};16{'L' if big else 'B'}")
    return np.array(image, np.uint16) << 8 | lower, image.mode


def _unpacked_as(image: Any, file: bytes | memoryview, layout: str) -> NDArray[np.uint8]:
    with open_picture(file) as again:
        again.seek(image.tell())
        for number, tile in enumerate(again.tile):
            changed = (*tile[:3], layout if isinstance(tile[3], str) else (layout, *tile[3][1:]))
            again.tile[number] = getattr(tile, "_make", tuple)(changed)
        return np.array(again)


class PictureCodec(Codec):
    """Reads the members of one extension, whichever format their content has. It writes PNG."""

    holds_samples = False

    def __init__(self, name: str) -> None:
        self.name = name

    def encode(self, data: Any) -> bytes:
        pillow().fromarray(data).save(file := io.BytesIO(), "PNG", compress_level=3)
        return file.getvalue()

    def decode(self, payload: bytes) -> Any:
        return read_picture(payload)[0]
