"""Files, arrays and PIL images as pictures of 8 bits, for a notebook and for the viewer."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import atdata_media
from atdata.kit.samples import is_pillow_image

__all__ = ["as_pixels", "thumbnail"]

_MOST_PIXELS = 50_000_000


def thumbnail(value: Any, size: int) -> Any:
    """Return an upright PIL image, RGB or RGBA, of at most `size` pixels a side, or None for no picture.

    A file that is broken raises what Pillow raises, and one of too many pixels a `ValueError`.
    """
    if isinstance(value, bytes):
        from PIL import ImageOps

        value = atdata_media.open_picture(value)
        scale = min(size / max(value.size), 1)
        value.draft("RGB", (max(int(value.width * scale), 1), max(int(value.height * scale), 1)))
        if value.width * value.height > _MOST_PIXELS:
            raise ValueError(f"it has over {_MOST_PIXELS:,} pixels, which is too many for a preview")
        ImageOps.exif_transpose(value, in_place=True)
    if is_pillow_image(value) and value.mode[0] in "IF":  # Pillow would clip these to 0 to 255.
        value = _levelled(np.asarray(value), size)
    elif isinstance(value, np.ndarray):
        value = None if (pixels := as_pixels(value)) is None else _levelled(pixels, size)
    if isinstance(value, np.ndarray):
        value = atdata_media.pillow().fromarray(value)
    if not is_pillow_image(value):
        return None
    image = value.convert("RGBA" if value.has_transparency_data else "RGB")
    image.thumbnail((size, size), atdata_media.pillow().Resampling.BILINEAR)
    return image


def as_pixels(array: NDArray[Any]) -> NDArray[Any] | None:
    """Return an array that is shaped like a picture with its channels last, and None for any other."""
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    return array if shaped and array.dtype.kind in "biuf" and min(array.shape[:2]) >= 8 else None


def _levelled(array: NDArray[Any], size: int) -> NDArray[np.uint8]:
    stride = max(max(array.shape[:2]) // (4 * size), 1)
    array = array[::stride, ::stride]
    if array.dtype == np.uint8:
        return array
    levels = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
    lowest, highest = min(levels.min(), 0), max(levels.max(), 1)
    return ((levels - lowest) / (highest - lowest) * 255).astype(np.uint8)
