"""The field type `PIL.Image.Image`, stored as the bytes of an image file."""

from __future__ import annotations

import ast
import io
import os
import sys
import weakref
from contextlib import suppress
from functools import cache, partial
from typing import Any

import atdata

# Pillow would otherwise go by content alone, and hand PostScript to an interpreter.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_FILE = "_atdata_file"
# A file that we made has a note with the image's `info`, of which PNG and TIFF would lose some and add more.
_NOTE, _LONGEST_NOTE, _TIFF_DESCRIPTION = "atdata-info-1", 1 << 20, 270
_TIFF_COLOURS, _YCBCR = 262, 6


class PilImage(atdata.FieldType):
    name = "image"
    reads_raw_members = True

    @property
    def annotation(self) -> Any:
        return _pillow().Image

    def for_annotation(self, annotation: Any) -> atdata.FieldType | None:
        # An annotation can name the class only once Pillow is imported.
        module = sys.modules.get("PIL.Image")
        return self if module and annotation is getattr(module, "Image", module) else None

    def encode(self, value: Any) -> bytes:
        if not isinstance(value, _pillow().Image):
            raise TypeError("open it with PIL.Image.open, or convert it with PIL.Image.fromarray")
        if not value.width * value.height:
            raise ValueError("it is empty")
        original = _file_of(value)
        value.load()
        # Drawing on an image changes it in place, and its file may have been replaced since.
        if original is not None and _holds(original, value):
            _remember(value, original)  # Loading it has closed the file.
            return original
        with suppress(OSError):
            if _holds(saved := _saved(value), value):
                return saved
        raise ValueError("neither PNG nor TIFF holds it exactly; convert it to a mode such as RGB")

    def decode(self, stored: Any) -> Any:
        if not isinstance(stored, bytes):
            raise TypeError("an image is stored as the bytes of its file")
        try:
            image = _pillow().open(io.BytesIO(stored), formats=_formats())
            info = _noted_info(image)
            if info is not None and image.format == "TIFF" and image.tag_v2.get(_TIFF_COLOURS) == _YCBCR:
                # Before 13, Pillow writes such a file, but reads it as RGBX.
                pixels, notes = stored[image.tile[0][2] :], image.info
                image = _pillow().frombytes("YCbCr", image.size, pixels)
                image.info = notes
            image.load()  # Now, so that damage is reported with its shard and key.
        except _pillow().UnidentifiedImageError:
            raise OSError(f"it is none of {', '.join(_formats())}") from None
        except (_pillow().DecompressionBombError, SyntaxError, ValueError, EOFError) as error:
            raise OSError(str(error)) from error
        if info is not None:
            image = image.copy()
            if "transparency" not in info:
                image.apply_transparency()
            image.info = info | {name: value for name, value in image.info.items() if name == "icc_profile"}
        _remember(image, stored)
        return image


def _remember(image: Any, file: bytes) -> None:
    setattr(image, _FILE, file)
    # Pillow pickles the pixels alone, so an image that came from a worker would be encoded afresh.
    image.__reduce_ex__ = partial(_reduced, weakref.ref(image))


def _reduced(reference: Any, protocol: int) -> tuple[Any, ...]:
    image = reference()
    return _restored, (type(image), image.__getstate__(), getattr(image, _FILE))


def _restored(cls: Any, state: Any, file: bytes) -> Any:
    image = cls.__new__(cls)
    image.__setstate__(state)
    _remember(image, file)
    return image


def _file_of(image: Any) -> bytes | None:
    """Return the bytes of the file that the image was opened from, if they can still be had."""
    if hasattr(image, _FILE):
        return getattr(image, _FILE)
    with suppress(AttributeError, OSError, ValueError):
        at = image.fp.tell()
        image.fp.seek(0)
        data = image.fp.read()
        image.fp.seek(at)
        return data
    if os.path.isfile(path := getattr(image, "filename", "")):
        with suppress(OSError), open(path, "rb") as file:
            return file.read()
    return None


def _holds(data: bytes, image: Any) -> bool:
    try:
        found = PilImage().decode(data)
    except (OSError, ValueError, SyntaxError):
        return False
    if (found.mode, found.size, found.tobytes()) != (image.mode, image.size, image.tobytes()):
        return False
    if image.mode in ("P", "PA"):
        return found.convert("RGBA").tobytes() == image.convert("RGBA").tobytes()
    return found.info.get("transparency") == image.info.get("transparency")


def _saved(image: Any) -> bytes:
    from PIL.PngImagePlugin import PngInfo

    note = ascii(
        {key: value for key, value in image.info.items() if key != "icc_profile" and _literal(value)}
    )
    if len(note) > _LONGEST_NOTE:
        raise ValueError(f"its info takes over {_LONGEST_NOTE:,} characters; clear it")
    out = io.BytesIO()
    if image.mode in _PNG_MODES:
        text = PngInfo()
        text.add_text(_NOTE, note)
        # Told the bits, Pillow before 13 fills the palette up to 256 colours. Left alone, it drops the bits
        # of any number that lies outside the palette.
        within = image.mode == "P" and image.getextrema()[1] < len(image.getpalette() or ()) // 3
        image.save(out, "PNG", pnginfo=text, **({} if within else {"bits": 8}))
    else:
        # A copy, since a TIFF file would hand on its own tags.
        image.copy().save(out, "TIFF", compression="raw", description=f"{_NOTE} {note}")
    return out.getvalue()


def _literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(ascii(value)) == value)
    except (ValueError, SyntaxError):
        return False


def _noted_info(image: Any) -> dict[Any, Any] | None:
    note = image.info.get(_NOTE)
    if image.format == "TIFF":
        name, _, rest = str(image.tag_v2.get(_TIFF_DESCRIPTION, "")).partition(" ")
        note = rest if name == _NOTE else None
    return dict(ast.literal_eval(note)) if note and len(note) <= _LONGEST_NOTE else None


@cache
def _formats() -> tuple[str, ...]:
    _pillow().init()
    return tuple(name for name in _FORMATS if name in _pillow().OPEN)


@cache
def _pillow() -> Any:
    return atdata.errors.require("PIL.Image", extra="codecs", purpose="An image field")
