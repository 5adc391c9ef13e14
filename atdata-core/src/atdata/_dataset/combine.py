"""Views of several datasets."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar, overload

from atdata import _forwarded
from atdata._dataset.dataset import Dataset
from atdata._reading import views
from atdata._reading.combining import unified
from atdata._reading.options import seed_of
from atdata._reading.plan import Plan
from atdata.errors import ArgumentError

T = TypeVar("T")


# Datasets of several classes combine by their fields, into a class that no checker knows.
@overload
def concatenate(datasets: Iterable[Dataset[T]]) -> Dataset[T]: ...
@overload
def concatenate(datasets: Iterable[Dataset[Any]]) -> Dataset[Any]: ...
def concatenate(datasets: Iterable[Dataset[Any]]) -> Dataset[Any]:
    """Return the samples of `datasets`, one dataset after another.

    >>> len(concatenate([ds, ds[:3]]))
    13
    """
    parts = listed("concatenate", datasets)
    plans = unified([part._plan for part in parts])
    return combined(parts, Plan.chain(list(map(views.as_base, plans))), "concatenate")


@overload
def interleave(
    datasets: Iterable[Dataset[T]], weights: Iterable[float] | None = ..., seed: int | None = ...
) -> Dataset[T]: ...
@overload
def interleave(
    datasets: Iterable[Dataset[Any]], weights: Iterable[float] | None = ..., seed: int | None = ...
) -> Dataset[Any]: ...
def interleave(
    datasets: Iterable[Dataset[Any]], weights: Iterable[float] | None = None, seed: int | None = None
) -> Dataset[Any]:
    """Mix `datasets`, each in its own order, at the rates of `weights`: in turns, or with a `seed` at random.

    Every sample comes exactly once. When a dataset runs out, the others go on.
    """
    parts = listed("interleave", datasets)
    rates = [1.0] * len(parts) if weights is None else list(weights) if isinstance(weights, Iterable) else []
    if len(rates) != len(parts) or not all(isinstance(r, Real) and 1e-100 < r < 1e100 for r in rates):
        raise ArgumentError(f"weights must be {len(parts)} positive numbers, one a dataset, not {weights!r}.")
    rates, seed = [float(rate) for rate in rates], None if seed is None else seed_of(seed)
    plans = unified([views.settled(part._plan) for part in parts])
    chained = Plan.chain(list(map(views.as_base, plans)), keep_parts=True)
    plan = views.picked(chained, "interleave", weights=rates, seed=seed)
    plan = replace(plan, weighted=plan.weighted or len(set(rates)) > 1)
    return combined(parts, plan, f"interleave(weights=[{', '.join(f'{r:g}' for r in rates)}], seed={seed})")


def diff(old: Dataset[Any], new: Dataset[Any]) -> Any:
    """Compare the datasets `old` and `new`. The result lists the keys `added`, `removed` and `changed`.

    >>> atdata.diff(ds, ds.drop(["000002"])).removed
    ['000002']
    """
    return _forwarded.module("query", "diff").diff(*listed("diff", [old, new]))


def listed(name: str, datasets: Iterable[Dataset[T]]) -> list[Dataset[T]]:
    parts = [] if isinstance(datasets, Dataset) or not isinstance(datasets, Iterable) else list(datasets)
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise ArgumentError(f"{name} takes a list of one or more datasets, as in {name}([a, b]).")
    return parts


def combined(parts: list[Dataset[T]], plan: Plan, words: str) -> Dataset[Any]:
    splits = {part._split for part in parts}
    history = f"{words} of ({'; '.join(part._history for part in parts)})"
    return Dataset._of(plan, history, splits.pop() if len(splits) == 1 else None)
