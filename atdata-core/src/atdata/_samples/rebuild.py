"""Making a sample type again from its stored schema."""

from __future__ import annotations

import copyreg
import dataclasses
import datetime as dt
import enum
import io
import keyword
import re
import types
import unicodedata
from functools import partial, reduce
from operator import or_
from typing import Annotated, Any, Literal, Optional

import cloudpickle
import msgspec

from atdata import _forwarded
from atdata._samples import extensions
from atdata._samples.extensions import Extensions
from atdata._samples.kinds import SCALARS
from atdata._samples.layout import ABSENT, layout_of
from atdata._samples.markers import ClassNames, Member, Pad, Ragged, StoredAs
from atdata._samples.sample import PackableSample
from atdata._samples.stored_schema import VERSION, StoredSchema, read_value, schema_of
from atdata._samples.untyped import UNTYPED
from atdata.errors import AtdataError, FormatError, NotInstalledError, _install_hint

_SIMPLE: dict[str, Any] = {**SCALARS, "Any": Any, "datetime": dt.datetime, "date": dt.date}
_MOST_FIELDS = 10_000
_rebuilt: dict[bytes, list[Any]] = {}


class _SampleClass(type):
    """Classes of this type pickle as their schema, since no module holds them."""


class _EnumClass(enum.EnumType):
    """The same, for enums."""


class _Sample(PackableSample, metaclass=_SampleClass):
    """Also answers to a field's stored name, which may be no identifier: `sample["first name"]`."""

    __atdata_attributes__: dict[str, str]


def rebuild(schema: StoredSchema, where: str = "The schema") -> type:
    """Return a sample type with the schema's fields and defaults. One schema always gives one class."""
    version = schema.get("version")
    if type(version) is int and version > VERSION:
        raise FormatError(
            f"{where} has schema version {version}, and this release reads up to {VERSION}. Upgrade atdata."
        )
    try:
        cls = _named_type(text := msgspec.json.encode(schema), 0)
        if cls.__atdata_origin__[2] is not (known := extensions.current()):
            _build_all(text, known)  # It raises if a plugin that the class was made with has gone.
        schema_of(layout_of(cls))  # It reads the defaults too.
    except (NotInstalledError, FormatError) as error:
        raise type(error)(f"{where}: {error}") from error.__cause__
    except Exception as error:  # Whatever the JSON holds goes to `typing`, `enum` and `dataclasses`.
        cause = str(error) if isinstance(error, AtdataError) else repr(error)
        raise FormatError(f"{where} holds a malformed schema ({cause}). Pass a sample_type.") from error
    return cls


def _named_type(text: bytes, number: int, known: Extensions | None = None) -> Any:
    if text not in _rebuilt:
        _rebuilt.setdefault(text, _build_all(text, known or extensions.current()))
    return _rebuilt[text][number]


def _build_all(text: bytes, known: Extensions) -> list[Any]:
    entries = msgspec.json.decode(text)["types"]
    if "fields" not in entries[0] or sum(1 + len(e.get("fields", ())) for e in entries) > _MOST_FIELDS:
        raise ValueError(f"it has no fields, or more than {_MOST_FIELDS:,}")
    # The classes come first and their annotations after, because they may refer to each other.
    classes: list[Any] = [
        (_sample_class(entry, partial(_default, text, number)) if "fields" in entry else _enum_class(entry))
        for number, entry in enumerate(entries)
    ]
    for number, (cls, entry) in enumerate(zip(classes, entries, strict=True)):
        cls.__atdata_origin__ = (text, number, known)
        if "fields" in entry:
            for field, stored in zip(dataclasses.fields(cls), entry["fields"], strict=True):
                field.type = _field_annotation(stored, field.name, classes, known)
                cls.__annotations__[field.name] = field.type
    return classes


def _default(text: bytes, number: int, position: int, value: Any) -> Any:
    cls = _rebuilt[text][number]
    return layout_of(cls, cls.__atdata_origin__[2]).fields[position].kind.decode(read_value(value))


def _sample_class(entry: dict[str, Any], default: Any) -> type:
    attributes = attribute_names([field["name"] for field in entry["fields"]])
    specs, after_default = [], False
    for position, field in enumerate(entry["fields"]):
        has_default = "default" in field
        factory = partial(default, position, field["default"]) if has_default else ABSENT
        spec = dataclasses.field(default_factory=factory, kw_only=after_default and not has_default)
        specs.append((attributes[field["name"]], Any, spec))
        after_default |= has_default
    namespace = {"__atdata_attributes__": attributes, "__module__": __name__}
    return dataclasses.make_dataclass(
        _identifier(entry["name"]), specs, bases=(_Sample,), namespace=namespace
    )


