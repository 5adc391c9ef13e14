"""Boxes that a layout has read, brought to the stored pixels of their picture."""

from __future__ import annotations

from typing import Any

import numpy as np

from atdata.errors import FormatError, SchemaError
from atdata.kit.samples import Decoder, StoredSchema, written_type
from atdata_convert._picture import Picture
from atdata_media import extent_of, misfit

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


def decoder_over(decoder: Decoder, stored: StoredSchema | None, where: str) -> Decoder:
    """Return the decoder for an input's rows. They are copied as they are, so none may need turning back."""
    decoder = decoder.over(written_type(stored))
    if decoder.restores:
        raise SchemaError(
            f"{where} has boxes, points or masks that have followed their picture already, and under "
            f"{decoder.sample_type.__name__} they would follow it again. Leave out sample_type, or use "
            "write_dataset(load_dataset(path, sample_type))."
        )
    return decoder


def _stored(corners: Any, size: Any, picture: Picture, where: str) -> Any:
    if size is None:
        return corners
    # A PNG may state its turn behind its pixels, where a look at the header doesn't find it.
    extent = extent_of(memoryview(picture.data)) if picture.data else picture.extent
    stored, upright = (extent.width, extent.height), extent.upright[::-1]
    if size != "shares":
        if misfit(size, stored) <= 1:
            return corners * np.divide(stored, size)
        if misfit(size, upright) > 1:
            raise FormatError(
                f"{where} is {stored[0]} x {stored[1]}, and its boxes were drawn on a picture of "
                f"{size[0]:g} x {size[1]:g}. Correct its width and height in the annotations, or remove it."
            )
        corners = corners / size
    return extent.points_back(corners * upright)
