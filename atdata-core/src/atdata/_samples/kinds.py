"""Checking values against their declared types, on the way to plain data and back."""

from __future__ import annotations

import datetime as dt
import re
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from atdata._samples.extensions import FieldType
from atdata._samples.mismatch import Mismatch, Unreadable, describe
from atdata.errors import AtdataError

SCALARS: dict[str, type] = {"str": str, "bytes": bytes, "int": int, "float": float, "bool": bool}
_NANOSECONDS = re.compile(r"\.[0-9]{6}0*[1-9]")
PLAIN_KEYS = frozenset((*SCALARS.values(), type(None)))

Refer = Callable[["Kind"], int]
"""Gives a named type's number in the schema that is being written."""


def untagged(stored: Any) -> Any:
    """Return the data of a tuple or a date that was written with no declared type (see `untyped`)."""
    match stored:
        case {"__atdata__": ["tuple" | "date" | "datetime", data]}:
            return data
    return stored


def as_python(value: Any) -> Any:
    """NumPy scalars pass as their Python kind."""
    return value.item() if isinstance(value, np.generic) and value.dtype.kind in "biufUS" else value


class Kind(ABC):
    """One declared type."""

    name: str
    wire: Any = Any
    """A type under which msgspec alone checks the value and gives the final result, or `Any`."""
    numbers: tuple[type, ...] = ()
    """Numbers of these types are stored as they are, if they fit 64 bits."""
    recursive = False
    """Whether it holds a type that holds itself, so that only the values bound the nesting."""

    @abstractmethod
    def encode(self, value: Any) -> Any: ...

    @abstractmethod
    def decode(self, stored: Any) -> Any: ...

    def schema(self, refer: Refer) -> Any:
        return self.name

    def refuse(self, value: Any) -> Mismatch:
        return Mismatch(f"is {describe(value)}", self.name)


class Scalar(Kind):
    def __init__(self, cls: type) -> None:
        self.name, self.wire = cls.__name__, cls
        self.numbers = (cls,) if cls in (int, float) else ()

    def encode(self, value: Any) -> Any:
        if type(value) is not self.wire:
            given, value = as_python(value), self.decode(value)
            if type(given) is int and value != given:
                raise Mismatch(f"is {describe(given)}, which a float can't hold exactly", self.name)
        if type(value) is str and not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise Mismatch(f"is {describe(value)}, which has a lone surrogate: use bytes") from None
        elif type(value) is int and not -(1 << 63) <= value < 1 << 64:
            raise Mismatch(f"is {describe(value)}, which needs more than 64 bits: use a str")
        return value

    def decode(self, stored: Any) -> Any:
        if type(stored) is self.wire:
            return stored
        value = as_python(stored)
        if type(value) is self.wire:
            return value
        if self.wire is float and type(value) is int and value.bit_length() < 1024:
            return float(value)
        raise self.refuse(stored)


class Nullable(Kind):
    def __init__(self, inner: Kind) -> None:
        self.inner, self.name = inner, f"{inner.name} | None"
        self.wire = Any if inner.wire is Any else inner.wire | None

    def encode(self, value: Any) -> Any:
        if value is None:
            return None
        stored = self.inner.encode(value)
        if stored is None:
            raise Mismatch(f"is {describe(value)}, which would come back as None", self.name)
        return stored

    def decode(self, stored: Any) -> Any:
        return None if stored is None else self.inner.decode(stored)

    def schema(self, refer: Refer) -> Any:
        return {"optional": self.inner.schema(refer)}


def required(kind: Kind) -> Kind:
    return kind.inner if isinstance(kind, Nullable) else kind


class ScalarUnion(Kind):
    def __init__(self, options: Sequence[Scalar]) -> None:
        self.options = {option.wire: option for option in options}
        self.name = " | ".join(sorted(option.name for option in options))

    def _option(self, value: Any) -> Scalar:
        cls = type(as_python(value))
        option = self.options.get(cls) or (self.options.get(float) if cls is int else None)
        if option is None:
            raise self.refuse(value)
        return option

    def encode(self, value: Any) -> Any:
        return self._option(value).encode(value)

    def decode(self, stored: Any) -> Any:
        return self._option(stored).decode(stored)

    def schema(self, refer: Refer) -> Any:
        return {"union": self.name.split(" | ")}


