"""The markers `Boxes` and `Points`, whose coordinates follow a picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.media import MediaType, StoredMedia
from atdata_media._crops import Cropping, Geometry
from atdata_media._marker import Marker
from atdata_media._moved import Moved, numbers_in


@dataclass(frozen=True, repr=False)
class _Coordinates(Marker):
    of: str

    _columns: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        if not isinstance(self.of, str) or not self.of:
            raise ArgumentError(
                f"{type(self).__name__}: of names the picture's field, as in of='image', not {self.of!r}."
            )

    def needs(self, name: str, fields: Mapping[str, MediaType | None]) -> tuple[str, ...]:
        if self.of in fields and not isinstance(fields[self.of], Cropping):
            raise TypeError(f"{self.of!r} has neither Picture nor Frames as its marker. Give it one")
        return (self.of,)

    def renamed(self, names: Mapping[str, str]) -> Self:
        return replace(self, of=names.get(self.of, self.of))

    def detached(self, needed: Sequence[MediaType]) -> MediaType | None:
        pictures = [marker for marker in needed if isinstance(marker, Cropping)]
        if len(pictures) > 1 or any(picture.size or picture.flip for picture in pictures):
            return Moved(cropped=True)
        return Moved() if any(getattr(picture, "upright", True) for picture in pictures) else None

    def read(self, stored: memoryview | NDArray[Any], draw: int, out: NDArray[Any] | None) -> NDArray[Any]:
        return self._rows(stored).astype(np.float32)

    def read_linked(self, media: StoredMedia, out: NDArray[Any] | None) -> NDArray[Any]:
        rows, geometry = self._rows(media.stored), self._geometry(media)
        return (rows if geometry is None else self._moved(rows, geometry)).astype(np.float32)

    def moves(self, media: StoredMedia) -> bool:
        return (geometry := self._geometry(media)) is not None and geometry.moves

    def _geometry(self, media: StoredMedia) -> Geometry | None:
        [picture] = media.others
        if picture is None:
            return None
        if not isinstance(picture, StoredMedia) or not isinstance(picture.marker, Cropping):
            raise TypeError(
                f"{self.of!r} is decoded already, so its crop is not known. Use as_type before map"
            )
        return picture.marker.geometry_of(picture)

    def _moved(self, rows: NDArray[Any], geometry: Geometry) -> NDArray[Any]:
        return geometry.moved(rows)

    def _rows(self, stored: Any) -> NDArray[Any]:
        rows = numbers_in(stored)
        rows = rows.reshape(0, len(self._columns)) if rows.shape == (0,) else rows
        if rows.dtype.kind not in "iuf" or rows.shape[1:] != (len(self._columns),):
            raise TypeError(
                f"it is {rows.dtype} of shape {rows.shape}, and must be numbers of shape "
                f"(n, {len(self._columns)}), as {', '.join(self._columns)}"
            )
        return rows

    def encode(self, value: Any, extensions: tuple[str, ...] = ()) -> Any:
        return self._rows(value)


@dataclass(frozen=True, repr=False)
class Boxes(_Coordinates):
    """Moves boxes along with a picture's turn, crop and flip, and gives `float32[n, 4]`.

    `of` names the field of that picture or clip. A box is x0, y0, x1, y1, in the picture's stored pixels.
    Boxes are clipped and never dropped, so labels stay in step: one that is outside the crop has no area.

    >>> boxes: Annotated[NDArray, Boxes(of="image"), Ragged]
    """

    _columns = ("x0", "y0", "x1", "y1")

    def _rows(self, stored: Any) -> NDArray[Any]:
        rows = super()._rows(stored)
        if not (rows[:, :2] <= rows[:, 2:]).all() or not np.isfinite(rows).all():
            odd = next(row for row in rows if not (np.isfinite(row).all() and (row[:2] <= row[2:]).all()))
            raise TypeError(
                f"the box {odd.tolist()} is not x0, y0, x1, y1. If it has a width and a height, "
                "add x0 and y0 to those"
            )
        return rows

    def _moved(self, rows: NDArray[Any], geometry: Geometry) -> NDArray[Any]:
        corners = geometry.moved(rows.reshape(-1, 2))
        corners = np.minimum(np.maximum(corners, geometry.inner[:2]), geometry.inner[2:]).reshape(-1, 2, 2)
        corners.sort(axis=1)
        return corners.reshape(-1, 4)


@dataclass(frozen=True, repr=False)
class Points(_Coordinates):
    """Moves points along with a picture's turn, crop and flip, and gives `float32[n, 2]`.

    `of` names the field of that picture or clip. A point is x, y, in the picture's stored pixels. One that
    is outside the crop lies outside the result, and NaN stays NaN.

    >>> joints: Annotated[NDArray, Points(of="image")]
    """

    _columns = ("x", "y")
