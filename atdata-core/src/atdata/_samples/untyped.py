"""Values of no declared type: `Any` fields, and samples without a class.

Plain data is stored as it is, and an array as its `.npy` bytes. What would not come back as it went
(a tuple, a date, bytes that look like an array) is stored as `{"__atdata__": [tag, data]}`.
"""

from __future__ import annotations

import datetime as dt
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from atdata import _kernel
from atdata._samples import npy
from atdata._samples.kinds import SCALARS, Dictionary, Items, Kind, Moment, Scalar, as_python
from atdata._samples.mismatch import Mismatch, describe

_TAG = "__atdata__"
MAX_DEPTH = 100


class Untyped(Kind):
    """One instance a level, so that nesting is bounded without any state."""

    name = "Any"
    numbers = (int, float)

    def __init__(self, deeper: Kind) -> None:
        self._list, self._dict = Items(list, deeper), Dictionary(deeper, deeper)
        self._plain: dict[type, Kind] = {cls: Scalar(cls) for cls in SCALARS.values()}
        self._tagged: dict[str, Kind] = {
            "tuple": Items(tuple, deeper),
            "datetime": Moment(dt.datetime),
            "date": Moment(dt.date),
            "bytes": Scalar(bytes),
            "dict": self._dict,
        }

    def __reduce__(self) -> str:
        return "UNTYPED"

    def encode(self, value: Any) -> Any:
        value = as_python(value)
        cls = type(value)
        if value is None:
            return None
        if cls in (tuple, dt.datetime, dt.date) or (cls is bytes and npy.is_array(value)):
            return {_TAG: [cls.__name__, self._tagged[cls.__name__].encode(value)]}
        if cls in self._plain:
            return self._plain[cls].encode(value)
        if cls is list:
            return self._list.encode(value)
        if isinstance(value, dict):
            stored = self._dict.encode(value)
            return stored if type(stored) is dict and _TAG not in stored else {_TAG: ["dict", stored]}
        if isinstance(value, np.ndarray):
            return npy.dump(value)
        raise Mismatch(
            f"is {describe(value)}, which would not come back as it is: convert it, or declare its type"
        )

    def decode(self, stored: Any) -> Any:
        cls = type(stored)
        if cls is bytes:
            return npy.load(stored) if npy.is_array(stored) else stored
        if cls in self._plain or stored is None or cls in (dt.datetime, np.ndarray):
            return stored
        if cls is list:
            return self._list.decode(stored)
        if cls is not dict:
            raise Mismatch(f"is {describe(stored)}, which is no type that can be read")
        match stored.get(_TAG):
            case [str(tag), data] if len(stored) == 1 and tag in self._tagged:
                return self._tagged[tag].decode(data)
        return self._dict.decode(stored)


def all_plain(values: list[Any], room: int = 8) -> bool:
    """Whether all are stored as they are, given that their ints and texts can be. It goes level by level."""
    if room and _kernel.native and _kernel.native.lists_of_numbers(values):
        return True
    classes = set(map(type, values))
    if classes <= {int, float, str, bool, NoneType}:
        return True
    if room and classes == {list}:
        return all_plain(list(chain.from_iterable(values)), room - 1)
    return bool(room) and classes == {dict} and plain_maps(values, room - 1)


def plain_maps(maps: list[Any], room: int = 8) -> bool:
    """The same of dicts that all have the same keys."""
    names = dict.fromkeys(chain.from_iterable(maps))
    alike = sum(map(len, maps)) == len(names) * len(maps) and set(map(type, names)) <= {str}
    return alike and _TAG not in names and all(all_plain([m[n] for m in maps], room) for n in names)


class _TooDeep(Kind):
    name = "Any"

    def encode(self, value: Any) -> Any:
        raise RecursionError

    def decode(self, stored: Any) -> Any:
        raise RecursionError


UNTYPED: Kind = _TooDeep()
for _ in range(MAX_DEPTH):
    UNTYPED = Untyped(UNTYPED)
