"""`mix`: datasets in given shares."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from numbers import Rational, Real
from typing import Any, TypeVar, overload

from atdata import Dataset
from atdata.errors import ArgumentError
from atdata.kit import Plan, plan_of
from atdata.kit.hooks import suggest
from atdata.kit.orders import check_changes
from atdata.kit.reading import combined, listed, seed_of, unified, views, whole_number
from atdata.kit.samples import as_python
from atdata_join.api import joined
from atdata_mix._course import whole_weights
from atdata_mix._fixed_shares import MOST_ROWS
from atdata_mix._passes import block_of
from atdata_mix._stream import MOST_DRAWN, Stream

T = TypeVar("T")
Weights = Mapping[Any, float] | Iterable[float]
_MOST_SHOWN = 12


# fmt: off
@overload
def mix(
    datasets: Mapping[Any, Dataset[T]] | Iterable[Dataset[T]], weights: Weights | None = ...,
    num_samples: int | None = ..., seed: int | None = ..., tag: None = None, *,
    changes: Mapping[int, Weights] | None = ...,
) -> Dataset[T]: ...
@overload
def mix(
    datasets: Mapping[Any, Dataset[Any]] | Iterable[Dataset[Any]], weights: Weights | None = ...,
    num_samples: int | None = ..., seed: int | None = ..., tag: str | None = ..., *,
    changes: Mapping[int, Weights] | None = ...,
) -> Dataset[Any]: ...
# fmt: on
def mix(
    datasets: Mapping[Any, Dataset[Any]] | Iterable[Dataset[Any]],
    weights: Weights | None = None,
    num_samples: int | None = None,
    seed: int | None = 0,
    tag: str | None = None,
    *,
    changes: Mapping[int, Weights] | None = None,
) -> Dataset[Any]:
    """Return a view of `num_samples` rows, in every stretch of which each dataset has its share by weight.

    `datasets` and `weights` are two lists or two mappings. By default the weights are equal, and a source
    that a mapping leaves out has none. `num_samples` defaults to the sum of the lengths. `changes` maps row
    numbers to new weights. A dataset is read in passes, whose orders `seed` fixes, so no sample comes again
    before all have come. `tag` adds a field of that name, with the source's name or its place in the list.

    >>> atdata.mix({"a": ds, "b": ds}, {"a": 1}, 4, tag="source", changes={3: {"b": 1}}).column("source")
    ['a', 'a', 'a', 'b']
    """
    named = isinstance(datasets, Mapping)
    parts = listed("mix", datasets.values() if isinstance(datasets, Mapping) else datasets)
    names: list[Any] = list(datasets if named else range(len(parts)))
    if len(set(map(str, names))) < len(names):
        raise ArgumentError(f"Two of the sources' names read the same: {names!r:.200}. Rename one.")
    unseeded, seed = seed is None or any(plan_of(part).unseeded for part in parts), seed_of(seed)
    if weights is None:
        weights = dict.fromkeys(names, 1) if named else [1] * len(parts)
    stretches = _stretches({name: number for number, name in enumerate(names)}, named, weights, changes)
    plans = [views.settled(plan_of(part)) for part in parts]
    counts = [plan.exact_length("mix") for plan in plans]
    for number, (name, plan, count) in enumerate(zip(names, plans, counts, strict=True)):
        check_changes(plan, f"Mixing the source {name!r}")
        if not count and any(line[number] for line in stretches.values()):
            raise ArgumentError(
                f"The source {name!r} is empty, but has a weight. Leave it out, or give it 0."
            )
    total = whole_number("num_samples", sum(counts) if num_samples is None else num_samples, 0, MOST_ROWS)
    plans = unified(plans, check_untyped=True)
    if tag is not None:
        if not isinstance(tag, str) or not tag:
            raise ArgumentError(f"tag must be the name of a new field, such as 'source', not {tag!r}.")
        labels = names if set(map(type, names)) == {int} else map(str, names)
        plans = [joined([plan], {tag: name}) for plan, name in zip(plans, labels, strict=True)]
    plans = [views.as_base(plan) for plan in plans]
    rows = Stream(
        [plan.rows for plan in plans],
        names=list(map(_stored_name, names)),
        starts=list(stretches),
        weights=list(stretches.values()),
        blocks=[block_of(count, plan.sample_size) for count, plan in zip(counts, plans, strict=True)],
        seed=seed,
        length=total,
    )
    plan = replace(Plan.chain(plans, keep_parts=True), rows=rows, weighted=False, unseeded=unseeded)
    return combined(parts, plan, _described(rows))


def _stored_name(name: Any) -> Any:
    plain = as_python(name)
    fits = type(plain) in (str, int, bool, type(None)) or (type(plain) is float and math.isfinite(plain))
    return plain if fits else str(name)


def _stretches(numbers: dict[Any, int], named: bool, weights: Any, changes: Any) -> dict[int, list[int]]:
    """Return the weights from each row on at which they differ from those before."""
    if not isinstance(changes, Mapping | None):
        raise ArgumentError("changes maps a row to the weights from there on, as in {60_000: {'web': 1}}.")
    given = {0: _weights(numbers, named, weights, "")}
    for row, own in (changes or {}).items():
        row = whole_number("The row of a change", row, 0, MOST_DRAWN)
        given[row] = _weights(numbers, named, own, f" from row {row:,} on")
    ordered = sorted(given.items())
    return dict([ordered[0], *(now for before, now in pairwise(ordered) if now[1] != before[1])])


def _weights(numbers: dict[Any, int], named: bool, weights: Any, where: str) -> list[int]:
    if named != isinstance(weights, Mapping) or not isinstance(weights, Iterable):
        raise ArgumentError(
            f"mix takes two mappings with the same names, or two lists: datasets, and weights{where}."
        )
    given: dict[Any, Any] = dict(weights if named else enumerate(weights))
    if not named and len(given) != len(numbers):
        raise ArgumentError(
            f"The sources are {len(numbers)}, but the weights{where} are {len(given)}. Give each source one."
        )
    ratios = [(0, 1)] * len(numbers)
    for name, weight in given.items():
        if name not in numbers:
            raise ArgumentError(
                f"The sources are {list(numbers)!r:.300}, but the weights{where} are {list(given)!r:.300}, "
                f"and {name!r} is no source.{suggest(str(name), list(map(str, numbers)))}"
            )
        if not (type(weight) in (int, float) or isinstance(weight, Real)) or not 0 <= weight < math.inf:
            raise ArgumentError(
                f"The weight of {name!r}{where} must be a finite number, not negative; it is {weight!r}."
            )
        ratios[numbers[name]] = _ratio(weight)
    if not any(given.values()):
        raise ArgumentError(f"All weights{where} are zero. Give at least one source a positive weight.")
    return whole_weights(ratios)


def _ratio(weight: Any) -> tuple[int, int]:
    """A float counts as it is written, so 0.7 to 0.3 is 7 to 3."""
    if type(weight) is int or (type(weight) is not float and isinstance(weight, Rational)):
        return int(weight.numerator), int(weight.denominator)
    return Decimal(repr(float(weight))).as_integer_ratio()


def _described(stream: Stream) -> str:
    ends = [min(end, stream.count()) for end in [*stream.starts[1:], stream.count()]]
    spans = [max(end - start, 0) for start, end in zip(stream.starts, ends, strict=True)]
    totals, shown = list(map(sum, stream.weights)), range(min(len(stream.names), _MOST_SHOWN))

    def passes(source: int, lines: Iterable[int]) -> str:
        rows = sum(spans[n] * stream.weights[n][source] / totals[n] for n in lines)
        return f"{round(rows / max(stream.counts[source], 1), 3):,.12g} passes"

    def stretch(n: int) -> str:
        line = stream.weights[n]
        shares = [
            f"{stream.names[s]} {100 * line[s] / totals[n]:.3g}% ({passes(s, [n])})" for s in shown if line[s]
        ]
        return f"from row {stream.starts[n]:,}: {', '.join(shares + ['…'] * any(line[_MOST_SHOWN:]))}"

    whole = [f"{stream.names[source]}: {passes(source, range(len(spans)))}" for source in shown]
    whole += [f"{len(stream.names) - _MOST_SHOWN:,} more"] * (len(stream.names) > _MOST_SHOWN)
    each = [stretch(n) for n in range(min(len(spans), _MOST_SHOWN))]
    each += [f"{len(spans) - _MOST_SHOWN:,} more changes"] * (len(spans) > _MOST_SHOWN)
    return f"mix({stream.count():,} samples, {', '.join(whole)}, seed={stream.seed}; {'; '.join(each)})"
