"""The classes that samples are instances of."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeVar, dataclass_transform

import numpy as np

from atdata._samples import extensions, showing
from atdata._samples.annotations import keep_names
from atdata._samples.kinds import Kind
from atdata._samples.layout import TOO_DEEP, is_generated, is_sample_type, layout_of
from atdata._samples.markers import KEY
from atdata._samples.mismatch import Mismatch, describe
from atdata._samples.untyped import MAX_DEPTH, UNTYPED
from atdata.errors import SchemaError, _suggest

C = TypeVar("C", bound=type)

AS_IN_A_DICT = ("keys", "values", "items", "get")
"""What `__getattr__` serves. As methods, they would hide fields of these names, or become their defaults."""


class PackableSample:
    """A base class that, under `@dataclass`, does what `packable` does, visibly to type checkers."""

    __slots__ = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _prepare(cls)

    if TYPE_CHECKING:  # `_prepare` adds these to each class that has none of its own.

        def __getitem__(self, name: str, /) -> Any: ...
        def __setitem__(self, name: str, value: Any, /) -> None: ...
        def __contains__(self, name: object, /) -> bool: ...

    @property
    def packed(self) -> bytes:
        """The sample as one msgpack map of field name to value."""
        return extensions.current().codecs["msgpack"].encode(to_plain(kind_of(type(self)), self))

    @property
    def as_wds(self) -> dict[str, Any]:
        """The sample as `webdataset.TarWriter` takes it, under its own key or else a new unique one."""
        fields = () if isinstance(self, dict) else layout_of(type(self)).fields
        keys = [getattr(self, field.attribute) for field in fields if field.is_key]
        key = dict.get(self, KEY) if isinstance(self, dict) else next(iter(keys), None)
        key = key if isinstance(key, str) and key else uuid.uuid4().hex
        return {KEY: key, "msgpack": PackableSample.packed.fget(self)}  # type: ignore[attr-defined]

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the sample whose `packed` is `data`."""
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
    _prepare(cls)
    if "__dataclass_fields__" not in vars(cls):
        dataclasses.dataclass(cls)
    fields = {field.name for field in dataclasses.fields(cls)}
    for name in ("packed", "as_wds", "from_bytes"):
        if name not in fields and not hasattr(cls, name):
            setattr(cls, name, vars(PackableSample)[name])
    return cls


def _prepare(cls: type) -> None:
    keep_names(cls)
    showing.prepare(cls)
    # The __eq__ that dataclasses generate raises on arrays.
    if "__eq__" not in vars(cls) or is_generated(cls, "__eq__"):
        cls.__eq__ = _equal_samples  # type: ignore[method-assign, assignment]
    # A class with its own ways keeps them.
    if "__atdata_attributes__" in vars(cls) or not any(hasattr(cls, name) for name in _BY_NAME):
        for name, method in _BY_NAME.items():
            setattr(cls, name, method)


def _attributes(sample: Any) -> dict[str, str]:
    """Map stored names to attributes. They differ only in types that were made from a schema."""
    stored = getattr(type(sample), "__atdata_attributes__", None)
    return stored or {field.name: field.name for field in dataclasses.fields(sample)}


def _field(self: Any, name: str) -> Any:
    return getattr(self, _attributes(self)[name])


def _set_field(self: Any, name: str, value: Any) -> None:
    setattr(self, _attributes(self).get(name, name), value)


def _has_field(self: Any, name: Any) -> bool:
    return name in iter(self) if type(self).__iter__ else name in _attributes(self)


def _missing_attribute(self: Any, name: str) -> Any:
    if is_sample_type(type(self)) and not name.startswith("__") and not hasattr(type(self), name):
        attributes = _attributes(self)
        if name in AS_IN_A_DICT and name not in attributes and type(self).__iter__ is None:
            return getattr({key: getattr(self, value) for key, value in attributes.items()}, name)
        name = attributes.get(name, name)
    return object.__getattribute__(self, name)


# Without `__iter__ = None`, Python would iterate by asking for item 0.
_BY_NAME = {
    "__getitem__": _field,
    "__setitem__": _set_field,
    "__contains__": _has_field,
    "__getattr__": _missing_attribute,
    "__iter__": None,
}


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
    if is_sample_type(type(a)) and is_generated(type(a), "__eq__"):
        return _equal_samples(a, b) is True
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

    __repr__ = showing.dict_repr
    _repr_html_ = showing.as_html
    packed = PackableSample.packed
    as_wds = PackableSample.as_wds


def kind_of(sample_type: type) -> Kind:
    if issubclass(sample_type, Mapping):
        return UNTYPED
    if not is_sample_type(sample_type):
        raise SchemaError(
            f"{sample_type.__name__} is no sample type. Use a class under @atdata.packable, or a dict."
        )
    return layout_of(sample_type)


def to_plain(kind: Kind, sample: Any) -> Any:
    """Check a sample, and return it as plain data."""
    try:
        plain = kind.encode(sample)
        if kind.recursive:  # Reading takes more of the stack than writing.
            _check_depth(plain, MAX_DEPTH)
        return plain
    except Mismatch as mismatch:
        raise SchemaError(mismatch.explain(kind.name)) from mismatch.__cause__
    except RecursionError:
        raise SchemaError(f"the sample {TOO_DEEP}.") from None


def _check_depth(plain: Any, room: int) -> None:
    if type(plain) is dict:
        plain, room = list(plain.values()), room - 1
    if room < 0:
        raise RecursionError
    for item in plain if type(plain) is list else ():
        _check_depth(item, room)


def from_plain(kind: Kind, stored: Any) -> Any:
    try:
        return kind.decode(stored)
    except Mismatch as mismatch:
        raise SchemaError(mismatch.explain(kind.name)) from mismatch.__cause__
    except RecursionError:
        raise SchemaError(f"the sample {TOO_DEEP}.") from None
