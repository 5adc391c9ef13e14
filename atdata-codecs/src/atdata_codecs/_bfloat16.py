"""The field type `NDArray[ml_dtypes.bfloat16]`.

`.npy` has no name for this dtype. An array is stored as a map, and not as the `.npy` of its bits, so that a
reader that doesn't know the type can't take those bits for numbers.
"""

from __future__ import annotations

import sys
from typing import Any, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

import atdata


class Bfloat16Array(atdata.FieldType):
    name = "array[bfloat16]"
    stacks = True

    @property
    def annotation(self) -> Any:
        return NDArray[_scalar()]  # type: ignore[misc]

    def for_annotation(self, annotation: Any) -> atdata.FieldType | None:
        # An annotation can name bfloat16 only once its library is imported.
        scalar = getattr(sys.modules.get("ml_dtypes"), "bfloat16", None)
        if scalar is None or get_origin(annotation) not in (np.ndarray, NDArray):
            return None
        last = get_args(annotation)[-1]
        return self if last is scalar or get_args(last) == (scalar,) else None

    def encode(self, value: Any) -> Any:
        if type(value) not in (np.ndarray, np.memmap) or value.dtype != _scalar():
            raise TypeError("convert it with astype(ml_dtypes.bfloat16)")
        bits = value.view(np.uint16).astype("<u2", copy=False)
        return {"dtype": "bfloat16", "shape": list(value.shape), "data": bits.tobytes()}

    def decode(self, stored: Any) -> Any:
        match stored:
            case {"dtype": "bfloat16", "shape": list(shape), "data": bytes(data)} if (
                min(shape, default=0) >= 0
            ):
                return np.frombuffer(data, "<u2").reshape(shape).astype(np.uint16).view(_scalar())
        raise TypeError("it was not written as bfloat16")


def _scalar() -> Any:
    return atdata.errors.require("ml_dtypes", extra="codecs", purpose="A bfloat16 field").bfloat16
