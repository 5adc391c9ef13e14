"""Blocks of the same rows and different fields, as one block. Joins and added columns are made so."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from atdata._ints import Ints
from atdata._nesting import nesting
from atdata._samples import file_tracker
from atdata._samples.batch import SampleBatch, from_columns
from atdata._samples.decoder import Decoder
from atdata._samples.derived import LACKING, Borrowed, derived, fields_of
from atdata._samples.layout import SampleLayout
from atdata._samples.markers import KEY
from atdata._samples.media import Draws, drawing
from atdata._samples.mismatch import Mismatch, Unreadable
from atdata._samples.sample import DictSample
from atdata._samples.stacking import Allocate
from atdata._samples.untyped import UNTYPED
from atdata._shards.block import Block, Failed, keyed
from atdata.errors import SchemaError, ShardError


@dataclass(frozen=True)
class Side:
    """What one of the blocks gives."""

    names: tuple[str, ...]
    aliases: frozenset[str] = frozenset()
    """The other names under which a type may ask for those fields."""
    open: bool = False
    """Whether its rows may have further fields, as those without a class may."""
    hidden: frozenset[str] = frozenset()
    """Fields of it that a later side replaces."""


class SideBySide(Block):
    """The keys are those of the first block."""

    def __init__(
        self, blocks: Sequence[Block], sides: tuple[Side, ...], own_type: type | None = None
    ) -> None:
        """`own_type` is the class that has just the fields of all sides, as they come."""
        self._blocks, self._sides, self._own_type = blocks, sides, own_type
        self.shared = False
        """Whether several views read this very block, so that it should be decoded once."""
        self._last: tuple[Any, list[Any]] | None = None

    def __len__(self) -> int:
        return len(self._blocks[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return SideBySide, (self._blocks, self._sides, self._own_type)

    def field_names(self) -> list[str] | None:
        return (
            [n for s in self._sides for n in s.names]
            if all(s.names or not s.open for s in self._sides)
            else None
        )

    def take(self, rows: Ints) -> Block:
        return SideBySide([block.take(rows) for block in self._blocks], self._sides, self._own_type)

    @nesting
    def keys_at(self, places: Ints) -> list[str | None]:
        return self._blocks[0].keys_at(places)

    @nesting
    def decode(self, places: Ints, decoder: Decoder | None, draws: Draws) -> list[Any]:
        decoder = decoder or Decoder.of(self._own_type)
        if not self.shared:
            return self._decode(places, decoder, draws)
        drawn = None if draws is None else draws.tobytes()
        asked = decoder.sample_type, places.tobytes(), drawn, file_tracker.current.get()
        if self._last is None or self._last[0] != asked:
            self._last = asked, self._decode(places, decoder, draws)
        return copy.deepcopy(self._last[1])  # A function may change its sample.

    def _decode(self, places: Ints, decoder: Decoder, draws: Draws) -> list[Any]:
        layout, keys = decoder.layout, self.keys_at(places) if decoder.needs_keys else [None] * len(places)
        rows: list[Any] = [{} for _ in places]
        for number, own in self._shares(layout).items():
            for at, sample in enumerate(self._blocks[number].decode(places, own, draws)):
                if type(rows[at]) is not dict:
                    continue
                if type(sample) is Failed:
                    rows[at] = sample
                elif problem := self._add(rows[at], sample, number, layout):
                    rows[at] = self._failed(places[at : at + 1], problem)
        for at, row in enumerate(rows):
            try:
                with drawing(None if draws is None else draws[at]) if decoder.media else nullcontext():
                    rows[at] = _sample(row, keys[at], layout) if type(row) is dict else row
            except Unreadable as error:
                key = self.keys_at(places[at : at + 1])[0]
                rows[at] = Failed(ShardError(f"The joined sample {key!r}: {error}. Restore its shard."))
            except Mismatch as mismatch:
                rows[at] = self._failed(places[at : at + 1], mismatch.explain(decoder.sample_type.__name__))
        return rows

    def _is_own(self, layout: SampleLayout) -> bool:
        """Whether each side can decode its fields as it would alone."""
        return layout.cls is self._own_type and not (layout.links and _parted(layout, self._sides))

    def _shares(self, layout: SampleLayout | None) -> dict[int, Decoder | None]:
        if layout is None or self._is_own(layout):
            return dict.fromkeys(range(len(self._sides)))
        return _shares(layout, self._sides)

    def _add(self, row: dict[str, Any], sample: Any, number: int, layout: SampleLayout | None) -> str | None:
        """Add a side's fields to a row, or say what is wrong."""
        side, whole = self._sides[number], layout is None or self._is_own(layout)
        for name, value in fields_of(sample).items():
            if value is LACKING or name in side.hidden:
                continue
            if name in row:
                return f"the field {name!r} would be there twice. Leave one out with select_columns."
            if name not in side.names and whole and layout:
                return f"it has the field {name!r}, which the first sample lacks. Give that dataset a class."
            held = whole or _holder(layout, self._sides)[name] is not None
            row[name] = value if held else _Unchecked(value)
        return None

    def _failed(self, place: Ints, problem: str) -> Failed:
        return Failed(SchemaError(f"The joined sample {self.keys_at(place)[0]!r}: {problem}"))

    @nesting
    def decode_batch(
        self, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        layout = decoder.layout
        if layout is None or not layout.inert or None in _holder(layout, self._sides).values():
            return None
        found: dict[str, Any] = {}
        for number, own in _shares(layout, self._sides).items():
            batch = self._blocks[number].decode_batch(places, own, allocate, draws) if own else None
            if batch is None or batch._layout is None:
                return None
            for field in batch._layout.fields:
                found[field.name] = batch._columns[field.attribute], batch._shapes.get(field.attribute)
        values, shapes = ({f.attribute: found[f.name][which] for f in layout.fields} for which in (0, 1))
        return from_columns(layout, values, len(places), shapes)


def overlaid(block: Block, columns: Block) -> Block:
    new, names = tuple(columns.field_names() or ()), block.field_names()
    if len(columns) != len(block):
        raise SchemaError(f"The block has {len(block):,} rows, and the new columns have {len(columns):,}.")
    below = Side(tuple(name for name in names or () if name not in new), open=names is None)
    return SideBySide([block, columns], (replace(below, hidden=frozenset(new)), Side(new)))


@dataclass
class _Unchecked:
    """A value of a sample without a class, on its way to a field that has a type."""

    value: Any


def _sample(row: dict[str, Any], key: str | None, layout: SampleLayout | None) -> Any:
    if layout is None:
        return keyed(DictSample(row), key)
    plain = {name: UNTYPED.encode(found.value) for name, found in row.items() if type(found) is _Unchecked}
    plain |= {} if key is None else {KEY: key}
    ready = row.keys() - plain.keys()
    return layout.build(
        [row[f.name] if f.name in ready else layout.read_field(f, plain) for f in layout.fields]
    )


@lru_cache(maxsize=256)
def _holder(layout: SampleLayout, sides: tuple[Side, ...]) -> dict[str, int | None]:
    """Return the side that is known to have each field of a type."""
    found: dict[str, int | None] = {}
    for field in layout.fields:
        wanted = {field.name, *field.members}
        holders = [n for n, side in enumerate(sides) if field.name in side.names]
        holders += [n for n, side in enumerate(sides) if not wanted.isdisjoint((*side.names, *side.aliases))]
        found[field.name] = None if field.is_key else next(iter(holders), None)
    return found


@lru_cache(maxsize=256)
def _parted(layout: SampleLayout, sides: tuple[Side, ...]) -> frozenset[str]:
    """Return the fields that are linked to one of another side, as boxes may be to their picture."""
    holders, groups = _holder(layout, sides), layout.links.groups if layout.links else []
    return frozenset().union(*(group for group in groups if len({holders[name] for name in group}) > 1))


@lru_cache(maxsize=256)
def _shares(layout: SampleLayout, sides: tuple[Side, ...]) -> dict[int, Decoder | None]:
    """Return the sides that may hold fields of a type, each with a decoder of just those."""
    shares: dict[int, list[Borrowed]] = {}
    for field in layout.fields:
        if (holder := _holder(layout, sides)[field.name]) is not None:
            held = field.name in _parted(layout, sides)
            shares.setdefault(holder, []).append(Borrowed(field.name, layout.cls, held=held))
        elif not field.is_key:
            for number in (number for number, side in enumerate(sides) if side.open):
                shares.setdefault(number, []).append(Borrowed(field.name, "maybe"))
    return {number: Decoder.of(derived(layout.name, tuple(own))) for number, own in shares.items()}
