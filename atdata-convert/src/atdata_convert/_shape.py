"""What a column holds over the whole input, and the narrowest type that carries all of it unchanged."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np

from atdata.kit.samples import SCALARS, as_python
from atdata_arrow.tables import kind_of_listed_pictures
from atdata_convert._picture import Picture

_SCALARS = frozenset(SCALARS.values())
_PLAIN = _SCALARS | {NoneType, list, dict}
_KNOWN = _PLAIN | {dt.date, dt.datetime, np.ndarray, Picture}
_DEEPEST = 16
"""What lies deeper is `Any`."""
_LEAST, _MOST = -(1 << 63), (1 << 64) - 1


@dataclass
class Shape:
    """Summarises the values at one place: a column, the items of its lists, or the values of its dicts."""

    types: set[type] = field(default_factory=set)
    as_text: set[str] = field(default_factory=set)
    """The kinds of value seen that no field type carries exactly. They are stored as text."""
    text_for: set[type] = field(default_factory=set)
    inexact: bool = False
    """Whether there is an int that a float would round."""
    odd: bool = False
    """Whether some value can't be handed to a codec as it is."""
    dtypes: set[str] = field(default_factory=set)
    forms: set[Any] = field(default_factory=set)
    """Of arrays and pictures. Two are enough to know that they don't stack."""
    indexed: set[bool] = field(default_factory=set)
    """Of pictures."""
    items: Shape | None = None
    keys: set[type] = field(default_factory=set)
    values: Shape | None = None

    def add(self, values: list[Any], depth: int = 0) -> None:
        types = set(map(type, values))
        if not types <= _KNOWN:
            self.odd, values = True, self._without_text(list(map(_built_in, values)))
            types = set(map(type, values))

        def only(cls: type) -> list[Any]:
            return values if len(types) == 1 else [value for value in values if type(value) is cls]

        if int in types:
            ints = only(int)
            least, most = min(ints), max(ints)
            if least < _LEAST or most > _MOST:
                return self.add(self._without_text(values), depth)
            self.inexact |= max(-least, most) > 1 << 53
        self.types |= types
        self.odd |= not types <= _PLAIN or bytes in types
        if np.ndarray in types:
            self.dtypes |= {
                np.dtype(dtype.str).type.__name__ for dtype in {a.dtype for a in only(np.ndarray)}
            }
            self._add_forms({(array.shape, array.dtype.str) for array in only(np.ndarray)})
        if Picture in types:
            self._add_forms({picture.form for picture in only(Picture)})
            self.indexed |= {picture.indexed for picture in only(Picture)}
        if depth >= _DEEPEST and types & {list, dict}:
            self.types.add(object)
            self.odd = True
            return None
        if list in types:
            self.items = self.items or Shape()
            self.items.add(list(chain.from_iterable(only(list))), depth + 1)
        if dict in types:
            keys = set(chain.from_iterable(only(dict)))
            self.keys |= set(map(type, keys))
            self.odd |= "__atdata__" in keys or not self.keys <= {str}
            self.values = self.values or Shape()
            self.values.add(list(chain.from_iterable(map(dict.values, only(dict)))), depth + 1)
        return None

    def _without_text(self, values: list[Any]) -> list[Any]:
        kept = []
        for value in values:
            if kind := _needs_text(value):
                self.as_text.add(kind)
                self.text_for.add(dt.datetime if isinstance(value, dt.datetime) else type(value))
                self.odd = True
            else:
                kept.append(value)
        return kept

    def _add_forms(self, forms: set[Any]) -> None:
        self.forms = set(list(self.forms | forms)[:2])

    def merge(self, other: Shape) -> None:
        self.types |= other.types
        self.as_text |= other.as_text
        self.text_for |= other.text_for
        self.dtypes |= other.dtypes
        self.keys |= other.keys
        self.indexed |= other.indexed
        self.inexact |= other.inexact
        self.odd |= other.odd
        self._add_forms(other.forms)
        if other.items:
            self.items = self.items or Shape()
            self.items.merge(other.items)
        if other.values:
            self.values = self.values or Shape()
            self.values.merge(other.values)

    def within(self) -> list[Shape]:
        """Return this shape, and all below it."""
        return [self, *(shape for inner in (self.items, self.values) if inner for shape in inner.within())]

    def _all_text(self, in_dict: bool) -> bool:
        """One id that is too long makes text of its column, but not of its neighbours in a dict."""
        return bool(self.text_for) and not in_dict and self.types - {NoneType} <= self.text_for

    def described(self, in_dict: bool = False, inner: bool = False) -> Any:
        """Return the type as a schema spells it."""
        types = set() if self._all_text(in_dict) else self.types - {NoneType}
        types |= {str} if self.text_for else set()
        if types == {int, float} and not self.inexact and not in_dict:
            types = {float}
        described: Any
        if len(types) > 1 and types <= _SCALARS:
            described = {"union": sorted(cls.__name__ for cls in types)}
        elif types == {list} and self.items:
            described = {"list": self.items.described(in_dict, True)}
        elif types == {dict} and self.values:
            key = "int" if self.keys == {int} else "str" if self.keys <= {str} else "Any"
            described = {"dict": [key, self.values.described(True, True)]}
        elif types == {np.ndarray} and len(self.dtypes) == 1:
            described = f"array[{min(self.dtypes)}]"
        elif types == {Picture} and inner:
            described = kind_of_listed_pictures().schema(lambda kind: 0)
        elif types in ({np.ndarray}, {Picture}):
            described = "array"
        elif len(types) == 1 and types <= _KNOWN:
            described = types.pop().__name__
        else:
            return "Any"
        return {"optional": described} if NoneType in self.types else described

    def conformed(self, value: Any, in_dict: bool = False) -> Any:
        """Return a value as one of the type that `described` gives."""
        value = _built_in(value)
        if type(value) is list and self.items:
            return [self.items.conformed(item, in_dict) for item in value]
        if type(value) is dict and self.values:
            return {key: self.values.conformed(item, True) for key, item in value.items()}
        if self.text_for and value is not None and (self._all_text(in_dict) or _needs_text(value)):
            return value.isoformat() if isinstance(value, dt.datetime) else str(value)
        return value


def _built_in(value: Any) -> Any:
    """Return the equal of a NumPy or pandas value among Python's own types, if it has one."""
    if type(value) in _KNOWN:
        return value
    if isinstance(value, dt.datetime) and not getattr(value, "nanosecond", 0):
        return dt.datetime.combine(value.date(), value.timetz())
    if isinstance(value, Mapping):
        return dict(value)
    return bytes(value) if isinstance(value, bytearray) else as_python(value)


def _needs_text(value: Any) -> str | None:
    if type(value) is int:
        return None if _LEAST <= value <= _MOST else "integers of over 64 bits"
    if isinstance(value, dt.datetime):
        return "times in nanoseconds" if getattr(value, "nanosecond", 0) else None
    kinds = {Decimal: "decimals", dt.time: "times of day", dt.timedelta: "durations", UUID: "UUIDs"}
    return next((kind for cls, kind in kinds.items() if isinstance(value, cls)), None)
