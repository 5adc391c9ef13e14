"""What HF datasets and `convert` need to know about exported columns, beyond their Arrow types."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from atdata import Schema
from atdata.errors import SchemaError
from atdata.kit import Plan
from atdata.kit.samples import KEY
from atdata_arrow import _features as features
from atdata_arrow._export_arrays import PICTURE, Fields
from atdata_arrow._export_columns import has_key_field

_DTYPES = {"halffloat": "float16", "float": "float32", "double": "float64", "date32[day]": "date32"}


def with_notes(table: Any, fields: Fields, plan: Plan) -> Any:
    schema, labels = None, _labels(plan, table.schema)
    with suppress(SchemaError):  # What a map returns need not be storable.
        schema = plan.layout and Schema.of(plan.layout.cls, plan.classes).stored()
    own = fields.features()
    ours = {"version": features.VERSION, "schema": schema, "features": own | labels}
    ours |= {"keys": True} if KEY in table.column_names and not has_key_field(plan) else {}
    files = (field for field in table.schema if str(PICTURE) in str(field.type))
    theirs = {field.name: _feature(field.type, own.get(field.name)) for field in files}
    notes = {b"huggingface": {"info": {"features": theirs | labels}}, features.KEY: ours}
    return table.replace_schema_metadata({key: json.dumps(value) for key, value in notes.items()})


def _labels(plan: Plan, arrow: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in plan.classes.keys() & set(arrow.names):
        kind, label = arrow.field(name).type, {"_type": "ClassLabel", "names": list(plan.classes[name])}
        if kind == pa.int64():
            found[name] = label
        elif kind == pa.large_list(pa.int64()):
            found[name] = {"_type": "LargeList", "feature": label}
    return found


def _feature(kind: Any, noted: Any = None) -> Any:
    """`noted` is our own feature of the same values."""
    name = features.name_of(noted)
    if name in ("Image", "Audio", "Video", "ClassLabel", "Json"):
        return noted
    if pa.types.is_struct(kind):
        inner = (noted["fields"] if name == "Keys" else noted) or {}

        return {field.name: _feature(field.type, inner.get(field.name)) for field in kind}
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return {
            "_type": "List" if pa.types.is_list(kind) else "LargeList",
            "feature": _feature(
                kind.value_type, noted["feature"] if name in ("List", "LargeList", "Pairs") else None
            ),
        }
    return {"_type": "Value", "dtype": _DTYPES.get(str(kind), str(kind))}


def as_dataset(datasets: Any, table: Any) -> Any:
    """Return a table with notes as a `datasets.Dataset`, in the types that its users expect."""
    noted, columns, found = features.features_of(table.schema), {}, {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        own = noted.get(name, {})
        if own.get("_type") == "Array" and (shape := _common_shape(column)):
            dtype = _feature(column.type.field("data").type.value_type)["dtype"]
            found[name] = {"_type": f"Array{len(shape)}D", "shape": shape, "dtype": dtype}
            kind = datasets.Features.from_dict({name: found[name]}).arrow_schema.field(name).type
            columns[name] = pa.chunked_array([kind.wrap_array(_nested(c, shape)) for c in column.chunks])
        else:
            columns[name] = column.cast(_narrow(column.type))
            found[name] = _feature(columns[name].type, own)
            if '"Json"' in json.dumps(found[name]):
                kind = datasets.Features.from_dict({name: found[name]}).arrow_schema.field(name).type
                columns[name] = columns[name].cast(kind)
    info = datasets.DatasetInfo(features=datasets.Features.from_dict(found))
    # Left to itself, it would hash all the data.
    fingerprint = datasets.fingerprint.generate_random_fingerprint()
    return datasets.Dataset(pa.table(columns), info=info, fingerprint=fingerprint)


def _narrow(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_narrow(field.type)) for field in kind])
    if pa.types.is_large_list(kind):
        return pa.list_(_narrow(kind.value_type))
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(kind, kind)


def _common_shape(column: Any) -> list[int | None] | None:
    """Its arrays may differ in their first axis only, and have two to five axes."""
    if not pa.types.is_struct(column.type) or column.null_count:
        return None
    shapes = {tuple(shape) for chunk in column.chunks for shape in chunk.field("shape").to_pylist()}
    rests = {shape[1:] for shape in shapes}
    if len(rests) != 1 or not 1 <= len(rest := rests.pop()) <= 4 or 0 in rest:
        return None
    return [shapes.pop()[0] if len(shapes) == 1 else None, *rest]


def _nested(chunk: Any, shape: list[Any]) -> Any:
    values = chunk.field("data").flatten()
    for length in reversed(shape[1:]):
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length, dtype=np.int32), values)
    firsts = [found[0] for found in chunk.field("shape").to_pylist()]
    return pa.ListArray.from_arrays(np.cumsum([0, *firsts], dtype=np.int32), values)
