"""`train_test_split`, `folds` and `partition`."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from atdata import Dataset, DatasetDict
from atdata.errors import ArgumentError
from atdata.kit import Plan, plan_of, view
from atdata.kit.columns import IDENTITY, ask_for, cells, nothing_within
from atdata.kit.reading import seed_of, views, whole_number
from atdata.kit.samples import KEY, as_python, describe
from atdata.kit.shards import Ints, grouped
from atdata_edit import _sides as sides
from atdata_edit._repeats import repeated_row


def train_test_split(
    dataset: Dataset[Any],
    test_size: Any,
    seed: int | None,
    stratify: str | None,
    group: str | None,
    stable: bool,
) -> DatasetDict[Any]:
    plan, seed = _splittable(dataset, "train_test_split", seed)
    count, given = plan.rows.count(), as_python(test_size)
    fraction = isinstance(given, float) and 0 < given < 1
    size = math.ceil(Fraction(str(given)) * count) if fraction else given
    if isinstance(size, bool) or not isinstance(size, int) or not 0 < size < count:
        raise ArgumentError(
            f"test_size must be a fraction between 0 and 1, or a number of samples, that leaves some "
            f"of the {count:,} on both sides; not {test_size!r}."
        )
    words = f"train_test_split(test_size={test_size}, seed={seed}{_options(stratify, group, stable)})"
    if stable and (stratify is not None or not fraction):
        raise ArgumentError(
            "With stable=True a row's side can't depend on the other rows. Give test_size as a fraction, "
            "and leave stratify out."
        )
    if stable:
        test = sides.stable(_hashes(plan, KEY if group is None else group), given, seed)
    elif stratify is not None or group is not None:
        test = sides.test_rows(size, *_codes(plan, stratify, group, 2), seed)
    else:
        plan = views.shuffled(plan, seed)[0]
        ends = {"train": (size, None), "test": (None, size)}
        parts = {
            name: views.picked(plan, "slice", start=a, stop=b, step=None) for name, (a, b) in ends.items()
        }
        return _named(dataset, parts, words)
    return _named(dataset, _divided(plan, np.flatnonzero(test)), words)


def folds(
    dataset: Dataset[Any], count: int, seed: int | None, stratify: str | None, group: str | None
) -> list[DatasetDict[Any]]:
    plan, seed = _splittable(dataset, "folds", seed)
    count = whole_number("The number of folds", count, 2, max(plan.rows.count(), 2))
    own = grouped(sides.fold_of_each(count, *_codes(plan, stratify, group, count), seed))
    words = f"folds({count}, seed={seed}{_options(stratify, group, False)})"
    return [_named(dataset, _divided(plan, rows), f"{words}[{number}]") for number, rows in own.items()]


def partition(dataset: Dataset[Any], name: str) -> dict[Any, Dataset[Any]]:
    plan = views.settled(plan_of(dataset))
    ask, numbers, parts = ask_for(plan, name), dict[Any, int](), [np.empty(0, np.int64)]
    for [own] in cells(plan, [ask], steady=True):
        codes, values = own.distinct()
        try:
            known = [numbers.setdefault(math.nan if v != v else v, len(numbers)) for v in values]
        except (TypeError, ValueError):
            odd = describe(next(value for value in values if value is not None))
            raise ArgumentError(
                f"{name!r} holds values such as {odd}. Partition by a number or a str."
            ) from None
        parts.append(np.array(known)[codes])
    if ask.keys and list(numbers) == [None]:
        raise nothing_within(ask)
    rows, values = grouped(np.concatenate(parts)), list(numbers)
    with suppress(TypeError):
        values = sorted(values, key=lambda value: (value is None or value != value, value is None, value))
    return {
        value: view(
            dataset,
            views.picked(plan, "select", rows=rows[numbers[value]]),
            f"partition({name!r})[{value!r}]",
        )
        for value in values
    }


def _splittable(dataset: Dataset[Any], purpose: str, seed: int | None) -> tuple[Plan, int]:
    plan = views.settled(plan_of(dataset))
    plan.rows.count()
    if cause := repeated_row(plan):
        raise ArgumentError(
            f"{purpose} could put one sample on both sides, since the dataset {cause}. Split its sources, "
            "and combine their parts afterwards."
        )
    return replace(plan, unseeded=plan.unseeded or seed is None), seed_of(seed)


def _options(stratify: str | None, group: str | None, stable: bool) -> str:
    given = {"stratify": stratify, "group": group, "stable": bool(stable)}
    return "".join(f", {name}={value!r}" for name, value in given.items() if value)


def _hashes(plan: Plan, name: str) -> Any:
    ask, parts, found = ask_for(plan, name, IDENTITY), [], False
    for [own] in cells(plan, [ask], steady=True):
        parts.append(sides.hashed(*own.identity()))
        found = found or not own.missing.all()
    if ask.keys and not found:
        raise nothing_within(ask)
    return np.concatenate(parts)


def _codes(plan: Plan, stratify: str | None, group: str | None, least: int) -> tuple[Ints, Ints | None]:
    """Return the number of each row's value, and of its group."""
    strata, groups = (
        None if name is None else np.unique(_hashes(plan, name), return_inverse=True)[1]
        for name in (stratify, group)
    )
    if (count := plan.rows.count() if groups is None else int(groups.max(initial=-1)) + 1) < least:
        what = "rows" if group is None else f"different values of {group!r}"
        raise ArgumentError(f"The dataset has {count:,} {what}, which can't fill {least:,} parts.")
    return np.zeros(plan.rows.count(), np.int64) if strata is None else strata, groups


def _divided(plan: Plan, test: Ints) -> dict[str, Plan]:
    return {"train": views.without(plan, test), "test": views.picked(plan, "select", rows=test)}


def _named(dataset: Dataset[Any], parts: dict[str, Plan], words: str) -> DatasetDict[Any]:
    return DatasetDict(
        {name: view(dataset, plan, f"{words}[{name!r}]", name) for name, plan in parts.items()}
    )
