"""The one sample type of some tables, from their Arrow schemas alone."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from atdata._samples import arrow
from atdata._samples.kinds import SCALARS
from atdata._samples.schema import Schema

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def schema_of_tables(tables: Sequence[tuple[Any, Mapping[str, str | None]]]) -> Schema:
    """Each table is its Arrow schema, and the columns that its folders give it."""
    pa = arrow.library()
    columns: dict[str, list[Any]] = {}
    features: dict[str, arrow.Feature] = {}
    for schema, constants in tables:
        features |= arrow.features_of(schema)
        for field in schema:
            columns.setdefault(field.name, []).append(field)
        for name, text in constants.items():
            texts = (given.get(name) for _, given in tables)
            if name not in columns:
                whole = all(other is None or _WHOLE_NUMBER.fullmatch(other) for other in texts)
                columns[name], kind = [], pa.int64() if whole else pa.string()
            else:
                kind = columns[name][0].type
            columns[name].append(pa.field(name, kind, nullable=text is None))
    entries = []
    for position, (name, fields) in enumerate(columns.items()):
        absent = len(fields) < len(tables)
        entry = _entry(name, position, fields, features.get(name, {}), absent)
        entries.append(entry | {"default": None} if absent else entry)
    return {"version": 1, "types": [{"name": "Row", "fields": entries}]}


def _entry(name: str, position: int, fields: list[Any], feature: arrow.Feature, absent: bool) -> Any:
    optional, named = absent or any(field.nullable for field in fields), feature.get("_type")
    options: dict[str, Any] = {}
    if named in arrow.FILES:
        plain = name.isascii() and name.isidentifier() and name.islower()
        described, options["members"], uneven = "array", [name if plain else f"picture-{position}"], True
    elif named in arrow.TENSORS or all(_is_tensor(field.type) for field in fields):
        dtypes = {_dtype(field.type) for field in fields}
        described = f"array[{dtypes.pop()}]" if len(dtypes) == 1 else "array"
        shapes = {str(getattr(field.type, "shape", "")) for field in fields}
        uneven = None in feature.get("shape", ()) or len(shapes) > 1
    else:
        return {"name": name, "type": _described(fields, absent)}
    if uneven and not optional:
        options["ragged"] = True
    if optional and "members" in options:
        options["default"] = None
    return {"name": name, "type": {"optional": described} if optional else described, **options}


def _is_tensor(kind: Any) -> bool:
    return isinstance(kind, arrow.library().FixedShapeTensorType)


def _dtype(kind: Any) -> str:
    kind = getattr(kind, "storage_type", kind)
    return _dtype(kind.value_type) if arrow.is_list(kind) else np.dtype(kind.to_pandas_dtype()).type.__name__


def _described(fields: Sequence[Any], optional: bool = False) -> Any:
    """Return the narrowest type that holds the values of all these fields, as a schema spells it."""
    types = arrow.library().types
    stored = [field.type.value_type if types.is_dictionary(field.type) else field.type for field in fields]
    optional |= any(field.nullable for field in fields)
    stored = [kind for kind in stored if not types.is_null(kind)]
    names = sorted({_name(kind) for kind in stored})
    described: Any
    if names == ["list"]:
        described = {"list": _described([kind.value_field for kind in stored])}
    elif names == ["dict"]:
        keys = {_name(kind.key_type) if types.is_map(kind) else "str" for kind in stored}
        values = [field for kind in stored for field in ([kind.item_field] if types.is_map(kind) else kind)]
        described = {"dict": [keys.pop() if keys in ({"int"}, {"str"}) else "Any", _described(values)]}
    elif len(names) > 1 and set(names) <= SCALARS.keys():
        described = {"union": names}
    elif len(names) == 1 and names != ["Any"]:
        described = names[0]
    else:
        return "Any"
    return {"optional": described} if optional else described


def _name(kind: Any) -> str:
    types = arrow.library().types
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
