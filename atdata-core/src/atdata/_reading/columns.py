"""Some fields of a plan's samples, without decoding the others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._reading.decoding import key_at, place
from atdata._reading.epoch import steps_in_order
from atdata._reading.options import Options
from atdata._reading.plan import Map, Plan
from atdata._reading.run_step import Outcome, run_step
from atdata._reading.steps import Step
from atdata._samples.derived import Borrowed, derived, fields_of
from atdata._samples.kinds import as_python
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.markers import KEY
from atdata._samples.mismatch import describe
from atdata._samples.sample import DictSample
from atdata._shards.grouping import open_record
from atdata._shards.records import Lost
from atdata._shards.table import Table
from atdata.errors import ArgumentError, SchemaError, _suggest


def mapped(plan: Plan) -> bool:
    """Whether its own samples are what a function returned, so that a field can't be had alone."""
    return any(isinstance(step, Map) for branch in plan.branches for step in branch.operations)


def _outcomes(plan: Plan) -> Iterator[tuple[Step, Outcome]]:
    for step in steps_in_order(plan):
        outcome = run_step(plan, step, Options())
        yield step, outcome
        if outcome.error is not None:
            raise outcome.error


def first_fields(plan: Plan) -> Mapping[Any, Any]:
    return next((fields_of(sample) for _, outcome in _outcomes(plan) for sample in outcome.items), {})


def names_of(plan: Plan) -> list[str]:
    """Without a class, they are those of the first sample."""
    if is_sample_type(plan.sample_type):
        return [field.name for field in layout_of(plan.sample_type).fields]
    first = plan.shards[0] if plan.shards and not mapped(plan) else None
    if isinstance(first, Table) and first.names is not None:
        return list(first.names)
    plain = not (mapped(plan) or plan.has_tables)
    if plain and (step := next(steps_in_order(plan), None)):
        record = step.records.record(0)
        members = [] if isinstance(record, Lost) else list(open_record(record)[1])
        if len(members) > 1 and "msgpack" not in members:
            return members
    return list(first_fields(plan))


def no_field(name: str, names: Sequence[str]) -> ArgumentError:
    known = list(map(str, names))
    return ArgumentError(
        f"The dataset has no field {name!r}. It has: {', '.join(known[:40]) or 'none'}."
        + _suggest(name, known)
    )


def narrowed(plan: Plan, wanted: Sequence[str], *, tokens: bool = False) -> Plan:
    """Return the plan with these fields alone. With `tokens`, a list that starts as ints must stay so."""
    cls, names = plan.sample_type, names_of(plan)
    if is_sample_type(cls) or mapped(plan):
        for name in wanted:
            if name not in names and (names or is_sample_type(cls)):
                raise no_field(name, names)
    if mapped(plan):
        returns = (
            derived(cls.__name__, tuple(Borrowed(name, cls) for name in wanted))
            if is_sample_type(cls)
            else None
        )
        pick = Map(partial(_picked, tuple(wanted), returns), returns or DictSample)
        return plan.with_branches(lambda branch: branch.then(pick))
    if is_sample_type(cls):
        return plan.retyped(derived(cls.__name__, tuple(Borrowed(name, cls) for name in wanted)))
    columns = []
    for name in wanted:  # It may be a member's other name, which only reading tells.
        try:
            value = first_fields(plan.retyped(derived("Sample", (Borrowed(name, "any"),)))).get(name)
        except SchemaError:
            if name in names:
                raise
            raise no_field(name, names) from None
        ints = tokens and type(value) is list and set(map(type, value)) == {int}
        columns.append(Borrowed(name, "ints") if ints else Borrowed.like(name, value))
    return plan.retyped(derived("Sample", tuple(columns)))


def _picked(names: tuple[str, ...], cls: Any, sample: Any) -> Any:
    fields = fields_of(sample)
    values = [fields.get(name) for name in names]
    return layout_of(cls).build(values) if cls else dict(zip(names, values, strict=True))


