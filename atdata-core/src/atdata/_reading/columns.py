"""Some fields of a plan's samples, without decoding the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._reading.branch import Convert
from atdata._reading.plan import Plan
from atdata._reading.scan import ViewBlock, read, scan
from atdata._samples.derived import Borrowed, derived, fields_of
from atdata._samples.files import field_in
from atdata._samples.kinds import as_python
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.mismatch import describe
from atdata._samples.sample import DictSample
from atdata._samples.schema import Schema
from atdata.errors import ArgumentError, SchemaError, ShardError, _suggest


def _first_block(plan: Plan) -> ViewBlock | None:
    """A look at a dataset's fields draws no seed from the caller."""
    if plan.listed and not (plan.local or plan.filtered or plan.needs_draws or plan.forward_only):
        return (
            read(plan, np.zeros(1, np.int64)) if plan.rows.count(1) else None
        )  # A pass would read far ahead.
    return next(
        (block for block in scan(plan, seed=0) if not plan.filtered or block.error or len(block)), None
    )


def first_fields(plan: Plan) -> Mapping[Any, Any]:
    block = _first_block(plan)
    return {} if block is None else fields_of((block.sound_samples() or block.samples())[0])


def schema_of_plan(plan: Plan) -> Schema:
    if is_sample_type(plan.sample_type):
        return Schema.of(plan.sample_type, plan.classes)
    block = _first_block(plan)
    if block is None:
        return Schema([])
    files, sample = block.files(), (block.sound_samples() or block.samples())[0]
    found = Schema.like(fields_of(sample))
    pictures = {name for name, file in files[0].items() if file.marker is None}
    fields = [replace(field, media="picture") if name in pictures else field for name, field in found.items()]
    return Schema(fields).naming(plan.classes)


def names_of(plan: Plan) -> list[str]:
    """Without a class, they are those of the first sample."""
    if is_sample_type(plan.sample_type):
        return [field.name for field in layout_of(plan.sample_type).fields]
    if len(plan.shards) == 1 and not plan.transforms and (stated := plan.shards[0].field_names()):
        return stated
    if (
        not plan.transforms
        and (block := next(scan(plan, seed=0), None) if plan.filtered else _first_block(plan)) is not None
    ):
        with suppress(ShardError):
            members = list(block.members_at(0) or ())
            if len(members) > 1 and "msgpack" not in members and not any(map(field_in, members)):
                return members
        for held, _, _ in block.step.records.by_block()[:1]:
            if held is not None and (names := held.field_names()) is not None:
                return names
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
    if is_sample_type(cls) or plan.transforms:
        for name in wanted:
            if name not in names and (names or is_sample_type(cls)):
                raise no_field(name, names)
    if is_sample_type(cls):
        fewer = derived(cls.__name__, tuple(Borrowed(name, cls) for name in wanted))
        # A constructor may change values, and needs all fields for that.
        if layout_of(cls).inert and not plan.transforms:
            return plan.retyped(fewer)
        return plan.with_branches(lambda branch: branch.then(Convert(fewer)))
    if plan.transforms:
        return plan.with_branches(lambda branch: branch.then(Convert(DictSample, tuple(wanted))))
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


def within(value: Any, keys: Sequence[str]) -> Any:
    """Return None where a key is missing."""
    for key in keys:
        value = None if value is None else fields_of(value).get(key)
    return value


def joined(parts: list[Any]) -> Any:
    """Return the results of `as_array` as one."""
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if parts and len(arrays) == len(parts) and len({(part.dtype, part.shape[1:]) for part in arrays}) == 1:
        return np.concatenate(arrays)
    return as_array([value for part in parts for value in _as_list(part)])


def _as_list(part: Any) -> Any:
    return part.tolist() if isinstance(part, np.ndarray) and part.ndim == 1 else part


def as_array(values: list[Any]) -> Any:
    """Return an array if one holds every value exactly, and else the list."""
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


def sorting(values: Any, name: str, reverse: bool) -> Ints:
    """Return the positions in the order of a field. Equals keep their order, and None and NaN come last."""
    if isinstance(values, np.ndarray) and values.ndim == 1:
        if not (gaps := values != values).any():  # Spares three copies of the column's size.
            order = np.argsort(values[:: -1 if reverse else 1], kind="stable")
            return np.subtract(len(order) - 1, order, out=order)[::-1] if reverse else order
        known = np.flatnonzero(~gaps)[:: -1 if reverse else 1]
        order = known[np.argsort(values[known], kind="stable")][:: -1 if reverse else 1]
        return np.concatenate([order, np.flatnonzero(gaps)])
    if set(map(type, values)) == {str}:  # Sorting their ranks makes no Python number for each row.
        ranks = {text: rank for rank, text in enumerate(sorted(set(values)))}
        dtype = np.min_scalar_type(len(ranks))
        return sorting(np.fromiter(map(ranks.__getitem__, values), dtype, len(values)), name, reverse)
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
