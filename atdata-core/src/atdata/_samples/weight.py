"""How much memory a decoded value takes, roughly."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from atdata._samples.derived import fields_of
from atdata._samples.layout import is_sample_type
from atdata._samples.showing import is_pillow_image


def weight_of(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 64 + len(value) * weight_of(value[0] if value else None)
    if isinstance(value, Mapping) or is_sample_type(type(value)):
        return 64 + sum(map(weight_of, fields_of(value).values()))
    if is_pillow_image(value):
        return 4 * value.width * value.height
    return getattr(value, "nbytes", None) or sys.getsizeof(value)
