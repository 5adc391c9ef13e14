"""Reading a class's annotations, once, into the kinds of its fields."""

from __future__ import annotations

import dataclasses
import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, TypeGuard, Union, get_args, get_origin, get_type_hints

from atdata._samples import extensions, kinds
from atdata._samples.anything import ANYTHING, MAX_DEPTH
from atdata._samples.extensions import Extensions
from atdata._samples.kinds import Kind, Mismatch, Refer
from atdata._samples.markers import KEY, Member, Pad, Ragged, StoredAs
from atdata.errors import SchemaError, _suggest

ABSENT: Any = dataclasses.MISSING
TOO_DEEP = f"is nested too deeply: the limit is {MAX_DEPTH} levels"


@dataclasses.dataclass(frozen=True)
class Field:
    attribute: str
    name: str
    """As stored. It differs from the attribute only in rebuilt types."""
    kind: Kind
    members: tuple[str, ...]
    batching: Ragged | Pad | None
    default: Callable[[], Any] | None
    init: bool

    @property
    def is_array(self) -> bool:
        return isinstance(self.kind, kinds.Plugged) and self.kind.field_type.stacks

    @property
    def stacks(self) -> bool:
        return self.is_array and not isinstance(self.batching, Ragged)

    @property
    def is_key(self) -> bool:
        return KEY in self.members


class Layout(Kind):
    """The kind of a packable class: a map of its fields."""

    def __init__(self, cls: type) -> None:
        self.cls, self.name = cls, cls.__name__
        self.fields: list[Field] = []
        self.plain_init = not hasattr(cls, "__post_init__") and all(
            field.init and not field.kw_only for field in dataclasses.fields(cls)
        )

    def encode(self, value: Any) -> dict[str, Any]:
        if type(value) is not self.cls:
            raise self.refuse(value)
        stored = {}
        for field in self.fields:
            try:
                stored[field.name] = field.kind.encode(getattr(value, field.attribute))
            except Mismatch as mismatch:
                raise mismatch.within(f".{field.name}") from None
        return stored

    def decode(self, stored: Any) -> Any:
        if type(stored) is not dict:
            raise self.refuse(stored)
        return self.build([self.read_field(field, stored) for field in self.fields])

    def read_field(self, field: Field, stored: Mapping[Any, Any]) -> Any:
        try:
            for name in (field.name, *field.members):
                if name in stored:
                    return field.kind.decode(stored[name])
            if field.default is not None:
                return field.default()
            if not field.init:
                return ABSENT
            names = [str(name) for name in stored]
            raise Mismatch(
                f"is missing (the sample has {', '.join(names[:20]) or 'nothing'}), and {self.name} gives "
                f"it no default.{_suggest(field.name, names[:1000])}".rstrip(".")
            )
        except Mismatch as mismatch:
            raise mismatch.within(f".{field.name}") from None

    def build(self, values: Sequence[Any]) -> Any:
        """Make a sample from its fields' values, in order."""
        if self.plain_init:
            return self.cls(*values)
        pairs = list(zip(self.fields, values, strict=True))
        try:
            sample = self.cls(**{field.attribute: value for field, value in pairs if field.init})
        except (TypeError, ValueError, AssertionError) as error:
            raise Mismatch(f"is refused by {self.name}'s constructor: {error}") from error
        # __post_init__ already ran before these were stored; what it does a second time must not count.
        for field, value in pairs:
            if value is not ABSENT:
                object.__setattr__(sample, field.attribute, value)
        return sample

    def schema(self, refer: Refer) -> Any:
        return {"ref": refer(self)}


def is_sample_type(cls: Any) -> TypeGuard[type]:
    return isinstance(cls, type) and dataclasses.is_dataclass(cls)


def layout_of(cls: type, known: Extensions | None = None) -> Layout:
    return _layout_of(cls, known or extensions.current())


@lru_cache(maxsize=512)
def _layout_of(cls: type, known: Extensions) -> Layout:
    if "__dataclass_fields__" not in vars(cls) and getattr(cls, "__annotations__", None):
        raise SchemaError(f"{cls.__name__} is no sample type. Decorate it with @atdata.packable.")
    return _Compiler(known).layout(cls)


