"""One number for each row, by which batches and packs are planned: a size, a group or a length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata import Pad
from atdata.errors import SchemaError, UnsupportedError
from atdata.kit import Plan
from atdata.kit.columns import (
    ARRAY,
    BYTES,
    FLOAT,
    INT,
    LIST,
    LOST,
    MAP,
    NUMBER,
    TEXT,
    Ask,
    Cells,
    ask_for,
    cells,
    narrowed,
    within,
)
from atdata.kit.reading import Map, read_rows, views
from atdata.kit.samples import UNTYPED, Mismatch, as_python, describe, is_sample_type, layout_of
from atdata.kit.shards import Ints

_DOUBTFUL = -1
_SHAPE = frozenset(("size", "axes"))


def sizes(plan: Plan, name: str, *, strict: bool, first_axis: bool = False) -> NDArray[Any]:
    """Return each value's length, or the value if it is a number. Unless `strict`, a damaged sample has 0.

    The length of arrays is that of their first axis that varies, as the frames of a spectrogram do. It
    includes the padding up to a multiple.
    """
    axes = [0]
    found, axis = _lengths(plan, name, strict, axes), 0
    for later in range(1, 1 if first_axis or _varies(found) else axes[0]):
        if _varies(along := _along(plan, name, strict, later)):
            found, axis = along, later
            break
    if (pad := _pad_of(plan, name)) and (multiple := pad._multiple_of(name, axis, True)) > 1:
        return found.astype(np.int64) + -found % multiple
    return found


def _pad_of(plan: Plan, name: str) -> Pad | None:
    ask, field = ask_for(plan, name), None
    kind: Any = plan.layout
    for key in (ask.field, *ask.keys):
        field = next((own for own in getattr(kind, "fields", ()) if own.name == key), None)
        kind = field and field.kind
    return field.batching if field and isinstance(field.batching, Pad) else None


def _varies(sizes: NDArray[Any]) -> bool:
    return bool(((sizes > 0) & (sizes < sizes.max(initial=0))).any())


def _along(plan: Plan, name: str, strict: bool, axis: int) -> NDArray[Any]:
    ask = ask_for(plan, name, frozenset(("axes", "width", "channels")))

    def quickly(own: Cells) -> NDArray[Any]:
        known = (own.forms == ARRAY) & (axis < own["axes"]) & (own["axes"] <= 3)
        return np.where(known, own["width" if axis == 1 else "channels"], _DOUBTFUL)

    def of_sample(sample: Any) -> int:
        shape = getattr(within(sample[ask.field], ask.keys), "shape", ())
        return shape[axis] if axis < len(shape) else 1

    return _measured(plan, [ask], quickly, of_sample, strict)


def _lengths(plan: Plan, name: str, strict: bool, axes: list[int]) -> NDArray[Any]:
    """Also note in `axes` how many the arrays have."""
    ask = ask_for(plan, name, _SHAPE | NUMBER)

    def quickly(own: Cells) -> NDArray[Any]:
        numbers = (
            np.where(own.forms == FLOAT, own["float"], own["int"]) if "float" in own.facts else own["int"]
        )
        counts = np.isin(own.forms, (INT, FLOAT)) & (numbers >= 0) & (numbers < 1 << 53)
        long = np.isin(own.forms, (TEXT, BYTES, LIST, MAP)) | (own["axes"] > 0)
        axes[0] = max(axes[0], int(own["axes"].max(initial=0)))
        return np.where(long, own["size"], np.where(counts, numbers, _DOUBTFUL))

    def of_sample(sample: Any) -> int | float:
        value = None if ask.fact else within(sample[ask.field], ask.keys)
        value = value.item() if isinstance(value, np.ndarray) and not value.ndim else as_python(value)
        axes[0] = max(axes[0], getattr(value, "ndim", 0))
        if hasattr(value, "__len__") and not (type(value) is dict and value.keys() == {"bytes", "path"}):
            return len(value)
        if type(value) in (int, float) and 0 <= value < 1 << 53:
            return value
        raise Mismatch(f"is {describe(value)}, which is no size and has no length").within(name)

    return _measured(plan, [ask], quickly, of_sample, strict)


def groups(plan: Plan, name: str, *, strict: bool) -> NDArray[Any]:
    """Return a hash of each value. Checkpoints depend on these numbers."""
    ask = ask_for(plan, name)

    def quickly(own: Cells) -> NDArray[Any]:
        codes, values = own.distinct()
        return np.array([_group_of(value) for value in values], np.int64)[codes]

    def refuse(sample: Any) -> int:
        value = within(sample[ask.field], ask.keys)
        raise Mismatch(f"is {describe(value)}, which can't name a group").within(name)

    return _measured(plan, [ask], quickly, refuse, strict)


def _group_of(value: Any) -> int:
    value = as_python(value.value if isinstance(value, Enum) else value)
    value = layout_of(type(value)).encode(value) if is_sample_type(type(value)) else value
    value = int(value) if type(value) is float and value.is_integer() else value
    try:
        return xxhash.xxh3_64_intdigest(ascii(UNTYPED.encode(value)).encode()) >> 1
    except Mismatch:
        return _DOUBTFUL


def lengths(plan: Plan, fields: Sequence[str]) -> NDArray[Any]:
    """Return the one length that these lists or 1-D arrays have in each row."""

    def quickly(*columns: Cells) -> NDArray[Any]:
        first = columns[0]["size"]
        fit = [((own.forms == LIST) | (own["axes"] == 1)) & (own["size"] == first) for own in columns]
        return np.where(np.all(fit, axis=0), first, _DOUBTFUL)

    return _measured(
        plan, [Ask(name, (), _SHAPE) for name in fields], quickly, partial(_length_of, fields), True
    )


def _length_of(fields: Sequence[str], sample: Any) -> int:
    for name in fields:
        value = sample[name]
        if not (value.ndim == 1 if isinstance(value, np.ndarray) else isinstance(value, list | tuple)):
            raise Mismatch(f"is {describe(value)}, and only lists and 1-D arrays are packed").within(name)
    if len({len(sample[name]) for name in fields}) > 1:
        each = ", ".join(f"{name!r} has {len(sample[name]):,}" for name in fields)
        raise Mismatch(f"has fields of unequal length, which can't be packed together: {each}")
    return len(sample[fields[0]])


def check_measurable(plan: Plan, purpose: str, most: int = views.MOST_NUMBERED) -> None:
    if plan.has(Map) or plan.filtered:
        cause = "map" if plan.has(Map) else "lazy filter"
        raise UnsupportedError(
            f"{purpose} plans from the stored samples, and can't know what a {cause} makes of them. Write "
            f"the result first, with write_dataset{', or make the filter eager' * (cause != 'map')}."
        )
    views.check_count(plan, purpose, most)


def _measured(
    plan: Plan,
    asks: list[Ask],
    quickly: Callable[..., NDArray[Any]],
    of_sample: Callable[[Any], int | float],
    strict: bool,
) -> NDArray[Any]:
    """`quickly` goes by the cells. A row that it finds doubtful is read, for `of_sample` to judge."""
    parts, start = [np.empty(0, np.int32)], 0
    for found in cells(plan, asks, on_error="raise" if strict else "warn", seed=0):
        part = np.where(found[0].forms == LOST, 0, quickly(*found))
        if len(doubtful := np.flatnonzero(part == _DOUBTFUL)):
            judged = _judged(narrowed(plan, [ask.field for ask in asks]), start + doubtful, of_sample)
            part = part.astype(np.result_type(part, judged))
            part[doubtful] = judged
        parts.append(part.astype(np.int32) if part.dtype.kind == "i" and part.max() < 1 << 31 else part)
        start += len(part)
    return np.concatenate(parts)


def _judged(plan: Plan, positions: Ints, of_sample: Callable[[Any], int | float]) -> NDArray[Any]:
    numbers = []
    for run in np.split(positions, range(1, len(positions), 256)):
        block = read_rows(plan, run)
        for row, sample in enumerate(block.samples()):
            try:
                numbers.append(of_sample(sample))
            except Mismatch as mismatch:
                raise SchemaError(
                    f"{block.where(row)}: {mismatch.explain('')} Mend it, or leave it out with an eager "
                    "filter."
                ) from None
    return np.array(numbers)
