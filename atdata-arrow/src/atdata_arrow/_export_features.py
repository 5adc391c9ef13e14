"""What HF datasets and `convert` need to know about exported columns, beyond their Arrow types."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from atdata import Schema
from atdata.errors import SchemaError
from atdata.kit import Plan
from atdata.kit.samples import KEY, Field, Media, SampleLayout, crops_again, media_in, required
from atdata_arrow import _features as features
from atdata_arrow._export_arrays import PICTURE, Fields
from atdata_arrow._export_columns import has_key_field
from atdata_arrow._export_files import needs_times

_DTYPES = {"halffloat": "float16", "float": "float32", "double": "float64", "date32[day]": "date32"}


def with_notes(table: Any, fields: Fields, plan: Plan) -> Any:
    schema, labels = None, _labels(plan, table.schema)
    with suppress(SchemaError):  # What a map returns need not be storable.
        if plan.layout and not any(map(_has_inner_span, plan.layout.fields)):
            schema = Schema.of(plan.layout.cls, plan.classes).stored()
            schema = _without_markers(schema, _spent(plan.layout))
    own = fields.features()
    ours = {"version": features.VERSION, "schema": schema, "features": own | labels}
    ours |= {"keys": True} if KEY in table.column_names and not has_key_field(plan) else {}
    files = (field for field in table.schema if str(PICTURE) in str(field.type))
    theirs = {field.name: feature_of(field.type, own.get(field.name)) for field in files}
    notes = {b"huggingface": {"info": {"features": theirs | labels}}, features.KEY: ours}
    return table.replace_schema_metadata({key: json.dumps(value) for key, value in notes.items()})


def _has_inner_span(field: Field) -> bool:
    """Inside a list or a class, a span is exported as its samples, which its marker would cut again."""
    return not isinstance(required(field.kind), Media) and any(map(needs_times, media_in(field.kind)))


def _spent(layout: SampleLayout) -> set[str]:
    """An export holds crops. Return the names of the markers that would crop them, or their boxes, again."""
    markers = media_in(layout) if crops_again(layout) else ()
    return {own.name for own in markers if own.media != "sound" and (own.media or not own.is_detached)}


def _without_markers(described: Any, names: set[str]) -> Any:
    """Return a stored schema, or a part of one, with plain arrays in place of some markers."""
    if isinstance(described, list):
        return [_without_markers(item, names) for item in described]
    if not isinstance(described, dict):
        return described
    if described.keys() == {"plugin", "package"} and described["plugin"] in names:
        return "array"
    return {key: _without_markers(item, names) for key, item in described.items()}


def _labels(plan: Plan, arrow: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in plan.classes.keys() & set(arrow.names):
        kind, label = arrow.field(name).type, {"_type": "ClassLabel", "names": list(plan.classes[name])}
        if kind == pa.int64():
            found[name] = label
        elif kind == pa.large_list(pa.int64()):
            found[name] = {"_type": "LargeList", "feature": label}
    return found


def feature_of(kind: Any, noted: Any = None) -> Any:
    """`noted` is our own feature of the same values."""
    name = features.name_of(noted)
    if name in ("Image", "Audio", "Video", "ClassLabel", "Json"):
        return noted
    if pa.types.is_struct(kind):
        inner = (noted["fields"] if name == "Keys" else noted) or {}

        return {field.name: feature_of(field.type, inner.get(field.name)) for field in kind}
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return {
            "_type": "List" if pa.types.is_list(kind) else "LargeList",
            "feature": feature_of(
                kind.value_type, noted["feature"] if name in ("List", "LargeList", "Pairs") else None
            ),
        }
    return {"_type": "Value", "dtype": _DTYPES.get(str(kind), str(kind))}