def convert_each(converters: Iterable[Callable[[Any], Any]], values: Iterable[Any]) -> list[Any]:
    results: list[Any] = []
    try:
        results.extend(convert(value) for convert, value in zip(converters, values, strict=False))
    except Mismatch as mismatch:
        raise mismatch.within(f"[{len(results)}]") from None
    return results


class Items(Kind):
    """`list[X]` or `tuple[X, ...]`."""

    def __init__(self, container: Any, item: Kind) -> None:
        self.container, self.item = container, item
        self.name = f"list[{item.name}]" if container is list else f"tuple[{item.name}, ...]"
        if container is list and item.wire is not Any:
            self.wire = list[item.wire]  # type: ignore[name-defined]

    def encode(self, value: Any) -> Any:
        if type(value) is not self.container:
            raise self.refuse(value)
        if self._numbers(value) and (
            type(value[0]) is float or (min(value) >= -(1 << 63) and max(value) < 1 << 64)
        ):
            return list(value)
        return convert_each([self.item.encode] * len(value), value)

    def _numbers(self, values: Any) -> bool:
        """Whether all are of one type that is stored as it is. Tokens are too many to ask one by one."""
        first = type(values[0]) if values else None
        return first in self.item.numbers and set(map(type, values)) == {first}

    def decode(self, stored: Any) -> Any:
        if type(stored) is not list and type(stored := untagged(stored)) is not list:
            raise self.refuse(stored)
        if self._numbers(stored):
            return self.container(stored)
        return self.container(convert_each([self.item.decode] * len(stored), stored))

    def schema(self, refer: Refer) -> Any:
        return {"list" if self.container is list else "tuple_of": self.item.schema(refer)}


class FixedTuple(Kind):
    def __init__(self, items: Sequence[Kind]) -> None:
        self.items, self.name = items, f"tuple[{', '.join(item.name for item in items)}]"

    def encode(self, value: Any) -> Any:
        if type(value) is not tuple or len(value) != len(self.items):
            raise self.refuse(value)
        return convert_each([item.encode for item in self.items], value)

    def decode(self, stored: Any) -> Any:
        stored = untagged(stored)
        if type(stored) not in (list, tuple) or len(stored) != len(self.items):
            raise self.refuse(stored)
        return tuple(convert_each([item.decode for item in self.items], stored))

    def schema(self, refer: Refer) -> Any:
        return {"tuple": [item.schema(refer) for item in self.items]}


class Dictionary(Kind):
    """Stored as a map, or as a list of pairs when a key is no scalar."""

    def __init__(self, key: Kind, value: Kind) -> None:
        self.key, self.value, self.name = key, value, f"dict[{key.name}, {value.name}]"
        if key.wire in (str, int) and value.wire is not Any:
            self.wire = dict[key.wire, value.wire]  # type: ignore[name-defined]

    def encode(self, value: Any) -> Any:
        if not isinstance(value, dict) or not (type(value) is dict or hasattr(value, "_aliases")):
            raise self.refuse(value)
        pairs = _convert_pairs(self.key.encode, self.value.encode, value.items())
        return dict(pairs) if all(type(key) in PLAIN_KEYS for key, _ in pairs) else pairs

    def decode(self, stored: Any) -> Any:
        if type(stored) is dict:
            pairs: Any = stored.items()
        elif stored and type(stored) is list and all(type(p) is list and len(p) == 2 for p in stored):
            pairs = stored
        else:
            raise self.refuse(stored)
        try:
            return dict(_convert_pairs(self.key.decode, self.value.decode, pairs))
        except TypeError:  # A key that can't be hashed.
            raise self.refuse(stored) from None

    def schema(self, refer: Refer) -> Any:
        return {"dict": [self.key.schema(refer), self.value.schema(refer)]}


def _convert_pairs(
    convert_key: Callable[[Any], Any], convert_value: Callable[[Any], Any], pairs: Iterable[Any]
) -> list[Any]:
    results = []
    for key, value in pairs:
        try:
            results.append([convert_key(key), convert_value(value)])
        except Mismatch as mismatch:
            raise mismatch.within(f"[{reprlib.repr(key)}]") from None
    return results


