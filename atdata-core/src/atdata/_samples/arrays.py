"""The field type of NumPy arrays."""

from __future__ import annotations

import functools
import operator
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from atdata._samples import npy
from atdata._samples.extensions import FieldType
from atdata._samples.mismatch import Mismatch, describe


class ArrayType(FieldType):
    """Arrays whose dtype is one of `scalars`, or any dtype if there are none."""

    stacks = True

    def __init__(self, scalars: tuple[type[np.generic], ...] = ()) -> None:
        self._scalars = scalars
        self._accepted: set[np.dtype[Any]] = set()
        self.name = f"array[{'|'.join(s.__name__ for s in scalars)}]" if scalars else "array"
        self.annotation = NDArray[functools.reduce(operator.or_, scalars)] if scalars else NDArray  # type: ignore[misc]

    def for_annotation(self, annotation: Any) -> ArrayType | None:
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin is np.ndarray:
            arguments = get_args(arguments[1]) if len(arguments) == 2 else ()
        elif origin is not NDArray:
            return None
        scalar = arguments[0] if arguments else Any
        if scalar is Any or scalar is np.generic or isinstance(scalar, TypeVar):
            return ArrayType()
        options = get_args(scalar) if get_origin(scalar) in (Union, UnionType) else (scalar,)
        classes = [get_origin(option) or option for option in options]
        if any(getattr(cls, "__module__", "") not in ("numpy", "builtins") for cls in classes):
            return None
        return self.for_name(f"array[{'|'.join(_scalar_name(cls) for cls in classes)}]")

    def for_name(self, name: str) -> ArrayType | None:
        if name == "array":
            return ArrayType()
        if not (name.startswith("array[") and name.endswith("]")):
            return None
        scalars: list[Any] = [vars(np).get("bool_" if n == "bool" else n) for n in name[6:-1].split("|")]
        if all(isinstance(scalar, type) and issubclass(scalar, np.generic) for scalar in scalars):
            return ArrayType(tuple(scalars))
        return None

    def check(self, array: NDArray[Any]) -> NDArray[Any]:
        if self._scalars and array.dtype not in self._accepted:
            # Going through the name makes longlong and int64 one type.
            if not issubclass(np.dtype(array.dtype.str).type, self._scalars):
                raise Mismatch(f"is {describe(array)}", self.name)
            self._accepted.add(array.dtype)
        return array

    def encode(self, value: Any) -> bytes:
        data = npy.dump(value)
        self.check(value)
        return data

    def decode(self, stored: Any) -> NDArray[Any]:
        if isinstance(stored, bytes | memoryview):
            return self.check(npy.load(stored))
        if isinstance(stored, np.ndarray):  # From an ordinary member, such as a picture.
            return self.check(stored)
        raise Mismatch(f"is {describe(stored)}", self.name)


def _scalar_name(cls: type) -> str:
    # Two classes can be one dtype, as longlong and int64 are.
    if cls in (int, float, bool, complex, str, bytes, np.longlong, np.ulonglong):
        return np.dtype(np.dtype(cls).str).type.__name__
    return cls.__name__
