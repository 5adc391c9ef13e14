"""Whether a value can be stored as the picture file that it came from, without a marker to read it by."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from atdata._samples import extensions
from atdata._samples.file_tracker import StoredFile
from atdata._samples.files import PICTURES, format_of
from atdata._samples.lazy_batch import decoded
from atdata._samples.sample import same


def plain_picture(file: StoredFile, value: Any) -> str | None:
    """Return the file's extension, if decoding it as it is gives the value. A marker may have cropped it."""
    known = format_of(file.data)
    if known is None or (extension := known.extensions[0]) not in PICTURES:
        return None
    if file.marker is None:
        return extension
    with suppress(KeyError, OSError, ValueError):
        return (
            extension
            if same(extensions.current().codecs[extension].decode(file.data), decoded(value))
            else None
        )
    return None
