"""A picture as a column's value. It is stored as the bytes it came in."""

from __future__ import annotations

import io
import warnings
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

from atdata.errors import AtdataError, FormatError, require
from atdata.kit.samples import Mismatch, extensions
from atdata_arrow.tables import StoredPicture
from atdata_media import Extent, orientation_of

EXTENSIONS = {
    "JPEG": "jpg", "PNG": "png", "WEBP": "webp", "BMP": "bmp", "GIF": "gif", "TIFF": "tif", "PPM": "ppm",
}  # fmt: skip
_ENDS = {"jpg": b"\xff\xd9", "png": b"IEND\xaeB`\x82", "gif": b"\0;"}
_NO_EXTENT = Extent(0, 0)


@dataclass(frozen=True)
class Picture(StoredPicture):
    extension: str
    form: tuple[object, ...]
    """Equal for pictures whose arrays can be stacked."""
    indexed: bool = False
    """Whether it has a palette that it didn't need, as a mask has."""
    extent: Extent = _NO_EXTENT
    """As its header tells it."""

    def pixels(self) -> Any:
        try:
            return extensions.current().codecs[self.extension].decode(self.data)
        except (OSError, ValueError) as error:
            raise Mismatch(f"is a picture that can't be decoded ({error})") from error


def picture_of(data: bytes, where: str) -> Picture:
    return replace(identify(io.BytesIO(data), where), data=data)


def identify(file: BinaryIO, where: str, *, whole: bool = False) -> Picture:
    """Return a picture without its data. Its name may be wrong. With `whole`, a JPEG is decoded."""
    pillow = _pillow()
    try:
        file = file if file.seekable() else io.BytesIO(file.read())
        # Little is decoded here, so Pillow's worries about size and metadata don't apply yet.
        with warnings.catch_warnings(action="ignore"), pillow.open(file, formats=list(EXTENSIONS)) as image:
            # Cameras write MPO, which is a JPEG with more pictures after it.
            extension = EXTENSIONS.get(image.format, "jpg")
            pages = 1 if extension == "jpg" else getattr(image, "n_frames", 1)
            deep = any("16" in str(tile[3]) for tile in image.tile[:1]) and extension != "jpg"
            orientation = orientation_of(image, quick=True)
            form = (image.size, image.mode, image.has_transparency_data, pages, deep, orientation > 4)
            size = (image.tag_v2[256], image.tag_v2[257]) if extension == "tif" else image.size
            indexed = image.mode == "P" and extension != "gif"
            found = Picture(b"", extension, form, indexed, Extent(size[1], size[0], orientation))
            # A file that ends as its format demands is not cut short. Of any other, decoding tells.
            end = _ENDS.get(extension)
            file.seek(-len(end or b""), io.SEEK_END)
            if file.read() != end and extension != "webp":  # WebP states its length, checked on opening.
                image.seek(pages - 1)
                image.load()
            if extension == "jpg" and whole:
                file.seek(0)
                _check_jpeg(file.read())
            return found
    except AtdataError:
        raise
    except Exception as error:
        unknown = isinstance(error, pillow.UnidentifiedImageError)
        cause = f"it is none of {', '.join(EXTENSIONS)}" if unknown else str(error).rstrip(".")
        raise FormatError(f"{where} is no picture that can be read: {cause}. Replace or remove it.") from None


def _check_jpeg(data: bytes) -> None:
    """Pillow fills the part of a JPEG that is missing with grey, if the file ends as it should."""
    decoder = require("simplejpeg", extra="convert", purpose="Converting pictures")
    try:
        decoder.decode_jpeg(data, min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if "premature end" in str(error).lower():  # Its other complaints are of files that do decode.
            raise


def _pillow() -> Any:
    return require("PIL.Image", extra="convert", purpose="Converting pictures")
