"""Resizing pixels with antialiasing: by the kernel, or by Pillow, which is its twin."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.kit.shards import kernel
from atdata_media._crops import Box
from atdata_media._pixels import pillow


def resize(pixels: NDArray[Any], out: NDArray[Any], *, box: Box | None = None, flip: bool = False) -> None:
    """Fill `out` from `pixels`, as Pillow's bilinear filter would. Both are `(height, width[, channels])`.

    `box` is the part to take: left, top, right and bottom. `flip` swaps left and right.
    """
    if pixels.ndim not in (2, 3) or (pixels.ndim, pixels.shape[2:]) != (out.ndim, out.shape[2:]):
        raise ArgumentError(f"Pixels of shape {pixels.shape} can't be resized to {out.shape}.")
    box = box or (0, 0, pixels.shape[1], pixels.shape[0])
    pixels, out = np.atleast_3d(np.ascontiguousarray(pixels)), np.atleast_3d(out)
    usual = pixels.dtype == out.dtype == np.uint8
    whole = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
    if usual and kernel.native and kernel.native.resize(pixels, whole, box, flip):
        if whole is not out:
            out[...] = whole
        return
    out = out[:, ::-1] if flip else out
    if usual and pixels.shape[2] in (3, 4):  # As one picture, so that transparent pixels have no weight.
        out[...] = _by_pillow(pixels, out, box)
        return
    for channel in range(pixels.shape[2]):
        plane = _by_pillow(pixels[..., channel].astype(np.uint8 if usual else np.float32), out, box)
        out[..., channel] = plane if usual or out.dtype.kind == "f" else np.rint(plane)


def resize_nearest(pixels: NDArray[Any], out: NDArray[Any], *, box: Box, flip: bool) -> None:
    """Like `resize`, for numbers that must not be blended."""

    def middles(start: float, stop: float, count: int) -> NDArray[np.intp]:
        return (start + np.arange(0.5, count) * (stop - start) / count).astype(np.intp)

    rows, columns = middles(box[1], box[3], out.shape[0]), middles(box[0], box[2], out.shape[1])
    out[...] = pixels.take(rows, 0, mode="clip").take(columns[::-1] if flip else columns, 1, mode="clip")


def _by_pillow(pixels: NDArray[Any], out: NDArray[Any], box: Box) -> NDArray[Any]:
    image, (height, width), (left, top, right, bottom) = pillow().fromarray(pixels), out.shape[:2], box
    clear = image.mode == "RGBA"
    image = image.convert("RGBa") if clear else image
    # One pass at a time: left to itself, Pillow chooses their order by its version and the picture's shape.
    image = image.resize((width, image.height), pillow().BILINEAR, (left, 0, right, image.height))
    image = image.resize((width, height), pillow().BILINEAR, (0, top, width, bottom))
    return np.asarray(image.convert("RGBA") if clear else image)
