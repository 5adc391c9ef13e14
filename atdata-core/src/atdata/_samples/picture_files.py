"""Whether a value can be stored as the picture file that it came from, without a marker to read it by."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from atdata._samples import extensions
from atdata._samples.file_tracker import StoredFile
from atdata._samples.files import PICTURES, format_of
from atdata._samples.lazy_batch import decoded
from atdata._samples.sample import same


def plain_picture(file: StoredFile, value: Any) -> tuple[str, bytes] | None:
    """Return the extension and the bytes of a file that gives the value without a marker, which may crop."""
    known = format_of(file.data)
    if known is None or (extension := known.extensions[0]) not in PICTURES:
        return None
    if file.marker is None and not file.moved:
        return extension, file.data
    with suppress(KeyError, OSError, TypeError, ValueError):
        codecs, pixels = extensions.current().codecs, decoded(value)
        if not same(codecs[extension].decode(file.data), pixels):
            return None
        if not file.moved:
            return extension, file.data
        # Its boxes are stored upright, and would be turned again by the EXIF of its own file.
        if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
            return "png", codecs["png"].encode(pixels)
    return None
