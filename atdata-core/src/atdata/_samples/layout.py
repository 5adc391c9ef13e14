"""Reading a class's annotations, once, into the kinds of its fields."""

from __future__ import annotations

import copy
import dataclasses
import datetime as dt
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum
from functools import cached_property, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, TypeGuard, Union, get_args, get_origin

from atdata._samples import extensions, file_tracker, kinds
from atdata._samples.annotations import behind_alias, hints_of, marks_of
from atdata._samples.extensions import Extensions
from atdata._samples.kinds import Kind, Refer
from atdata._samples.links import Held, Links, linked
from atdata._samples.markers import KEY, ClassNames, Member, Pad, Ragged, StoredAs
from atdata._samples.media import Linked, marked, media_in, tracked_file
from atdata._samples.mismatch import Mismatch
from atdata._samples.untyped import MAX_DEPTH, UNTYPED
from atdata.errors import SchemaError, _suggest

ABSENT: Any = dataclasses.MISSING
_NONE_GIVEN: Mapping[str, Any] = {}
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
    when_absent: Callable[[], Any]
    """The default, or `ABSENT` where the constructor has a say: see `SampleLayout.build`."""
    classes: tuple[str, ...]

    @property
    def is_array(self) -> bool:
        return isinstance(self.kind, kinds.Plugged) and self.kind.field_type.stacks

    @property
    def stacks(self) -> bool:
        return self.is_array and not isinstance(self.batching, Ragged)

    @property
    def is_key(self) -> bool:
        return KEY in self.members


class SampleLayout(Kind):
    """The kind of a packable class: a map of its fields."""

    def __init__(self, cls: type) -> None:
        self.cls, self.name = cls, cls.__name__
        self.fields: list[Field] = []
        self.links: Links | None = None
        fields, signature = dataclasses.fields(cls), inspect.signature(cls)
        self.inert = (
            is_generated(cls, "__init__")
            and not hasattr(cls, "__post_init__")
            and set(signature.parameters) == {field.name for field in fields}
        )
        """Whether the constructor only stores its arguments, so that a batch needs no samples."""
        self.plain_init = self.inert and not any(field.kw_only for field in fields)
        """Whether it also takes them by position, and none is left to `links`."""
        try:
            signature.bind(**{field.name: None for field in fields if field.init})
            self._constructible = True
        except TypeError:  # It wants something that isn't stored, such as an InitVar.
            self._constructible = False

    @cached_property
    def marked(self) -> frozenset[str]:
        """The names of the fields that have a marker, at any depth."""
        return frozenset(field.name for field in self.fields if any(media_in(field.kind)))

    def encode(self, value: Any, given: Mapping[str, Any] = _NONE_GIVEN) -> dict[str, Any]:
        """`given` has the stored values of fields that need no encoding."""
        if type(value) is not self.cls:
            raise self.refuse(value)
        if self.links and (tracker := file_tracker.current.get()) and tracker.storing:
            values = {field.name: getattr(value, field.attribute) for field in self.fields}
            names = (field.name for field in self.fields if isinstance(kinds.required(field.kind), Linked))
            files = {name: file for name in names if (file := tracked_file(values[name]))}
            given = {name: file.data for name, file in self.links.kept(values, files).items()} | {**given}
        stored = {}
        for field in self.fields:
            try:
                stored[field.name] = (
                    given[field.name]
                    if field.name in given
                    else field.kind.encode(getattr(value, field.attribute))
                )
            except Mismatch as mismatch:
                raise mismatch.within(f".{field.name}") from mismatch.__cause__
            except AttributeError:
                if hasattr(value, field.attribute):
                    raise
                raise Mismatch("was never set").within(f".{field.name}") from None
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
            if field.default is not None or not field.init:
                return field.when_absent()
            names = [str(name) for name in stored]
            raise Mismatch(
                f"is missing (the sample has {', '.join(names[:20]) or 'nothing'}), and {self.name} gives "
                f"it no default.{_suggest(field.name, names[:1000])}".rstrip(".")
            )
        except Mismatch as mismatch:
            raise mismatch.within(f".{field.name}") from mismatch.__cause__

    def build(self, values: Sequence[Any], raw: Collection[str] = ()) -> Any:
        """Make a sample from its fields' values, in order.

        `__post_init__` ran before a value was stored, so what it does to it a second time doesn't count.
        It does count for values that are `ABSENT`, and for the `raw` fields, from ordinary members.
        """
        if self.plain_init:
            return self.cls(*values)
        if self.links:
            filled = zip(self.fields, values, strict=True)
            known = self.links.resolved([f.default() if v is ABSENT and f.default else v for f, v in filled])
            values = [ABSENT if old is ABSENT else new for old, new in zip(values, known, strict=True)]
        pairs = list(zip(self.fields, values, strict=True))
        if self.inert:
            return self.cls(**{field.attribute: value for field, value in pairs})
        if self._constructible:
            sample = self._construct(pairs)
            pairs = [(f, v) for f, v in pairs if v is not ABSENT and not (f.init and f.attribute in raw)]
        else:
            sample = object.__new__(self.cls)
        for field, value in pairs:
            object.__setattr__(sample, field.attribute, _or_default(field, value))
        return sample

    def _construct(self, pairs: list[tuple[Field, Any]]) -> Any:
        # Copies, because __post_init__ may change an array or a list in place.
        arguments = {
            f.attribute: _or_default(f, v if v is ABSENT else copy.copy(v)) for f, v in pairs if f.init
        }
        try:
            return self.cls(**arguments)
        except Exception as error:
            raise Mismatch(f"is refused by {self.name}'s constructor ({error!r})") from error

    def schema(self, refer: Refer) -> Any:
        return {"ref": refer(self)}


