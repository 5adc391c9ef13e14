"""Some fields of a plan's samples, without decoding the others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._reading.branch import Convert
from atdata._reading.plan import Plan
from atdata._reading.scan import ViewBlock, scan
from atdata._samples.derived import Borrowed, derived, fields_of
from atdata._samples.files import field_in
from atdata._samples.kinds import as_python
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.markers import KEY
from atdata._samples.mismatch import describe
from atdata._samples.sample import DictSample
from atdata._samples.schema import Schema
from atdata.errors import ArgumentError, SchemaError, ShardError, _suggest

_WORTH_A_COLUMN = 16
"""A view that holds one in this many of its parts' rows reads their whole columns."""


def _first_block(plan: Plan) -> ViewBlock | None:
    """A look at a dataset's fields draws no seed from the caller."""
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
    if not plan.transforms and (block := next(scan(plan, seed=0), None)) is not None:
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
    if name == KEY:
        bare = plan if plan.filtered or plan.transforms else plan.retyped(derived("Sample", ()))
        for block in scan(bare):
            if plan.filtered or plan.transforms or block.step.records.problems():
                block.samples()
            yield block.keys
        return
    field, *keys = path_of(plan, name)
    plan, found, empty = narrowed(plan, [field]), False, True
    for block in scan(plan):
        samples = block.samples()
        try:
            values = [within(sample[field], keys) for sample in samples]
        except SchemaError:
            where = block.where(0)
            raise ArgumentError(
                f"{name!r} looks inside a value that has no fields, at or after {where}."
            ) from None
        found, empty = found or any(value is not None for value in values), empty and not values
        yield values
    if keys and not (found or empty):
        raise ArgumentError(f"No sample has {'.'.join(keys)!r} in its {field!r}. Check the spelling.")


def _stored_column(plan: Plan, name: str) -> Any:
    """Return a field from the parts' own columns, or None unless all of them store it as an array."""
    decoder = plan.only_decodes
    fields = decoder.layout.fields if decoder and decoder.layout and decoder.layout.inert else []
    if not (wanted := [field for field in fields if field.name == name]) or plan.streamable:
        return None
    counts = [shard.count() for shard in plan.shards]
    if not sum(counts) or plan.rows.count() * _WORTH_A_COLUMN < sum(counts):
        return None
    arrays = []
    for shard in compress(plan.shards, counts):
        if (array := shard.whole_column(wanted[0])) is None:
            return None
        arrays.append(array)
    whole = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    if plan.whole:
        return whole
    numbers, rows = plan.rows.resolve(np.arange(plan.rows.count()))
    return whole[np.cumsum([0, *counts])[numbers] + rows]


def column(plan: Plan, name: str) -> Any:
    """Return an array if one holds every value exactly, and else a list."""
    if (stored := _stored_column(plan, name)) is not None:
        return stored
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
