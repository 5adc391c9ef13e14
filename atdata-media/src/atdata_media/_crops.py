"""Which part of a picture is taken. What a given draw yields is frozen, as the orders are."""

from __future__ import annotations

import math
from random import Random

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""

_LEAST_AREA, _WIDEST = 0.08, 4 / 3


def flips(draw: int) -> bool:
    return bool(draw >> 32 & 1)


def box_of(crop: str | None, height: int, width: int, size: tuple[int, int], draw: int) -> Box:
    if crop is None:
        return 0, 0, width, height
    if crop == "center":
        return _middle(height, width, size[1] / size[0])
    uniform = Random(draw).random
    for _ in range(10):
        area = height * width * (_LEAST_AREA + (1 - _LEAST_AREA) * uniform())
        aspect = _WIDEST ** (2 * uniform() - 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(uniform() * (width - across + 1)), int(uniform() * (height - down + 1))
            return left, top, left + across, top + down
    return _middle(height, width, min(max(width / height, 1 / _WIDEST), _WIDEST))


def _middle(height: int, width: int, aspect: float) -> Box:
    across, down = min(width, height * aspect), min(height, width / aspect)
    return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2
