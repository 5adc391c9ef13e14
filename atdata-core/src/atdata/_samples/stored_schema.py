"""A sample type as JSON. The format is described in docs/format.md; it never names code to import."""

from __future__ import annotations

import base64
import math
from contextlib import suppress
from copy import deepcopy
from enum import Flag
from typing import Any

from atdata._samples import extensions
from atdata._samples.kinds import Enumeration, Kind, as_python
from atdata._samples.layout import Field, SampleLayout
from atdata._samples.markers import Pad, Ragged
from atdata._samples.mismatch import Mismatch
from atdata.errors import SchemaError

VERSION = 1
StoredSchema = dict[str, Any]


def schema_of(layout: SampleLayout) -> StoredSchema:
    """Describe a sample type, or raise a `SchemaError` if one of its fields can't be stored."""
    named: list[Kind] = [layout]

    def refer(kind: Kind) -> int:
        if kind not in named:
            named.append(kind)
        return named.index(kind)

    types: list[dict[str, Any]] = []
    for kind in named:  # Grows on the way.
        if isinstance(kind, Enumeration):
            try:
                members = {name: _value(kind.encode(member)) for name, member in kind.cls.__members__.items()}
            except Mismatch as mismatch:
                raise SchemaError(
                    f"The enum {kind.name} is stored by value, and one value {mismatch.problem}."
                ) from None
            bases = {"flag": Flag, "int": int, "str": str}
            mixins = [name for name, base in bases.items() if issubclass(kind.cls, base)]
            types.append({"name": kind.name, "members": members, "mixins": mixins})
        elif isinstance(kind, SampleLayout):
            fields = []
            for field in kind.fields:
                try:
                    fields.append({"name": field.name, "type": field.kind.schema(refer)} | _options(field))
                except Mismatch as mismatch:
                    problem = mismatch.within(field.name).explain(kind.name)
                    raise SchemaError(f"{kind.name}: {problem}") from None
            types.append({"name": kind.name, "fields": fields})
    for entry, field in zip(types[0]["fields"], layout.fields, strict=True):
        entry |= {"classes": list(field.classes)} if field.classes else {}
    return {"version": VERSION, "types": types}


def without_classes(schema: StoredSchema) -> StoredSchema:
    schema = deepcopy(schema)
    with suppress(AttributeError, LookupError, TypeError):  # `rebuild` refuses what is malformed.
        for field in schema["types"][0]["fields"]:
            field.pop("classes", None)
    return schema


def _options(field: Field) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if field.members:
        options["members"] = list(field.members)
    if isinstance(field.batching, Ragged):
        options["ragged"] = True
    if isinstance(field.batching, Pad):
        options["pad"] = _value(as_python(field.batching.value))
        if (multiple := field.batching.multiple) != 1:
            options["pad_multiple"] = list(multiple) if isinstance(multiple, tuple) else multiple
    if field.default is not None:
        try:
            first, second = (_value(field.kind.encode(field.default())) for _ in range(2))
        except Mismatch:  # Such as `x: int = None`, which matters only if a sample keeps it.
            return options
        if first == second:  # A factory of ids or times has no one default.
            options["default"] = first
    return options


def _value(stored: Any) -> Any:
    if (
        stored is None
        or type(stored) in (bool, int, str)
        or (type(stored) is float and math.isfinite(stored))
    ):
        return stored
    return {"msgpack": base64.b64encode(extensions.current().codecs["msgpack"].encode(stored)).decode()}


def read_value(value: Any) -> Any:
    """Return the plain data of a default, a padding or an enum's value in a schema."""
    if not isinstance(value, dict):
        return value
    return extensions.current().codecs["msgpack"].decode(base64.b64decode(value["msgpack"]))
