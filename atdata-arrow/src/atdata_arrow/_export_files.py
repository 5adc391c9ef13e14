"""Pictures in exports: as their files, and not as pixels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from atdata.kit.samples import Field, Media, StoredFile, format_of, kinds, plain_picture
from atdata_arrow._fitting import kind_of_listed_pictures


@dataclass(frozen=True)
class PictureFile:
    data: bytes
    pixels: Any = None
    """If it was read as an array. Beside arrays that are no pictures, it is exported as one."""


@dataclass(frozen=True)
class MediaFile:
    data: bytes
    feature: str
    """Its name in HF datasets: Audio or Video."""


def has_rate(field: Field) -> bool:
    """Whether its marker reads sound at a given rate, which only a file can state."""
    kind = kinds.required(field.kind)
    return (
        isinstance(kind, Media)
        and kind.field_type.media == "sound"
        and bool(getattr(kind.field_type, "rate", None))
    )


def file_of(value: Any, field: Field | None, file: StoredFile | None) -> Any:
    """Return the file of an array, if a reader of the export gets the array from it. Other values stay."""
    if type(value) is not np.ndarray:
        return value
    if file is None:
        return _new_sound(value, field)
    kind, known = field and kinds.required(field.kind), format_of(file.data)
    if plain_picture(file, value):
        # Its boxes are exported upright, and would be turned again by the EXIF of its own file.
        data = kind.field_type.encode(value) if file.moved and isinstance(kind, Media) else file.data
        return PictureFile(data, value) if type(data) is bytes else value
    # Without its file, sound would lose its rate.
    if kind and kind.name == file.marker and known and known.kind == "sound":
        return MediaFile(file.data, "Audio")
    return value


def _new_sound(value: Any, field: Field | None) -> Any:
    return MediaFile(field.kind.encode(value), "Audio") if field and has_rate(field) else value


def saved(image: Any) -> PictureFile | None:
    """Return a PIL image's file, as the plugin that stores such images gives it."""
    kind = kind_of_listed_pictures()
    data = kind.encode(image) if isinstance(kind, kinds.Plugged) else None
    return PictureFile(data) if type(data) is bytes else None