class _Compiler:
    def __init__(self, known: Extensions) -> None:
        self._known = known
        self._named: dict[type, Any] = {}

    def layout(self, cls: type) -> Layout:
        if cls not in self._named:
            # Entered before its fields are, since one of them may refer to it.
            layout = self._named[cls] = Layout(cls)
            hints = _hints(cls)
            layout.fields = [self._field(cls, field, hints[field.name]) for field in dataclasses.fields(cls)]
        return self._named[cls]

    def _field(self, cls: type, field: dataclasses.Field[Any], annotation: Any) -> Field:
        marks = [Ragged() if mark is Ragged else mark for mark in _marks(annotation)]
        default: Any = None if field.default_factory is ABSENT else field.default_factory
        result = Field(
            attribute=field.name,
            name=next((mark.name for mark in marks if isinstance(mark, StoredAs)), field.name),
            kind=self.kind(annotation),
            members=tuple(name for mark in marks if isinstance(mark, Member) for name in mark.names),
            batching=next((mark for mark in marks if isinstance(mark, Ragged | Pad)), None),
            default=default if field.default is ABSENT else _Constant(field.default),
            init=field.init,
        )
        if Pad in marks or (isinstance(result.batching, Pad) and not result.is_array):
            raise SchemaError(
                f"{cls.__name__}.{field.name}: Pad takes a value and applies to an array that is always "
                "there, as in Annotated[NDArray, atdata.Pad(0)]."
            )
        return result

    def kind(self, annotation: Any) -> Kind:
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin in (Annotated, Final) and arguments:
            return self.kind(arguments[0])
        for field_type in self._known.field_types:
            if found := field_type.for_annotation(annotation):
                return kinds.Plugged(found)
        if annotation is Any or annotation is object:
            return ANYTHING
        if annotation is NoneType or annotation is None:
            return kinds.Choice([None])
        if annotation in kinds.SCALARS.values():
            return kinds.Scalar(annotation)
        if annotation in (dt.datetime, dt.date):
            return kinds.Moment(annotation)
        if is_sample_type(annotation):
            return self.layout(annotation)
        if isinstance(annotation, type) and issubclass(annotation, Enum):
            return self._named.setdefault(annotation, kinds.Enumeration(annotation, ANYTHING))
        for alias in ("__supertype__", "__value__"):  # NewType, and the `type` statement.
            if not arguments and hasattr(annotation, alias):
                return self.kind(getattr(annotation, alias))
        name = annotation.__name__ if isinstance(annotation, type) else str(annotation)
        failures = "." + self._known.failures
        return self._compound(annotation, origin, arguments) or kinds.Unsupported(name, failures)

    def _compound(self, annotation: Any, origin: Any, arguments: tuple[Any, ...]) -> Kind | None:
        if origin is Literal and all(type(value) in (str, int, bool, NoneType) for value in arguments):
            return kinds.Choice(arguments)
        if origin is list:
            return kinds.Items(list, self.kind(arguments[0] if arguments else Any))
        if origin is dict and len(arguments) in (0, 2):
            return kinds.Dictionary(*map(self.kind, arguments or (Any, Any)))
        if origin is tuple:
            if not hasattr(annotation, "__args__") or arguments[1:] == (...,):
                return kinds.Items(tuple, self.kind(arguments[0] if arguments else Any))
            return kinds.FixedTuple([self.kind(argument) for argument in arguments])
        if origin in (Union, UnionType):
            options: list[Any] = [self.kind(option) for option in arguments if option is not NoneType]
            if len(options) > 1 and not all(isinstance(option, kinds.Scalar) for option in options):
                return None
            kind = options[0] if len(options) == 1 else kinds.ScalarUnion(options)
            return kinds.Nullable(kind) if NoneType in arguments else kind
        return None


@dataclasses.dataclass(frozen=True)
class _Constant:
    value: Any

    def __call__(self) -> Any:
        return self.value


def _marks(annotation: Any) -> list[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return [*arguments[1:], *_marks(arguments[0])]
    return [mark for option in arguments for mark in _marks(option)] if origin in (Union, UnionType) else []


def _hints(cls: type) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        names |= {name: value for name, value in vars(base).items() if isinstance(value, type)}
        names |= vars(base).get("__atdata_names__", {}) | {base.__name__: base}
    try:
        return get_type_hints(cls, localns=names, include_extras=True)
    except (NameError, TypeError, AttributeError) as error:
        raise SchemaError(
            f"The annotations of {cls.__name__} can't be resolved: {error}. "
            "Import or define that name before the class, outside `if TYPE_CHECKING`."
        ) from error