def _enum_class(entry: dict[str, Any]) -> type:
    mixins = entry.get("mixins", ())
    bases: tuple[type, ...] = (*(base for base in (int, str) if base.__name__ in mixins), enum.Enum)
    if "flag" in mixins:
        bases = (enum.IntFlag if "int" in mixins else enum.Flag,)

    def fill(namespace: dict[str, Any]) -> None:
        for name, value in entry["members"].items():
            if name.startswith("__") or (name.startswith("_") and name.endswith("_")):
                raise ValueError(f"{name!r} can't name an enum member")
            namespace[name] = UNTYPED.decode(read_value(value))

    return types.new_class(_identifier(entry["name"]), bases, {"metaclass": _EnumClass}, fill)


def attribute_names(names: list[str]) -> dict[str, str]:
    """Give each stored name an attribute: itself where that can be, else a near identifier."""
    attributes = {name: name for name in names if _identifier(name) == name}
    taken = set(attributes)
    for name in names:
        if name not in attributes:
            attribute = base = _identifier(name)
            while attribute in taken:
                attribute = f"{base}_{len(taken)}" if attribute == base else attribute + "_"
            attributes[name] = attribute
            taken.add(attribute)
    if len(attributes) != len(names):
        raise ValueError("two fields have one name")
    return attributes


def _identifier(name: str) -> str:
    text = "".join(c if f"a{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", name))
    text = re.sub(r"^_{2,}", "_", text)
    if not text.isidentifier():
        text = f"_{text}" if text else "unnamed"
    reserved = keyword.iskeyword(text) or text in ("self", "mro", "packed", "as_wds", "from_bytes")
    return f"{text}_" if reserved or text.startswith(("_type_", "_dflt_", "_HAS_DEFAULT")) else text


def _field_annotation(field: dict[str, Any], attribute: str, classes: list[Any], known: Extensions) -> Any:
    marks: list[Any] = [StoredAs(field["name"])] if attribute != field["name"] else []
    if "members" in field:
        marks.append(Member(*field["members"]))
    if field.get("ragged"):
        marks.append(Ragged)
    if "pad" in field:
        marks.append(Pad(read_value(field["pad"]), multiple=field.get("pad_multiple", 1)))
    if "classes" in field:
        marks.append(ClassNames(tuple(msgspec.convert(field["classes"], list[str]))))
    annotation = _annotation(field["type"], classes, known)
    return Annotated[annotation, *marks] if marks else annotation


def _annotation(described: Any, classes: list[Any], known: Extensions) -> Any:
    inner = partial(_annotation, classes=classes, known=known)
    match described:
        case str(name) if name in _SIMPLE:
            return _SIMPLE[name]
        case str(name) | {"plugin": str(name)}:
            for field_type in known.field_types:
                if found := field_type.for_name(name):
                    return found.annotation
            package = described.get("package") if isinstance(described, dict) else None
            remedy = f"Install the plugin that provides it ({package!r} wrote it)."
            remedy = _install_hint(extra) if (extra := _forwarded.EXTRAS.get(str(package))) else remedy
            raise NotInstalledError(f"the field type {name!r} is not installed. {remedy}{known.failures}")
        case {"ref": int(number)} if number >= 0:
            return classes[number]
        case {"optional": item}:
            return Optional[inner(item)]  # noqa: UP045
        case {"union": list(options)}:
            return reduce(or_, (SCALARS[option] for option in options))
        case {"literal": list(values)}:
            return Literal[tuple(values)]
        case {"list": item}:
            return types.GenericAlias(list, (inner(item),))
        case {"tuple_of": item}:
            return types.GenericAlias(tuple, (inner(item), ...))
        case {"tuple": list(items)}:
            return types.GenericAlias(tuple, tuple(map(inner, items)))
        case {"dict": [key, value]}:
            return types.GenericAlias(dict, (inner(key), inner(value)))
    raise ValueError("a field has an unknown type")


def _reduce(cls: Any) -> Any:
    if "__atdata_recipe__" in vars(cls):
        return cls.__atdata_recipe__
    if "__atdata_origin__" not in vars(cls):
        return cls.__qualname__
    text, number, known = cls.__atdata_origin__
    # Field types from plugins go along, in case the other process never registered them.
    return _named_type, (text, number, known if b'"plugin"' in text else None)


for _metaclass in (_SampleClass, _EnumClass):
    copyreg.pickle(_metaclass, _reduce)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if (
            isinstance(value, _SampleClass | _EnumClass)
            and {"__atdata_origin__", "__atdata_recipe__"} & vars(value).keys()
        ):
            return _reduce(value)
        return super().reducer_override(value)


def dumps(value: Any) -> bytes:
    """Pickle for another process, with lambdas and a notebook's classes by value."""
    out = io.BytesIO()
    _Pickler(out).dump(value)
    return out.getvalue()
