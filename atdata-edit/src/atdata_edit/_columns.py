"""Adding, replacing, renaming and removing fields."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from atdata import Dataset
from atdata.errors import ArgumentError, SchemaError
from atdata.kit import Plan, history_of, plan_of, view
from atdata.kit.columns import all_names, narrowed, no_field, positions_of
from atdata.kit.reading import views
from atdata.kit.samples import (
    KEY,
    SCALARS,
    UNTYPED,
    Borrowed,
    Field,
    Mismatch,
    as_python,
    convert_each,
    derived,
    describe,
    layout_of,
    required,
)
from atdata_edit._edited import edited
from atdata_edit._patch import Patch, listed, taken
from atdata_edit._rows import stored

_NUMBERS = {"i": np.int64, "u": np.int64, "f": np.float64, "b": np.bool_}


def with_column(dataset: Dataset[Any], name: str, values: Any) -> Dataset[Any]:
    _check_name(name)
    plan = views.settled(plan_of(dataset))
    values = _in_row_order(plan, values, history_of(dataset))
    layout, classes = plan.layout, dict(plan.classes)
    old = next((field for field in layout.fields if field.name == name), None) if layout else None
    if old and old.is_key:
        raise ArgumentError(f"{name!r} is the samples' key, which an edit can't change. Write a copy.")
    cls = layout.cls if layout else None
    try:
        fitted = _fitted(values, old, classes.get(name, ())) if old or name in classes else None
    except Mismatch as mismatch:
        fitted = None
        # Under another type, boxes would no longer follow their picture, nor a span its times.
        if layout and layout.links and any(name in group for group in layout.links.groups):
            raise SchemaError(
                f"with_column: {mismatch.within(f'.{name}').explain(layout.name)} Correct the value, or to "
                f"give the field another type, use remove_columns({name!r}) first."
            ) from None
    if fitted is None:
        classes.pop(name, None)
        new = Borrowed(name, _type_of(values) if layout else "any")
        try:
            fitted = _encoded(values, layout_of(derived("Sample", (new,))).fields[0])
        except Mismatch as mismatch:
            raise SchemaError(f"with_column: {mismatch.within(f'.{name}').explain('its column')}") from None
        if layout:
            columns = {field.name: Borrowed(field.name, layout.cls) for field in layout.fields} | {name: new}
            cls = derived(layout.name, tuple(columns.values()))
    plan = edited(plan, "with_column", cls, classes, {name: None}, {name: Patch(None, fitted)})
    return view(dataset, plan, f"with_column({name!r})")


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or name in ("", KEY):
        raise ArgumentError(f"A field's name must be a str, and not {KEY!r}; it is {name!r}.")


def _in_row_order(plan: Plan, values: Any, history: str) -> Any:
    """Return a list, or an array of int64, float64 or truth values."""
    count, order = plan.exact_length("with_column"), None
    if isinstance(values, Mapping):
        order, values = (
            np.argsort(positions_of(plan, list(values), history, "with_column")),
            list(values.values()),
        )
    elif isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ArgumentError(f"with_column takes a value for each row, not {describe(values)}.")
    if hasattr(values, "to_pylist"):
        values = values.to_pylist()
    elif hasattr(values, "isna") and values.dtype.kind != "f":  # pandas has several kinds of gap.
        values = [None if gap else value for value, gap in zip(values, values.isna(), strict=True)]
    elif hasattr(values, "__array__") and not isinstance(values, np.ma.MaskedArray):
        values = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    plain = type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in _NUMBERS
    if plain and values.dtype != np.uint64:
        values = values.astype(_NUMBERS[values.dtype.kind])
    else:
        values = list(map(as_python, values.tolist() if getattr(values, "ndim", 0) == 1 else values))
    if len(values) != count:
        raise ArgumentError(f"with_column has {len(values):,} values, and the dataset has {count:,} rows.")
    return values if order is None else taken(values, order)


def _fitted(values: Any, field: Field | None, classes: tuple[str, ...]) -> Any:
    """Return the values as a field that is there stores them. Raise `Mismatch` if it can't hold them."""
    if isinstance(values, np.ndarray) and len(values):
        stored(field.kind if field else UNTYPED, classes, values.max())
        return _encoded(values, field) if field else values
    return [stored(field.kind if field else UNTYPED, classes, value) for value in values]


def _encoded(values: Any, field: Field) -> Any:
    numbers = isinstance(values, np.ndarray) and len(values)
    if numbers and (field.kind is UNTYPED or required(field.kind).wire is type(values[0].item())):
        return values
    return convert_each([field.kind.encode] * len(values), listed(values))


def _type_of(values: Any) -> str:
    classes = set(map(type, listed(values[:1]) if isinstance(values, np.ndarray) else values))
    if classes == {np.ndarray}:
        return "array" if len({(value.shape, value.dtype) for value in values}) == 1 else "ragged"
    known = classes - {type(None)}
    if known == {int, float} and all(type(value) is not int or abs(value) <= 1 << 53 for value in values):
        known.remove(int)
    if len(known) == 1 and known <= set(SCALARS.values()):
        return known.pop().__name__ + " | None" * (type(None) in classes)
    return "any"


def _known(plan: Plan, wanted: Iterable[Any]) -> list[str]:
    names = all_names(plan)
    for name in wanted:
        if name not in names:
            raise no_field(str(name), names)
    return names


def rename_columns(dataset: Dataset[Any], names: Mapping[str, str]) -> Dataset[Any]:
    if not isinstance(names, Mapping):
        raise ArgumentError("rename_columns takes the new names by the old, as in {'cls': 'label'}.")
    plan = views.settled(plan_of(dataset))
    after = {old: names.get(old, old) for old in _known(plan, names)}
    for name in names.values():
        _check_name(name)
    if twice := [name for name, count in Counter(after.values()).items() if count > 1]:
        raise SchemaError(f"The field {twice[0]!r} would be there twice. Remove or rename the other one.")
    layout = plan.layout
    columns = tuple(Borrowed(new, plan.sample_type, called=old) for old, new in after.items())
    cls = derived(layout.name, columns) if layout else None
    classes = {after[old]: own for old, own in plan.classes.items() if old in after}
    sources = dict.fromkeys(names) | {new: old for old, new in names.items()}
    words = ", ".join(f"{old} to {new}" for old, new in names.items())
    return view(
        dataset, edited(plan, "rename_columns", cls, classes, sources, {}), f"rename_columns({words})"
    )


def remove_columns(dataset: Dataset[Any], names: str | Iterable[str]) -> Dataset[Any]:
    gone = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    plan = plan_of(dataset)
    if not (rest := [name for name in _known(plan, gone) if name not in gone]):
        raise ArgumentError("remove_columns would leave no field. Keep one.")
    if plan.layout or plan.transforms or not plan.measurable or plan.forward_only:
        plan = narrowed(plan, rest)
    else:  # Samples without a class may each have other fields, and keep them.
        classes = {name: own for name, own in plan.classes.items() if name in rest}
        plan = edited(plan, "remove_columns", None, classes, dict.fromkeys(gone), {})
    return view(dataset, plan, f"remove_columns({', '.join(gone)})")
