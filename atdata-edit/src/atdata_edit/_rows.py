"""`update` and `drop`, which go by key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from atdata import Dataset
from atdata.errors import ArgumentError, SchemaError
from atdata.kit import Plan, history_of, plan_of, view
from atdata.kit.columns import KeyTable, all_names, no_field, positions_of
from atdata.kit.reading import views
from atdata.kit.samples import KEY, UNTYPED, ArrayType, Kind, Mismatch, as_python, counted, describe, required
from atdata_edit._edited import edited
from atdata_edit._patch import Patch, taken


def drop(dataset: Dataset[Any], keys: Iterable[str]) -> Dataset[Any]:
    given = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    plan = views.settled(plan_of(dataset))
    positions = np.unique(positions_of(plan, given, history_of(dataset), "drop"))
    KeyTable.pass_on(plan, rest := views.without(plan, positions), positions)
    return view(dataset, rest, f"drop({counted(len(positions), 'row')})")


def update(dataset: Dataset[Any], changes: Mapping[str, Mapping[str, Any]]) -> Dataset[Any]:
    if not isinstance(changes, Mapping) or not all(isinstance(row, Mapping) for row in changes.values()):
        raise ArgumentError(
            "update takes new values by key and field, as in update({'000007': {'label': 3}})."
        )
    plan = views.settled(plan_of(dataset))
    positions = positions_of(plan, list(changes), history_of(dataset), "update").tolist()
    found: dict[str, dict[int, Any]] = {name: {} for row in changes.values() for name in row}
    kinds = {name: _kind_of(plan, name) for name in found}
    for position, (key, row) in zip(positions, changes.items(), strict=True):
        for name, value in row.items():
            try:
                classes = plan.classes.get(name, ())
                found[name][position] = stored(kinds[name], classes, _filled(kinds[name], classes, value))
            except Mismatch as mismatch:
                problem = mismatch.within(f".{name}").explain(plan.sample_type.__name__)
                raise SchemaError(f"update, sample {key!r}: {problem}") from None
    patches = {}
    for name, values in found.items():
        rows, order = np.unique(list(values), return_index=True)
        patches[name] = Patch(rows, taken(list(values.values()), order))
    cls = plan.layout.cls if plan.layout else None
    plan = edited(plan, "update", cls, plan.classes, {}, patches) if patches else plan
    return view(dataset, plan, f"update({', '.join(found)} in {counted(len(changes), 'row')})")


def _kind_of(plan: Plan, name: str) -> Kind:
    fields = {field.name: field for field in plan.layout.fields} if plan.layout else {}
    if name == KEY or (name in fields and fields[name].is_key):
        raise ArgumentError(f"{name!r} is the samples' key, which an edit can't change. Write a copy.")
    if name not in (names := all_names(plan, lambda names: name in names)):
        raise ArgumentError(f"{no_field(name, names)} To add a field, use with_column.")
    return fields[name].kind if fields else UNTYPED


def _filled(kind: Kind, classes: tuple[str, ...], value: Any) -> Any:
    """A list may hold the names of classes, and fills an array if the declared dtype holds its numbers."""
    if type(value) is not list:
        return value
    items = [_label(classes, item) for item in value]
    array = getattr(required(kind), "field_type", None)
    if not isinstance(array, ArrayType):
        return items
    with suppress(TypeError, ValueError), np.errstate(all="ignore"):
        given, dtype = np.array(items), np.dtype(array.name.removeprefix("array[").removesuffix("]"))
        if given.dtype.kind in "biuf" and dtype.kind in "biuf":
            # Decimals are rounded to a narrower float, as convert does.
            filled = given.astype(dtype)
            rounded = dtype.kind == "f" and np.array_equal(np.isfinite(filled), np.isfinite(given))
            return filled if rounded or np.array_equal(filled, given) else value
    return value


def _label(classes: tuple[str, ...], value: Any) -> Any:
    """A label may be given by the name of its class."""
    if classes and type(value) is str and value in classes:
        return classes.index(value)
    if classes and (type(value) is str or (type(value) is int and value >= len(classes))):
        names = ", ".join(classes[:20]) + ", ..." * (len(classes) > 20)
        raise Mismatch(f"is {describe(value)}, which is none of its {len(classes):,} classes: {names}")
    return value


def stored(kind: Kind, classes: tuple[str, ...], value: Any) -> Any:
    value = _label(classes, as_python(value))
    return kind.encode(value)
