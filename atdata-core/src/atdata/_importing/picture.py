"""A picture as a column's value. It is stored as the bytes it came in, in a member of its own."""

from __future__ import annotations

import io
import warnings
from dataclasses import dataclass, field
from typing import BinaryIO

from atdata.errors import AtdataError, FormatError, require

EXTENSIONS = {
    "JPEG": "jpg", "PNG": "png", "WEBP": "webp", "BMP": "bmp", "GIF": "gif", "TIFF": "tif", "PPM": "ppm",
}  # fmt: skip


@dataclass(frozen=True)
class Picture:
    data: bytes = field(repr=False)
    extension: str
    form: tuple[object, ...]
    """Equal for pictures whose arrays can be stacked."""


def picture_of(data: bytes, where: str) -> Picture:
    return Picture(data, *identify(io.BytesIO(data), where))


def identify(file: BinaryIO, where: str) -> tuple[str, tuple[object, ...]]:
    """Return a picture's extension and form, from its header. Its file's name may be wrong."""
    pillow = require("PIL.Image", extra="convert", purpose="Converting pictures")
    try:
        # Nothing is decoded here, so Pillow's worries about size and metadata don't apply yet.
        with warnings.catch_warnings(action="ignore"), pillow.open(file, formats=list(EXTENSIONS)) as image:
            # Cameras write MPO, which is a JPEG with more pictures after it.
            return EXTENSIONS.get(image.format, "jpg"), (image.size, image.mode, image.has_transparency_data)
    except AtdataError:
        raise
    except Exception as error:
        unknown = isinstance(error, pillow.UnidentifiedImageError)
        cause = f"it is none of {', '.join(EXTENSIONS)}" if unknown else str(error).rstrip(".")
        raise FormatError(f"{where} is no picture that can be read: {cause}. Replace or remove it.") from None
