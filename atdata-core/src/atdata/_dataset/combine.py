"""Views of several datasets."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

from atdata._dataset.dataset import Dataset
from atdata._reading import views
from atdata._reading.options import seed_of
from atdata._reading.plan import Plan
from atdata._samples.layout import layout_of
from atdata._samples.rebuild import rebuild
from atdata._samples.stored_schema import schema_of, without_classes
from atdata.errors import ArgumentError, SchemaError, _warn

T = TypeVar("T")


def concatenate(datasets: Iterable[Dataset[T]]) -> Dataset[T]:
    """Return the samples of one dataset after another.

    >>> len(concatenate([ds, ds[:3]]))
    13
    """
    parts = _checked("concatenate", datasets)
    return combined(parts, Plan.chain([views.as_base(part._plan) for part in parts]), "concatenate")


def interleave(
    datasets: Iterable[Dataset[T]], weights: Iterable[float] | None = None, seed: int | None = None
) -> Dataset[T]:
    """Mix datasets, each in its own order, at rates given by `weights`: in turns, or with a seed at random.

    Every sample comes exactly once. When a dataset runs out, the others go on.
    """
    parts = _checked("interleave", datasets)
    rates = [1.0] * len(parts) if weights is None else list(weights) if isinstance(weights, Iterable) else []
    if len(rates) != len(parts) or not all(isinstance(r, Real) and 1e-100 < r < 1e100 for r in rates):
        raise ArgumentError(f"weights must be {len(parts)} positive numbers, one a dataset, not {weights!r}.")
    rates, seed = [float(rate) for rate in rates], None if seed is None else seed_of(seed)
    chained = Plan.chain([views.as_base(views.settled(part._plan)) for part in parts], keep_parts=True)
    plan = views.picked(chained, "interleave", weights=rates, seed=seed)
    plan = replace(plan, weighted=plan.weighted or len(set(rates)) > 1)
    return combined(parts, plan, f"interleave(weights=[{', '.join(f'{r:g}' for r in rates)}], seed={seed})")


def join(datasets: Iterable[Dataset[Any]]) -> Dataset[Any]:
    """Return a view whose row i has the fields of row i of each dataset. Nothing is copied.

    Reading some fields touches only the datasets that hold them.

    >>> atdata.join([ds, ds.map(lambda row: {"twice": 2 * row.number})])[4]
    Row(number=4, text='text 4', twice=8)
    """
    from atdata._reading.join import joined

    parts = listed("join", datasets)
    return combined(parts, joined([views.settled(part._plan) for part in parts]), "join")


def listed(name: str, datasets: Iterable[Dataset[T]]) -> list[Dataset[T]]:
    parts = [] if isinstance(datasets, Dataset) or not isinstance(datasets, Iterable) else list(datasets)
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise ArgumentError(f"{name} takes a list of one or more datasets, as in {name}([a, b]).")
    return parts


def _checked(name: str, datasets: Iterable[Dataset[T]]) -> list[Dataset[T]]:
    parts = listed(name, datasets)
    types = list(dict.fromkeys(part.sample_type for part in parts if part.sample_type is not object))
    if len(types) > 1 and (common := _but_for_class_names(name, types)):
        return [Dataset._of(part._plan.retyped(common), part._history, part._split) for part in parts]
    if len(types) > 1:
        raise SchemaError(
            f"{name} got datasets of different classes, {types[0].__name__} and {types[1].__name__}. "
            "Give them one type with as_type or map."
        )
    return parts


def _but_for_class_names(name: str, types: list[type]) -> type | None:
    """Return one type for stored ones that differ only in the names of their labels."""
    if not all("__atdata_origin__" in vars(cls) for cls in types):
        return None
    layouts = [layout_of(cls) for cls in types]
    first, *others = (without_classes(schema_of(layout)) for layout in layouts)
    if any(other != first for other in others):
        return None
    for entry, *fields in zip(first["types"][0]["fields"], *(one.fields for one in layouts), strict=True):
        longest = max((field.classes for field in fields), key=len)
        if any(field.classes != longest[: len(field.classes)] for field in fields):
            _warn(
                f"{name} got datasets in which the numbers in {entry['name']!r} stand for different classes. "
                "To number them alike, convert their sources at once."
            )
        elif longest:
            entry["classes"] = list(longest)
    return rebuild(first)


def combined(parts: list[Dataset[T]], plan: Plan, words: str) -> Dataset[Any]:
    splits = {part._split for part in parts}
    history = f"{words} of ({'; '.join(part._history for part in parts)})"
    return Dataset._of(plan, history, splits.pop() if len(splits) == 1 else None)