class Choice(Kind):
    """`Literal[...]`."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values, self.name = list(values), f"Literal[{', '.join(map(repr, values))}]"

    def encode(self, value: Any) -> Any:
        value = as_python(value)
        if not any(type(value) is type(option) and value == option for option in self.values):
            raise self.refuse(value)
        return value

    def decode(self, stored: Any) -> Any:
        return self.encode(stored)

    def schema(self, refer: Refer) -> Any:
        return {"literal": self.values}


class Enumeration(Kind):
    """Stored by value, which `values` checks."""

    def __init__(self, cls: type[Enum], values: Kind) -> None:
        self.cls, self.values, self.name = cls, values, cls.__name__

    def encode(self, value: Any) -> Any:
        if type(value) is not self.cls:
            raise self.refuse(value)
        return self.values.encode(value.value)

    def decode(self, stored: Any) -> Any:
        value = self.values.decode(stored)
        try:
            member = self.cls(value)
        except (ValueError, TypeError):
            raise self.refuse(value) from None
        if isinstance(value, int | float) and type(member.value) is not type(value):  # True is not 1.
            raise self.refuse(value)
        return member

    def schema(self, refer: Refer) -> Any:
        return {"ref": refer(self)}


class Moment(Kind):
    """A `date` or `datetime`, as ISO 8601 text, followed by `[Area/City]` if it has such a zone."""

    def __init__(self, cls: type[dt.date]) -> None:
        self.cls, self.name = cls, cls.__name__

    def encode(self, value: Any) -> Any:
        if type(value) is not self.cls:
            raise self.refuse(value)
        zone = getattr(value, "tzinfo", None)
        return value.isoformat() + (f"[{zone.key}]" if isinstance(zone, ZoneInfo) and zone.key else "")

    def decode(self, stored: Any) -> Any:
        if type(stored) is self.cls:  # Other programs write msgpack timestamps.
            return stored
        try:
            text, _, zone = untagged(stored).removesuffix("]").partition("[")
            if len(text) > 26 and _NANOSECONDS.search(text):
                raise ValueError  # `fromisoformat` would drop them.
            value: Any = self.cls.fromisoformat(text)
            if zone:
                zoned = value.replace(tzinfo=ZoneInfo(zone))
                for candidate in (zoned, zoned.replace(fold=1)):
                    if candidate.utcoffset() == value.utcoffset():
                        return candidate
        except (AttributeError, TypeError, ValueError, KeyError, OSError):
            raise self.refuse(stored) from None
        return value


class Plugged(Kind):
    """A type that a `FieldType` serves."""

    def __init__(self, field_type: FieldType) -> None:
        self.field_type, self.name = field_type, field_type.name

    def _call(self, convert: Callable[[Any], Any], value: Any) -> Any:
        try:
            return convert(value)
        except (Mismatch, AtdataError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and convert == self.field_type.decode:
                raise Unreadable.because(f"the stored {self.name}", error) from error
            raise Mismatch(f"is {describe(value)} ({error})", self.name) from error

    def encode(self, value: Any) -> Any:
        return self._call(self.field_type.encode, value)

    def decode(self, stored: Any) -> Any:
        return self._call(self.field_type.decode, stored)

    def schema(self, refer: Refer) -> Any:
        package = type(self.field_type).__module__.partition(".")[0]
        return self.name if package == "atdata" else {"plugin": self.name, "package": package}


class Unsupported(Kind):
    """A type that can't be stored. What a `map` returns may have such fields, as long as it isn't."""

    def __init__(self, name: str, note: str) -> None:
        self.name, self.note = name, note

    def refuse(self, value: Any = None) -> Mismatch:
        return Mismatch(
            f"has the type {self.name}, which can't be stored. Use a supported type, or install a plugin "
            f"that adds it (the extra codecs adds PIL images and bfloat16){self.note}".rstrip(".")
        )

    def encode(self, value: Any) -> Any:
        raise self.refuse()

    def decode(self, stored: Any) -> Any:
        raise self.refuse()

    def schema(self, refer: Refer) -> Any:
        raise self.refuse()


class Misdeclared(Unsupported):
    def __init__(self, problem: str) -> None:
        super().__init__("misdeclared", problem)

    def refuse(self, value: Any = None) -> Mismatch:
        return Mismatch(self.note)
