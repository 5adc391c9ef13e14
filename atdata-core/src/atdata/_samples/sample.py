"""The classes that samples are instances of."""

from __future__ import annotations

import dataclasses
import inspect
import re
import sys
import uuid
from collections.abc import Mapping
from types import FrameType, MappingProxyType
from typing import Any, Self, TypeVar, dataclass_transform

import numpy as np

from atdata._samples import extensions
from atdata._samples.anything import ANYTHING
from atdata._samples.kinds import Kind, Mismatch, describe
from atdata._samples.layout import TOO_DEEP, is_sample_type, layout_of
from atdata.errors import SchemaError, _suggest

C = TypeVar("C", bound=type)


class PackableSample:
    """A base class that, under `@dataclass`, does what `packable` does, visibly to type checkers."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _prepare(cls, sys._getframe(1))

    @property
    def packed(self) -> bytes:
        """The sample as one msgpack map of field name to value."""
        return extensions.current().codecs["msgpack"].encode(to_plain(kind_of(type(self)), self))

    @property
    def as_wds(self) -> dict[str, Any]:
        """The sample as `webdataset.TarWriter` takes it, under a new unique key."""
        return {"__key__": uuid.uuid4().hex, "msgpack": PackableSample.packed.fget(self)}  # type: ignore[attr-defined]

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The inverse of `packed`."""
        try:
            stored = extensions.current().codecs["msgpack"].decode(data)
        except Exception as error:
            raise SchemaError(f"{describe(data)} is no packed {cls.__name__}: {error!r}.") from error
        return from_plain(kind_of(cls), stored)


@dataclass_transform(field_specifiers=(dataclasses.field,))
def packable(cls: C) -> C:
    """Make a class a sample type: a dataclass with `packed`, `as_wds` and `from_bytes`.

    >>> @packable
    ... class Review:
    ...     text: str
    ...     stars: int = 3
    >>> Review.from_bytes(Review("fine").packed)
    Review(text='fine', stars=3)
    """
    _prepare(cls, sys._getframe(1))
    if "__dataclass_fields__" not in vars(cls):
        dataclasses.dataclass(cls)
    fields = {field.name for field in dataclasses.fields(cls)}
    for name in ("packed", "as_wds", "from_bytes"):
        if name not in fields and not hasattr(cls, name):
            setattr(cls, name, vars(PackableSample)[name])
    return cls


def _prepare(cls: type, frame: FrameType) -> None:
    # Annotations may be text. What they name is gone once a function returns, and is never there in a
    # worker that got the class by value, so it is kept with the class.
    scope = {**frame.f_globals, **frame.f_locals}
    annotations = inspect.get_annotations(cls) if sys.version_info < (3, 14) else {}
    words = re.findall(r"\w+", " ".join(map(str, annotations.values())))
    names = {word: scope[word] for word in words if word in scope and _can_annotate(scope[word])}
    cls.__atdata_names__ = vars(cls).get("__atdata_names__", {}) | names  # type: ignore[attr-defined]
    # The __eq__ that dataclasses generate raises on arrays.
    code = getattr(vars(cls).get("__eq__"), "__code__", None)
    if code is None or code.co_filename == "<string>":
        cls.__eq__ = _equal_samples  # type: ignore[method-assign, assignment]


def _can_annotate(value: Any) -> bool:
    return inspect.isclass(value) or inspect.ismodule(value) or type(value).__module__ in ("typing", "types")


def _equal_samples(self: Any, other: Any) -> Any:
    if type(self) is not type(other):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(self) if field.compare]
    return all(same(getattr(self, name), getattr(other, name)) for name in names)


def same(a: Any, b: Any) -> bool:
    """Equality that compares arrays whole, and takes NaN as equal to itself."""
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape):
            return False
        if a.dtype == b.dtype and not a.dtype.hasobject and a.tobytes() == b.tobytes():
            return True
        return a.dtype.names == b.dtype.names and bool(np.all((a == b) | ((a != a) & (b != b))))
    if isinstance(a, list | tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(value, b[key]) for key, value in a.items())
    return bool(a == b or (a != a and b != b))


class DictSample(dict[str, Any]):
    """A sample without a class. Its fields are keys and attributes: `sample["label"]`, `sample.label`.

    `sample["__key__"]` is its key in the shard, which is not listed among the fields.
    """

    _aliases: Mapping[str, Any] = MappingProxyType({})

    def __missing__(self, name: str) -> Any:
        return self._aliases[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._aliases

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"The sample has no field {name!r}.{_suggest(name, map(str, self))}")

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __eq__(self, other: object) -> bool:
        return same(self, other) if isinstance(other, dict) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"DictSample({super().__repr__()})"

    packed = PackableSample.packed
    as_wds = PackableSample.as_wds


def kind_of(sample_type: type) -> Kind:
    if issubclass(sample_type, dict):
        return ANYTHING
    if not is_sample_type(sample_type):
        raise SchemaError(
            f"{sample_type.__name__} is no sample type. Use a class under @atdata.packable, or a dict."
        )
    return layout_of(sample_type)


def to_plain(kind: Kind, sample: Any) -> Any:
    """Check a sample, and return it as plain data."""
    try:
        return kind.encode(sample)
    except Mismatch as mismatch:
        raise SchemaError(mismatch.explain(kind.name)) from mismatch.__cause__
    except RecursionError:
        raise SchemaError(f"the sample {TOO_DEEP}.") from None


def from_plain(kind: Kind, stored: Any) -> Any:
    try:
        return kind.decode(stored)
    except Mismatch as mismatch:
        raise SchemaError(mismatch.explain(kind.name)) from mismatch.__cause__
    except RecursionError:
        raise SchemaError(f"the sample {TOO_DEEP}.") from None
