"""The one sample type of some tables, from their Arrow schemas alone."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from atdata.kit.files import partition_type
from atdata.kit.samples import SCALARS, StoredSchema
from atdata_arrow import _features as features
from atdata_arrow import _values as arrow
from atdata_arrow._fitting import kind_of_listed_pictures

_Part = tuple[Any, arrow.Feature]
"""An Arrow field, in one file."""


def schema_of_tables(tables: Sequence[tuple[Any, Mapping[str, str | None]]]) -> StoredSchema:
    """Each table is its Arrow schema, and the columns that its folders give it."""
    stated = [None if constants else features.stated_schema(schema) for schema, constants in tables]
    if stated[0] and stated.count(stated[0]) == len(stated):
        return stated[0]
    columns: dict[str, list[_Part]] = {}
    for schema, constants in tables:
        noted = features.features_of(schema)
        for field in schema:
            if field.name != "__key__" or not features.hides_keys(schema):
                columns.setdefault(field.name, []).append((field, noted.get(field.name)))
        for name, text in constants.items():
            parts = columns.setdefault(name, [])
            kind = parts[0][0].type if parts else _type_of_texts([given.get(name) for _, given in tables])
            parts.append((arrow.library().field(name, kind, nullable=text is None), None))
    entries = []
    for position, (name, parts) in enumerate(columns.items()):
        absent = len(parts) < len(tables)
        entry = _entry(name, position, parts, absent) | ({"default": None} if absent else {})
        entries.append(entry | _classes(parts))
    return {"version": 1, "types": [{"name": "Row", "fields": entries}]}


def _type_of_texts(texts: list[str | None]) -> Any:
    pa = arrow.library()
    types = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), dt.date: pa.date32(), str: pa.string()}
    return types[partition_type(texts)]


def _classes(parts: list[_Part]) -> dict[str, list[str]]:
    """Those of the first file that names any. The others' numbers are changed to match, as they are read."""
    return next(({"classes": names} for _, feature in parts if (names := features.classes_of(feature))), {})


def _entry(name: str, position: int, parts: list[_Part], absent: bool) -> dict[str, Any]:
    optional, kinds = absent or any(field.nullable for field, _ in parts), [field.type for field, _ in parts]
    named = {features.name_of(feature) for _, feature in parts}
    options: dict[str, Any] = {}
    if named == {"Image"}:
        plain = name.isascii() and name.isidentifier() and name.islower()
        described, options["members"], uneven = "array", [name if plain else f"picture-{position}"], True
    elif (named <= set(features.TENSORS) or all(map(_is_tensor, kinds))) and all(map(_dtype, kinds)):
        dtypes = set(map(_dtype, kinds))
        described = f"array[{dtypes.pop()}]" if len(dtypes) == 1 else "array"
        shapes = {_shape(f.type, noted) for f, noted in parts}
        uneven = len(shapes) > 1 or None in shapes.pop()
    else:
        return {"name": name, "type": _described(parts, absent)}
    if uneven and not optional:
        options["ragged"] = True
    if optional and "members" in options:
        options["default"] = None
    return {"name": name, "type": {"optional": described} if optional else described, **options}


def _is_tensor(kind: Any) -> bool:
    return isinstance(kind, arrow.library().FixedShapeTensorType)


def _shape(kind: Any, feature: arrow.Feature) -> tuple[int | None, ...]:
    stated = kind.shape if _is_tensor(kind) else feature.get("shape")
    return tuple(n if type(n) is int else None for n in (stated if type(stated) is list else [None]))


def _dtype(kind: Any) -> str | None:
    """Return None if it is no array of scalars, whatever its notes claim."""
    kind = getattr(kind, "storage_type", kind)
    if arrow.is_list(kind):
        return _dtype(kind.value_type)
    return np.dtype(kind.to_pandas_dtype()).type.__name__ if arrow.scalar_of(kind) else None


def _described(parts: Sequence[_Part], optional: bool = False) -> Any:
    """Return the narrowest type that holds the values of all these parts, as a schema spells it."""
    types = arrow.library().types
    optional |= any(field.nullable for field, _ in parts)
    stored = [
        (field.type.value_type if types.is_dictionary(field.type) else field.type, feature)
        for field, feature in parts
        if not types.is_null(field.type)
    ]
    names = sorted({_name(kind, feature) for kind, feature in stored})
    described: Any
    if names == ["list"]:
        described = {
            "list": _described([(kind.value_field, features.item_of(noted)) for kind, noted in stored])
        }
    elif names == ["dict"]:
        keys = {_name(kind.key_type, None) if types.is_map(kind) else "str" for kind, _ in stored}
        values = _described([part for kind, feature in stored for part in _values(kind, feature)])
        described = {"dict": [keys.pop() if keys in ({"int"}, {"str"}) else "Any", values]}
    elif names == ["picture"]:
        described = kind_of_listed_pictures().schema(lambda kind: 0)
    elif len(names) > 1 and set(names) <= SCALARS.keys():
        described = {"union": names}
    elif len(names) == 1 and names != ["Any"]:
        described = names[0]
    else:
        return "Any"
    return {"optional": described} if optional else described


def _values(kind: Any, feature: arrow.Feature) -> list[_Part]:
    if arrow.library().types.is_map(kind):
        return [(kind.item_field, None)]
    if type(listed := features.item_of(feature)) is dict:  # A Sequence of a dict is a dict of lists.
        feature = {name: [inner] for name, inner in listed.items()}
    return [(field, feature.get(field.name) if type(feature) is dict else None) for field in kind]


def _name(kind: Any, feature: arrow.Feature) -> str:
    types, named = arrow.library().types, features.name_of(feature)
    if named == "Image":
        return "picture"
    if named in (*features.TENSORS, "Array", "Json", "Npy", "Pairs"):
        return "Any"
    if arrow.needs_text(kind):
        return "str"
    if arrow.extension_of(kind):
        return "Any"
    if types.is_timestamp(kind):
        return "str" if kind.unit == "ns" else "datetime"
    if types.is_struct(kind) or types.is_map(kind):
        return "dict"
    if arrow.is_list(kind):
        return "list"
    scalar = arrow.scalar_of(kind)
    return scalar.__name__ if scalar else "date" if types.is_date(kind) else "Any"