def path_of(plan: Plan, name: Any) -> list[str]:
    """Cut a name such as `json.similarity` into a field and the keys within its value."""
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"A column's name must be a str, such as 'label', not {name!r}.")
    words, names = name.split("."), names_of(plan) if "." in name else []
    length = next((n for n in range(len(words), 1, -1) if ".".join(words[:n]) in names), 1)
    return [".".join(words[:length]), *words[length:]]


def within(value: Any, keys: Sequence[str]) -> Any:
    """Return None where a key is missing."""
    for key in keys:
        value = None if value is None else fields_of(value).get(key)
    return value


def _values(plan: Plan, name: str) -> Iterator[list[Any]]:
    if name == KEY and not mapped(plan):
        plan = plan if plan.filtered else plan.retyped(derived("Sample", ()))
        for step in steps_in_order(plan):
            yield _keys(plan, step)
        return
    field, *keys = path_of(plan, name)
    plan, found, empty = narrowed(plan, [field]), False, True
    for step, outcome in _outcomes(plan):
        try:
            values = [within(sample[field], keys) for sample in outcome.items]
        except SchemaError:
            where = place(plan, step.records, 0)
            raise ArgumentError(
                f"{name!r} looks inside a value that has no fields, at or after {where}."
            ) from None
        found, empty = found or any(value is not None for value in values), empty and not values
        yield values
    if keys and not (found or empty):
        raise ArgumentError(f"No sample has {'.'.join(keys)!r} in its {field!r}. Check the spelling.")


def _keys(plan: Plan, step: Step) -> list[Any]:
    places: Any = range(len(step.records))
    if plan.filtered or step.records.problems():
        outcome = run_step(plan, step, Options())
        if outcome.error is not None:
            raise outcome.error
        places = places if outcome.places is None else outcome.places
    return [key_at(plan, step.records, number) for number in places]


def column(plan: Plan, name: str) -> Any:
    """Return an array if one holds every value exactly, and else a list."""
    parts = [_as_array(values) for values in _values(plan, name) if values]
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if parts and len(arrays) == len(parts) and len({(part.dtype, part.shape[1:]) for part in arrays}) == 1:
        return np.concatenate(arrays)
    return _as_array([value for part in parts for value in _as_list(part)])


def _as_list(part: Any) -> Any:
    return part.tolist() if isinstance(part, np.ndarray) and part.ndim == 1 else part


def _as_array(values: list[Any]) -> Any:
    types = set(map(type, values))
    if types == {np.ndarray}:
        alike = len({(value.dtype, value.shape) for value in values}) == 1
        return np.stack(values) if alike else values
    if any(issubclass(cls, np.generic) for cls in types):
        values = list(map(as_python, values))
        types = set(map(type, values))
    if types in ({bool}, {float}):
        return np.array(values)
    if types == {int}:
        lowest, highest = min(values), max(values)
        fits = [t for t in (np.int64, np.uint64) if np.iinfo(t).min <= lowest and highest <= np.iinfo(t).max]
        return np.array(values, fits[0]) if fits else values
    exact = types == {int, float} and all(type(value) is float or abs(value) <= 1 << 53 for value in values)
    return np.array(values, np.float64) if exact else values


def sorting(plan: Plan, name: str, reverse: bool) -> Ints:
    """Return the positions in the order of a field. Equals keep their order, and None and NaN come last."""
    values = column(plan, name)
    if isinstance(values, np.ndarray) and values.ndim == 1:
        gaps = values != values
        known = np.flatnonzero(~gaps)[:: -1 if reverse else 1]
        order = known[np.argsort(values[known], kind="stable")][:: -1 if reverse else 1]
        return np.concatenate([order, np.flatnonzero(gaps)])
    if odd := [value for value in values if isinstance(value, np.ndarray | Mapping)][:1]:
        raise ArgumentError(
            f"{name!r} holds {describe(odd[0])}, which has no order. Sort by a number or a str."
        )
    missing = np.array([value is None or value != value for value in values], bool)
    try:
        ranked = sorted(np.flatnonzero(~missing).tolist(), key=values.__getitem__, reverse=reverse)
    except TypeError as error:
        raise ArgumentError(f"The values of {name!r} have no order: {error}. Give them one type.") from None
    return np.array(ranked + np.flatnonzero(missing).tolist(), np.int64)
