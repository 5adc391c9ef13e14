"""Pictures in exports: as their files, and not as pixels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from atdata.kit.samples import Field, Media, StoredFile, fields_of, format_of, kinds, plain_picture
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


def needs_file(field: Field) -> bool:
    """Whether its marker reads sound at a given rate or between two times, which only a file can state."""
    kind = kinds.required(field.kind)
    marker: Any = kind.field_type if isinstance(kind, Media) else None
    return bool(marker and marker.media == "sound" and (getattr(marker, "rate", None) or needs_times(marker)))


def needs_times(marker: Any) -> bool:
    """Whether it takes a part that an array alone doesn't tell."""
    counted = marker.media == "sound" and getattr(marker, "seconds", None) and not marker.rate
    return bool(getattr(marker, "span", None) or counted)


def linked_files(sample: Any, files: Mapping[str, StoredFile], links: Any) -> dict[str, StoredFile]:
    """Return a sample's files, with those marked as moved that no longer agree with their linked fields."""
    kept = links.kept(fields_of(sample), files)
    return {name: kept.get(name) or replace(file, moved=True) for name, file in files.items()}


def file_of(value: Any, field: Field | None, file: StoredFile | None) -> Any:
    """Return the file of an array, if a reader of the export gets the array from it. Other values stay."""
    if type(value) is not np.ndarray:
        return value
    if file and (picture := plain_picture(file, value)):
        return PictureFile(picture[1], value)
    if field is None:
        return value
    kind, known = kinds.required(field.kind), file and format_of(file.data)
    # Without its file, sound would lose its rate. A span also needs the times of a video that it lies in.
    holds_it = file and known and (known.kind == "sound" or (needs_file(field) and file.chosen_by))
    if file and holds_it and kind.name == file.marker and not file.moved:
        return MediaFile(file.data, "Audio")
    return MediaFile(kind.encode(value), "Audio") if needs_file(field) else value


def saved(image: Any) -> PictureFile | None:
    """Return a PIL image's file, as the plugin that stores such images gives it."""
    kind = kind_of_listed_pictures()
    data = kind.encode(image) if isinstance(kind, kinds.Plugged) else None
    return PictureFile(data) if type(data) is bytes else None
