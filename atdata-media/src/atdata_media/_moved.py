"""The markers of boxes, points and masks that have followed a picture, in a sample that lacks it.

atdata gives them to a view such as `select_columns(["boxes"])`, and a copy stores them with its type. Joined
to a picture again, such values are turned back before they follow it, or are refused.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.media import StoredMedia
from atdata_media._crops import Cropping, Extent
from atdata_media._marker import Marker


@dataclass(frozen=True, repr=False)
class Moved(Marker):
    """Coordinates in the upright picture, or if `cropped`, in a part or at a size that is not known."""

    cropped: bool = False

    is_detached = True

    def read(self, stored: memoryview | NDArray[Any], draw: int, out: NDArray[Any] | None) -> NDArray[Any]:
        return numbers_in(stored).astype(np.float32)

    def encode(self, value: Any, extensions: tuple[str, ...] = ()) -> Any:
        return numbers_in(value)

    def restored(self, media: StoredMedia) -> memoryview | NDArray[Any]:
        if (extent := extent_beside(media, self.cropped)) is None or extent.orientation == 1:
            return media.stored
        rows = numbers_in(media.stored)
        if rows.shape[1:] not in ((2,), (4,)):  # The marker that reads them says what is wrong.
            return rows
        corners = extent.points_back(rows.reshape(len(rows), rows.shape[1] // 2, 2).astype(np.float64))
        return np.sort(corners, axis=1).reshape(rows.shape)


def numbers_in(stored: Any) -> NDArray[Any]:
    try:
        return np.asarray(json.loads(bytes(stored)) if isinstance(stored, memoryview) else stored)
    except (ValueError, RecursionError):
        raise TypeError("it is neither an array nor JSON's lists of one length") from None


def extent_beside(media: StoredMedia, cropped: bool) -> Extent | None:
    """Return the extent of the picture that a field is about to follow a second time, if there is one."""
    picture = next(iter(media.others), None)
    if not isinstance(picture, StoredMedia) or not isinstance(picture.marker, Cropping):
        return None
    if cropped:
        raise TypeError(
            "it was stored without its picture, after it had followed that picture's crop, flip or size. "
            "To store it as it was given, write as_type(dict).select_columns([...]) of the first dataset"
        )
    return picture.marker._true_extent(picture)
