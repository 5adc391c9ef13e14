"""Boxes that a layout has read, brought to the stored pixels of their picture."""

from __future__ import annotations

from typing import Any

import numpy as np

from atdata.errors import FormatError
from atdata_convert._picture import Picture

SIZE, CLASSES = "__size__", "__classes__"
TYPES = {
    "image": {"plugin": "Picture()", "package": "atdata_media"},
    "boxes": {"plugin": "Boxes(of='image')", "package": "atdata_media"},
}
"""With these markers, the boxes turn upright when their picture does."""
EACH_BOX = {"boxes": np.float32, "labels": np.int64, "iscrowd": np.bool_}
"""The fields that have a value for each box."""


def with_boxes(row: dict[str, Any], where: str) -> dict[str, Any]:
    """Return a row that has a `SIZE` without it, and with arrays for what each box has."""
    row = dict(row)
    size, boxes = row.pop(SIZE), np.array(row["boxes"], np.float64).reshape(-1, 2, 2)
    row["boxes"] = np.sort(_stored(boxes, size, row["image"], where), axis=1).reshape(-1, 4)
    return row | {name: np.array(row[name], dtype) for name, dtype in EACH_BOX.items() if name in row}


def _stored(corners: Any, size: Any, picture: Picture, where: str) -> Any:
    stored, orientation = picture.size, picture.orientation
    if size is None:
        return corners
    if size != "shares":
        if _is_like(size, stored):
            return corners * np.divide(stored, size)
        if orientation <= 4 or not _is_like(size, stored[::-1]):
            raise FormatError(
                f"{where} is {stored[0]} x {stored[1]}, and its boxes were drawn on a picture of "
                f"{size[0]:g} x {size[1]:g}. Correct its width and height in the annotations, or remove it."
            )
        corners = corners / size
    corners = np.where([orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)], 1 - corners, corners)
    return (corners[..., ::-1] if orientation > 4 else corners) * stored


def _is_like(size: tuple[float, float], other: tuple[int, ...]) -> bool:
    """Whether two sizes have one aspect, but for rounding."""
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(sum(size), sum(other))
