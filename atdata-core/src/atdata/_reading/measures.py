"""One number for each row, such as a field's length: read once for each shard, and then cached."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata._ints import Ints, grouped
from atdata._reading import columns
from atdata._reading.decoding import Failed, key_at, place, samples_of
from atdata._reading.epoch import Epoch
from atdata._reading.options import Options
from atdata._reading.plan import Branch, Map, Plan
from atdata._reading.steps import draws_at
from atdata._samples import npy
from atdata._samples.annotations import hints_of
from atdata._samples.decoder import Decoder
from atdata._samples.derived import derived
from atdata._samples.kinds import as_python
from atdata._samples.mismatch import Mismatch, describe
from atdata._samples.untyped import UNTYPED
from atdata._shards.records import Records
from atdata._shards.shard import Shard
from atdata._storage import urls
from atdata._storage.home import cache_home
from atdata._storage.local import LocalSource
from atdata.errors import ArgumentError, SchemaError, UnsupportedError

MOST_ROWS = 1 << 30
_VERSION = 1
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
        if hasattr(value, "__len__"):
            return len(value)
        if type(value) in (int, float) and 0 <= value < 1 << 53:
            return value
        raise Mismatch(f"is {describe(value)}, which is no size and has no length").within(".".join(path))

    return Measure(f"size of {path}", (path[0],), size)


def group_of(path: list[str]) -> Measure:
    def group(sample: Any) -> int:
        value = as_python(columns.within(sample[path[0]], path[1:]))
        value = getattr(value, "value", value)  # An enum's.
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
    if measure.fields:
        narrow = columns.narrowed(plan, measure.fields, tokens=True)
    else:
        stored = plan.with_branches(lambda branch: Branch(branch.width, branch.decoder))
        narrow = stored.retyped(derived("Sample", ()))
    decoders = [branch.decoder for branch in narrow.branch_of_each_shard()]
    known: dict[tuple[Shard, str | None], NDArray[Any]] = {}
    parts, count = [np.empty(0, np.int32)], plan.rows.count()
    for start in range(0, count, _AT_ONCE):
        numbers, rows = plan.rows.resolve(np.arange(start, min(start + _AT_ONCE, count)))
        found = {}
        for number, here in grouped(numbers).items():
            which = plan.shards[number], decoders[number].codec
            if which not in known:
                known[which] = _of_shard(which[0], decoders[number], measure)
            found[number] = here, known[which][rows[here]]
        part = np.empty(len(rows), np.result_type(*(values for _, values in found.values())))
        for here, values in found.values():
            part[here] = values
        for position in np.flatnonzero(part < 0 if strict else part == _UNFIT)[:1]:
            _explain(narrow, measure, start + position)
        parts.append(np.maximum(part, 0))
    return np.concatenate(parts)


def _numbers(plan: Plan, records: Records, measure: Measure) -> list[Any]:
    """Return for each record its number, a `Failed` or a `Mismatch`."""
    if not measure.fields and not records.problems():
        return [measure.of(key_at(plan, records, number)) for number in range(len(records))]
    found: list[Any] = []
    for number, sample in enumerate(samples_of(plan, records, False, draws_at(plan, records.rows))):
        try:
            given = sample if measure.fields else key_at(plan, records, number)
            found.append(sample if type(sample) is Failed else measure.of(given))
        except Mismatch as mismatch:
            found.append(mismatch)
    return found


def _of_shard(shard: Shard, decoder: Decoder, measure: Measure) -> NDArray[Any]:
    """What is wrong with a row is only noted, since the view may not hold that row."""
    where = () if shard.ours else (urls.identity(shard.file.url), shard.file.info.version)
    which = shard.fingerprint(), shard.count(), where
    facts = _VERSION, which, measure.name, measure.fields, hints_of(decoder.sample_type)
    path = cache_home() / "columns" / xxhash.xxh3_128_hexdigest(ascii(facts).encode())
    with suppress(OSError, Mismatch):
        data = path.read_bytes()
        if xxhash.xxh3_64_digest(memoryview(data)[:-8]) == data[-8:]:
            return npy.view(memoryview(data)[:-8])
    plan, parts = Plan.of([shard], decoder), [np.empty(0, np.int32)]
    epoch = Epoch(plan, Options(on_error="warn"), None)
    for step in epoch.steps():
        epoch.position = step.start
        marks = {Failed: _DAMAGED, Mismatch: _UNFIT}
        part = np.array([marks.get(type(value), value) for value in _numbers(plan, step.records, measure)])
        parts.append(part.astype(np.int32) if part.dtype.kind == "i" and part.max() < 1 << 31 else part)
    found = np.concatenate(parts)
    if not (found == _DAMAGED).any():
        with suppress(OSError), LocalSource().create(str(path)) as out:  # It only saves time.
            out.write((data := npy.dump(found)) + xxhash.xxh3_64_digest(data))
    return found


def records_at(plan: Plan, positions: Ints) -> Records:
    return plan.reader(strict=True).read(plan.rows.resolve(positions))


def sample_at(plan: Plan, position: int) -> str:
    """Name a sample, for an error."""
    return place(plan, records_at(plan, np.array([position])), 0)


def _explain(plan: Plan, measure: Measure, position: int) -> None:
    records = records_at(plan, np.array([position]))
    [found] = _numbers(plan, records, measure)
    if type(found) is Failed:
        raise found.error
    problem = (
        found.explain("") if isinstance(found, Mismatch) else "the sample could not be read a moment ago."
    )
    raise SchemaError(f"{place(plan, records, 0)}: {problem} Mend it, or leave it out with an eager filter.")
