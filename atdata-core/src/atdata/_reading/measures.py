"""One number for each row, such as a field's length: read once for each shard, and then cached."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata._ints import Ints, grouped
from atdata._nesting import nesting
from atdata._reading import columns, scan
from atdata._reading.branch import Branch, Map
from atdata._reading.plan import Plan
from atdata._reading.scan import ViewBlock
from atdata._samples import npy
from atdata._samples.annotations import hints_of
from atdata._samples.derived import derived
from atdata._samples.kinds import as_python
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.mismatch import Mismatch, describe
from atdata._samples.untyped import UNTYPED
from atdata._shards.block import Failed
from atdata._shards.part import Part
from atdata._storage import urls
from atdata._storage.home import cache_home
from atdata._storage.local import LocalSource
from atdata.errors import ArgumentError, SchemaError, UnsupportedError

MOST_ROWS = 1 << 30
_VERSION = 2
"""Of the cached files. It is part of their names."""
_DAMAGED, _UNFIT = -1, -2
_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Measure:
    """A function of a sample, or of its key if there are no `fields`. It raises `Mismatch`."""

    name: str
    fields: tuple[str, ...]
    of: Callable[[Any], int | float]


def size_of(path: list[str]) -> Measure:
    def size(sample: Any) -> int | float:
        value = columns.within(sample[path[0]], path[1:])
        value = value.item() if isinstance(value, np.ndarray) and not value.ndim else as_python(value)
        if hasattr(value, "__len__") and not (type(value) is dict and value.keys() == {"bytes", "path"}):
            return len(value)
        if type(value) in (int, float) and 0 <= value < 1 << 53:
            return value
        raise Mismatch(f"is {describe(value)}, which is no size and has no length").within(".".join(path))

    return Measure(f"size of {path}", (path[0],), size)


def group_of(path: list[str]) -> Measure:
    def group(sample: Any) -> int:
        value = as_python(columns.within(sample[path[0]], path[1:]))
        value = value.value if isinstance(value, Enum) else value
        value = layout_of(type(value)).encode(value) if is_sample_type(type(value)) else value
        value = int(value) if type(value) is float and value.is_integer() else value
        try:
            return hash_of(ascii(UNTYPED.encode(value)))
        except Mismatch:
            raise Mismatch(f"is {describe(value)}, which can't name a group").within(".".join(path)) from None

    return Measure(f"group of {path}", (path[0],), group)


def length_of(fields: tuple[str, ...]) -> Measure:
    def length(sample: Any) -> int:
        lengths = []
        for name in fields:
            value = sample[name]
            if not (value.ndim == 1 if isinstance(value, np.ndarray) else isinstance(value, list | tuple)):
                raise Mismatch(f"is {describe(value)}, and only lists and 1-D arrays are packed").within(name)
            lengths.append(len(value))
        if len(set(lengths)) > 1:
            each = ", ".join(f"{name!r} has {count:,}" for name, count in zip(fields, lengths, strict=True))
            raise Mismatch(f"has fields of unequal length, which can't be packed together: {each}")
        return lengths[0]

    return Measure("length", fields, length)


def hash_of(text: str | None) -> int:
    return xxhash.xxh3_64_intdigest((text or "").encode("utf-8", "surrogatepass")) >> 1


KEYS = Measure("key", (), hash_of)


def check_measurable(plan: Plan, purpose: str) -> None:
    if plan.has(Map) or plan.filtered:
        cause = "map" if plan.has(Map) else "lazy filter"
        raise UnsupportedError(
            f"{purpose} plans from the stored samples, and can't know what a {cause} makes of them. Write "
            f"the result first, with write_dataset{', or make the filter eager' * (cause != 'map')}."
        )
    check_count(plan, purpose)


def check_count(plan: Plan, purpose: str) -> None:
    if (count := plan.exact_length(purpose)) > MOST_ROWS:
        raise ArgumentError(
            f"{purpose} keeps a number for each sample, so it takes up to {MOST_ROWS:,}, not {count:,}. "
            "Use a part of the dataset."
        )


def measured(plan: Plan, measure: Measure, *, strict: bool = True) -> NDArray[Any]:
    """Return the number at each position. Unless `strict`, a damaged sample has 0."""
    narrow = columns.narrowed(plan, measure.fields, tokens=True) if measure.fields else _bare(plan)
    known: dict[Any, NDArray[Any]] = {}
    parts, count = [np.empty(0, np.int32)], plan.rows.count()
    for start in range(0, count, _AT_ONCE):
        part = _at(narrow, np.arange(start, min(start + _AT_ONCE, count)), measure, known)
        for position in np.flatnonzero(part < 0 if strict else part == _UNFIT)[:1]:
            _explain(narrow, measure, start + position)
        parts.append(np.maximum(part, 0))
    return np.concatenate(parts)


@nesting
def _at(plan: Plan, positions: Ints, measure: Measure, known: dict[Any, NDArray[Any]]) -> NDArray[Any]:
    """A file is measured whole, and cached. Of any other part, only these rows are."""
    numbers, rows = plan.rows.resolve(positions)
    found = []
    for number, here in grouped(numbers).items():
        part, branch = (
            plan.shards[number],
            replace(plan.branches[plan.branch_numbers(np.array(number))], width=1),
        )
        child = None if branch.operations else part.child_with(measure.fields)
        if child is not None and (child.transforms or not measure.fields):
            below = columns.narrowed(child, measure.fields) if measure.fields else _bare(child)
            values = _at(below, rows[here], measure, known)
        elif child is not None:
            values = _at(child.retyped(branch.sample_type), rows[here], measure, known)
        elif part.file is None:
            values = _in_runs(_alone(part, branch), rows[here], measure)
        else:
            which = part, branch.decoder.codec, branch.decoder.sample_type, repr(branch.operations)
            if which not in known:
                known[which] = _of_file(part, branch, measure)
            values = known[which][rows[here]]
        found.append((here, values))
    whole = np.empty(len(rows), np.result_type(*(values for _, values in found)))
    for here, values in found:
        whole[here] = values
    return whole


def _bare(plan: Plan) -> Plan:
    """Return the plan that decodes nothing, and so gives only keys."""
    return plan.with_branches(lambda branch: Branch(branch.width, branch.decoder)).retyped(
        derived("Sample", ())
    )


def _alone(part: Part, branch: Branch) -> Plan:
    return replace(Plan.of([part], branch.decoder), branches=(branch,))


def _in_runs(plan: Plan, rows: Ints, measure: Measure) -> NDArray[Any]:
    runs = np.array_split(rows, -(-len(rows) // 1024))
    return np.concatenate([_marked(scan.read(plan, run, None, False), measure) for run in runs])


def _numbers(block: ViewBlock, measure: Measure) -> list[Any]:
    """Return for each row its number, a `Failed` or a `Mismatch`."""
    places = np.arange(len(block.step.records))
    keys = [] if measure.fields else block.keys_at(places)
    if not measure.fields and not block.step.records.problems():
        return list(map(measure.of, keys))
    found: list[Any] = []
    for number, sample in enumerate(block.decode(places, None, None)):
        try:
            found.append(sample if type(sample) is Failed else measure.of(keys[number] if keys else sample))
        except Mismatch as mismatch:
            found.append(mismatch)
    return found


def _marked(block: ViewBlock, measure: Measure) -> NDArray[Any]:
    """What is wrong with a row is only noted, since the view may not hold that row."""
    marks = {Failed: _DAMAGED, Mismatch: _UNFIT}
    part = np.array([marks.get(type(value), value) for value in _numbers(block, measure)])
    return part.astype(np.int32) if part.dtype.kind == "i" and part.max() < 1 << 31 else part


def _of_file(part: Part, branch: Branch, measure: Measure) -> NDArray[Any]:
    where = () if part.ours or not part.file else (urls.identity(part.file.url), part.file.info.version)
    layout = branch.decoder.layout
    defaults = [field.default and field.default() for field in layout.fields] if layout else None
    facts = (
        _VERSION,
        part.fingerprint(),
        part.count(),
        where,
        measure.name,
        measure.fields,
        defaults,
        branch.numbers,
    )
    name = xxhash.xxh3_128_hexdigest(ascii((facts, hints_of(branch.decoder.sample_type))).encode())
    # What a user's constructor makes of the stored values can change without a trace.
    path = None if branch.transforms else cache_home() / "columns" / name
    with suppress(OSError, Mismatch):
        data = path.read_bytes() if path else b""
        if xxhash.xxh3_64_digest(memoryview(data)[:-8]) == data[-8:]:
            return npy.view(memoryview(data)[:-8])
    blocks = scan.scan(_alone(part, branch), on_error="warn", seed=0)
    found = np.concatenate([np.empty(0, np.int32), *(_marked(block, measure) for block in blocks)])
    if path and not (found == _DAMAGED).any():
        with suppress(OSError), LocalSource().create(str(path)) as out:  # It only saves time.
            out.write((data := npy.dump(found)) + xxhash.xxh3_64_digest(data))
    return found


def sample_at(plan: Plan, position: int) -> str:
    """Name a sample, for an error."""
    return scan.read(plan, np.array([position])).where(0)


def _explain(plan: Plan, measure: Measure, position: int) -> None:
    block = scan.read(plan, np.array([position]))
    [found] = _numbers(block, measure)
    if type(found) is Failed:
        raise found.error
    problem = (
        found.explain("") if isinstance(found, Mismatch) else "the sample could not be read a moment ago."
    )
    raise SchemaError(f"{block.where(0)}: {problem} Mend it, or leave it out with an eager filter.")
