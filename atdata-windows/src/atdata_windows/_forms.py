"""What a field becomes when it gains a first axis: its form, its declared type, and its values."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from atdata import Pad, Schema
from atdata.errors import SchemaError
from atdata.kit import Plan, read
from atdata.kit.columns import narrowed
from atdata.kit.samples import (
    UNTYPED,
    Borrowed,
    Field,
    Media,
    Mismatch,
    SampleLayout,
    derived,
    describe,
    fields_of,
    is_sample_type,
    kinds,
    layout_of,
    nested,
    rebuild,
    schema_of,
    stack,
)

LONGEST, FARTHEST = 1 << 16, 1 << 40
_LOOKED_AT = 128
"""The first rows, whose values decide the form where the declared type doesn't."""

Form = Literal["bool", "int64", "float64", "array", "dict", "list"]
"""Numbers or lists of them as an array of that dtype; stacked arrays; a dict of windows; or a plain list."""
NUMBERS: dict[Form, type] = {"bool": bool, "int64": int, "float64": float}
_Offset = Annotated[int, msgspec.Meta(ge=-FARTHEST, le=FARTHEST)]


@dataclass(frozen=True)
class Window:
    """One field's part of the view, as an index saves it."""

    name: str
    offsets: Annotated[tuple[_Offset, ...], msgspec.Meta(min_length=1, max_length=LONGEST)]
    form: Form


def mask_of(name: str) -> str:
    return f"{name}_is_pad"


def form_of(plan: Plan, name: str) -> Form:
    field = next((own for own in plan.layout.fields if own.name == name), None) if plan.layout else None
    if field and field.is_array:
        # The pictures of a dataset may differ in size, but those of one recording don't.
        pictures = Schema.of(plan.sample_type)[name].media == "picture"
        return "array" if field.stacks or pictures else "list"
    kind = field.kind if field and not isinstance(field.kind, kinds.Unsupported) else UNTYPED
    inner, number = kind, nested.number_in(kind)
    while isinstance(inner, kinds.Items):
        inner = inner.item
    if isinstance(inner, kinds.Nullable) or (isinstance(inner, kinds.Scalar) and not number):
        return "list"
    if number and inner is kind:
        return next(form for form, cls in NUMBERS.items() if cls is number)
    return _form_like(_first_values(plan, name), number)


def _first_values(plan: Plan, name: str) -> list[Any]:
    values: list[Any] = []
    for count in (1, _LOOKED_AT) if plan.rows.count() else ():
        block = read(narrowed(plan, [name]), np.arange(min(count, plan.rows.count())), strict=False)
        values = [_plain(fields_of(sample)[name]) for sample in block.samples()]
        if values and isinstance(values[0], np.ndarray | dict):  # Further pictures would tell nothing new.
            break
    return values


def _form_like(values: list[Any], number: type | None) -> Any:
    if values and isinstance(values[0], dict):
        return "dict"
    if values and hasattr(values[0], "__array__"):
        return "array"
    whole = nested.one_array(values, number) if values else None
    return whole.dtype.name if whole is not None and whole.dtype.name in NUMBERS else "list"


@cache
def row_type(cls: type, windows: tuple[Window, ...]) -> type | None:
    """Return the class of a view's rows, given its child's, or None if that has none that can be stored."""
    if not is_sample_type(cls):
        return None
    try:
        entries = {entry["name"]: entry for entry in schema_of(layout_of(cls))["types"][0]["fields"]}
    except SchemaError:
        return None
    fields, new = {field.name: field for field in layout_of(cls).fields}, []
    for window in windows:
        new.append({"name": window.name} | _declared(window, fields[window.name], entries[window.name]))
        new.append({"name": mask_of(window.name), "type": f"array[{np.bool_.__name__}]"})
    source = rebuild({"version": 1, "types": [{"name": "Windows", "fields": new}]})
    sources = dict.fromkeys(fields, cls) | {entry["name"]: source for entry in new}
    return derived(cls.__name__, tuple(Borrowed(name, own) for name, own in sources.items()))


def _declared(window: Window, field: Field, entry: Mapping[str, Any]) -> dict[str, Any]:
    if window.form in NUMBERS:
        return {"type": f"array[{np.dtype(window.form).type.__name__}]"}
    if window.form == "list":
        return {"type": {"list": _item_type(field.kind)}}
    if not field.is_array:
        return {"type": "array" if window.form == "array" else "Any"}
    marks = {name: entry[name] for name in ("ragged", "pad") if name in entry}
    if multiple := entry.get("pad_multiple"):
        marks["pad_multiple"] = [1, *(multiple if isinstance(multiple, list) else [multiple])]
    return {"type": _item_type(field.kind), **marks}


def _item_type(kind: kinds.Kind) -> Any:
    """Values are decoded already, and are plain data: see `_plain`."""
    if isinstance(kind, Media):
        return kind.array.name
    if isinstance(kind, kinds.Nullable | kinds.Items):
        [name] = kind.schema(lambda named: 0)
        return {name: _item_type(kind.inner if isinstance(kind, kinds.Nullable) else kind.item)}
    if isinstance(kind, SampleLayout | kinds.Enumeration | kinds.Dictionary | kinds.FixedTuple):
        return "Any"
    return kind.schema(lambda named: 0)


def _plain(value: Any) -> Any:
    """Return a copy, with a dict for each nested sample and its value for each member of an enum."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, dict) or is_sample_type(type(value)):
        return {_plain(name): _plain(own) for name, own in fields_of(value).items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else copy.copy(value)


def stacked(window: Window, values: Sequence[Any], field: Field | None) -> Any:
    """Return one row's window, given the child's `field` and its value at each offset."""
    if window.form == "list":
        return list(map(_plain, values))
    if window.form == "dict":
        return _of_dicts(values, window.name)
    if all(type(value) is np.ndarray for value in values):
        pad = Pad(field.batching.value) if field and isinstance(field.batching, Pad) else None
        if len({(value.dtype, value.ndim if pad else value.shape) for value in values}) > 1:
            raise _unlike(window.name, values)
        try:
            return stack(window.name, list(values), pad, np.empty)[0]
        except SchemaError as error:
            raise Mismatch(f"has a window that can't be stacked: {error}".rstrip(".")) from None
    whole = nested.one_array(values, NUMBERS.get(window.form))
    if whole is None:
        raise _unlike(window.name, values)
    return whole


def _of_dicts(values: Sequence[Any], name: str) -> Any:
    if (inner := nested.inner_columns(list(values))) is None:
        return list(map(_plain, values))
    found = {key: nested.one_array(own) for key, own in inner.items()}
    return {key: _of_dicts(inner[key], name) if whole is None else whole for key, whole in found.items()}


def _unlike(name: str, values: Sequence[Any]) -> Mismatch:
    words = [_described(value) for value in values]
    problem = f"is {words[0]}"
    if others := [word for word in words if word != words[0]]:
        problem += f" in one row of its window and {others[0]} in another"
    return Mismatch(
        f"{problem}, which one array can't hold. Make the rows alike, as Picture(size=...) does, or declare "
        "the field with atdata.Pad or atdata.Ragged"
    ).within(f".{name}")


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{describe(value)} {value.shape}"
    if isinstance(value, list | tuple):
        return f"a list of {len(value):,}"
    return "a number" if isinstance(value, int | float) else describe(value)
