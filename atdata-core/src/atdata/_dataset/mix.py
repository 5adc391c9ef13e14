"""`mix`: datasets in given shares."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import Any, TypeVar

from atdata._dataset.combine import combined, listed
from atdata._dataset.dataset import Dataset
from atdata._orders import mixture
from atdata._reading import views
from atdata._reading.combining import unified
from atdata._reading.join import joined
from atdata._reading.options import seed_of, whole_number
from atdata._reading.plan import Plan
from atdata._samples.kinds import as_python
from atdata.errors import ArgumentError

T = TypeVar("T")


def mix(
    datasets: Mapping[Any, Dataset[T]] | Iterable[Dataset[T]],
    weights: Mapping[Any, float] | Iterable[float] | None = None,
    num_samples: int | None = None,
    seed: int | None = 0,
    tag: str | None = None,
) -> Dataset[Any]:
    """Return a view of `num_samples` rows, of which each dataset has its share by weight, in any order.

    By default the weights are equal, and `num_samples` is the sum of the lengths. A dataset is walked in
    passes, each in a new order, so no sample comes again before all have come. `tag` adds a field of that
    name, with the dataset's name.

    >>> sorted(atdata.mix({"a": ds, "b": ds}, {"a": 3, "b": 1}, 4, tag="source").column("source"))
    ['a', 'a', 'a', 'b']
    """
    parts = listed("mix", datasets.values() if isinstance(datasets, Mapping) else datasets)
    names: list[Any] = list(datasets if isinstance(datasets, Mapping) else range(len(parts)))
    unseeded = seed is None or any(part._plan.unseeded for part in parts)
    if weights is None:
        weights = dict.fromkeys(names, 1) if isinstance(datasets, Mapping) else [1] * len(parts)
    rates, seed = _weights(names, weights, isinstance(datasets, Mapping)), seed_of(seed)
    plans = [views.settled(part._plan) for part in parts]
    counts = [plan.exact_length("mix") for plan in plans]
    for name, rate, count in zip(names, rates, counts, strict=True):
        if rate and not count:
            raise ArgumentError(
                f"The source {name!r} is empty, but has a weight. Leave it out, or give it 0."
            )
    total = whole_number(
        "num_samples", sum(counts) if num_samples is None else num_samples, 0, mixture.MOST_ROWS
    )
    shares = mixture.shares_of(rates, total)
    plans = unified(plans, check_untyped=True)
    if tag is not None:
        if not isinstance(tag, str) or not tag:
            raise ArgumentError(f"tag must be the name of a new field, such as 'source', not {tag!r}.")
        labels = names if set(map(type, names)) == {int} else map(str, names)
        plans = [joined([plan], {tag: name}) for plan, name in zip(plans, labels, strict=True)]
    plans = [views.as_base(plan) for plan in plans]
    blocks = [mixture.block_of(count, plan.sample_size) for count, plan in zip(counts, plans, strict=True)]
    rows = mixture.Mixture([plan.rows for plan in plans], shares=shares, blocks=blocks, seed=seed)
    passes = (
        f"{n}: {round(share / max(count, 1), 3):,.12g} passes"
        for n, share, count in zip(names, shares, counts, strict=True)
    )
    plan = replace(Plan.chain(plans, keep_parts=True), rows=rows, weighted=False, unseeded=unseeded)
    return combined(parts, plan, f"mix({total:,} samples, {', '.join(passes)}, seed={seed})")


def _weights(names: list[Any], weights: Any, named: bool) -> list[Fraction]:
    if named != isinstance(weights, Mapping) or not isinstance(weights, Iterable):
        raise ArgumentError(
            "mix takes two mappings with the same names, or two lists: datasets, and weights."
        )
    given: dict[Any, Any] = dict(weights if named else enumerate(weights))
    if given.keys() != set(names):
        have = (list(names), list(given)) if named else (len(names), len(given))
        raise ArgumentError(
            f"The sources are {have[0]}, but the weights are {have[1]}. Give each source one."
        )
    for name, weight in given.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise ArgumentError(
                f"The weight of {name!r} must be a finite number, not negative; it is {weight!r}."
            )
    if not any(given.values()):
        raise ArgumentError("All weights are zero. Give at least one source a positive weight.")
    return [Fraction(str(as_python(given[name]) + 0)) for name in names]