def _or_default(field: Field, value: Any) -> Any:
    if value is not ABSENT:
        return value
    if field.default is None:
        raise Mismatch("is missing, and has no default").within(f".{field.name}")
    return field.default()


def _absent() -> Any:
    return ABSENT


def is_generated(cls: type, method: str) -> bool:
    """Whether `dataclass` wrote this method, not the class's author."""
    code = getattr(getattr(cls, method), "__code__", None)
    return code is not None and code.co_qualname.startswith("__create_fn__.")


def is_sample_type(cls: Any) -> TypeGuard[type]:
    return isinstance(cls, type) and dataclasses.is_dataclass(cls)


def layout_of(cls: type, known: Extensions | None = None) -> SampleLayout:
    return _layout_of(cls, known or extensions.current())


@lru_cache(maxsize=512)
def _layout_of(cls: type, known: Extensions) -> SampleLayout:
    if "__dataclass_fields__" not in vars(cls) and getattr(cls, "__annotations__", None):
        raise SchemaError(f"{cls.__name__} is no sample type. Decorate it with @atdata.packable.")
    compiler = _Compiler(known)
    try:
        layout = compiler.layout(cls)
    except RecursionError:
        raise SchemaError(
            f"{cls.__name__} has a type alias that holds itself, which can't be stored. Use Any, or a "
            "packable class that holds itself."
        ) from None
    layout.recursive = compiler.recursive
    return layout


class _Compiler:
    def __init__(self, known: Extensions) -> None:
        self._known = known
        self._named: dict[type, Any] = {}
        self._open: list[type] = []
        self.recursive = False

    def layout(self, cls: type) -> SampleLayout:
        self.recursive |= cls in self._open
        if cls not in self._named:
            # Entered before its fields are, since one of them may refer to it.
            layout = self._named[cls] = SampleLayout(cls)
            hints = hints_of(cls)
            self._open.append(cls)
            fields = [self._field(layout, f, hints[f.name]) for f in dataclasses.fields(cls)]
            held = [n for n, own in enumerate(fields) if Held in map(type, marks_of(hints[own.attribute]))]
            layout.fields, layout.links = linked(fields, held)
            layout.plain_init &= layout.links is None
            self._open.pop()
        return self._named[cls]

    def _field(self, owner: SampleLayout, field: dataclasses.Field[Any], annotation: Any) -> Field:
        marks = [Ragged() if mark is Ragged else mark for mark in marks_of(annotation)]
        # Not `is`: a class that was pickled by value brings its own copy of the sentinel.
        factory: Any = None if type(field.default_factory) is type(ABSENT) else field.default_factory
        default = factory if type(field.default) is type(ABSENT) else _Constant(field.default)
        result = Field(
            attribute=field.name,
            name=next((mark.name for mark in marks if isinstance(mark, StoredAs)), field.name),
            kind=self.kind(annotation),
            members=tuple(name for mark in marks if isinstance(mark, Member) for name in mark.names),
            batching=next((mark for mark in marks if isinstance(mark, Ragged | Pad)), None),
            default=default,
            init=field.init,
            when_absent=default if default and owner.inert else _absent,
            classes=next((mark.names for mark in marks if isinstance(mark, ClassNames)), ()),
        )
        if Pad in marks or (isinstance(result.batching, Pad) and not result.is_array):
            raise SchemaError(
                f"{owner.name}.{field.name}: Pad takes a value and applies to an array that is always "
                "there, as in Annotated[NDArray, atdata.Pad(0)]."
            )
        return result

    def kind(self, annotation: Any) -> Kind:
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin in (Annotated, Final) and arguments:
            return marked(self.kind(arguments[0]), arguments[1:])
        for field_type in self._known.field_types:
            if found := field_type.for_annotation(annotation):
                return kinds.Plugged(found)
        if annotation is Any or annotation is object:
            return UNTYPED
        if annotation is NoneType or annotation is None:
            return kinds.Choice([None])
        if annotation in kinds.SCALARS.values():
            return kinds.Scalar(annotation)
        if annotation in (dt.datetime, dt.date):
            return kinds.Moment(annotation)
        if is_sample_type(annotation):
            return self.layout(annotation)
        if isinstance(annotation, type) and issubclass(annotation, Enum):
            return self._named.setdefault(annotation, kinds.Enumeration(annotation, UNTYPED))
        if (meant := behind_alias(annotation)) is not annotation:
            return self.kind(meant)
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


def kinds_of(layout: Kind | None) -> dict[str, Kind]:
    return {field.name: field.kind for field in layout.fields} if isinstance(layout, SampleLayout) else {}
