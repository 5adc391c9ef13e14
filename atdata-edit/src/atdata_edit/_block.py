"""Decoding rows with their edits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from atdata import DictSample, SampleBatch
from atdata.errors import SchemaError, ShardError
from atdata.kit import Block
from atdata.kit.samples import (
    UNTYPED,
    Allocate,
    Borrowed,
    Decoder,
    Draws,
    Field,
    Mismatch,
    SampleLayout,
    Unreadable,
    derived,
    drawing,
    fields_of,
    rearranged,
)
from atdata.kit.shards import Failed, Ints, keyed
from atdata_edit._patch import Patch, listed

Values = Mapping[str, tuple[Ints, Any]]
"""For some fields: the places that have a new value, and those values, as stored."""


@dataclass(frozen=True)
class Changes:
    """Which fields are not the child's of the same name."""

    pairs: tuple[tuple[str, str | None], ...]
    """Each with its name in the child, or with None if it is new or has been removed."""
    typed: bool
    """Whether the child has a class."""

    @cached_property
    def sources(self) -> dict[str, str | None]:
        return dict(self.pairs)

    def below(self, name: str) -> str | None:
        return self.sources.get(name, name)

    def renamed(self, row: Mapping[Any, Any]) -> dict[Any, Any]:
        """Return a child's row under the new names, in the old order."""
        names: dict[Any, Any] = dict.fromkeys(self.sources) | {old: new for new, old in self.pairs if old}
        return {new: value for old, value in row.items() if (new := names.get(old, old)) is not None}

    def decoder_below(self, decoder: Decoder, given: frozenset[str]) -> Decoder:
        """Return the decoder of what the child has to supply, beside the fields that are `given`."""
        assert decoder.layout is not None
        return _decoder_below(self, decoder.layout, given) or decoder


@lru_cache(maxsize=256)
def _decoder_below(changes: Changes, layout: SampleLayout, given: frozenset[str]) -> Decoder | None:
    if not given and changes.sources.keys().isdisjoint(field.name for field in layout.fields):
        return None
    needed = {field.name: changes.below(field.name) for field in layout.fields if field.name not in given}
    # New boxes have to follow a picture that the child supplies, so that is decoded here. So are renamed
    # fields, since a copy keeps a file only for the very marker that decoded it.
    groups = layout.links.groups if layout.links else []
    held = {name for group in groups if any(needed.get(own) != own for own in group) for name in group}
    columns = (Borrowed(old, layout.cls, called=new, held=new in held) for new, old in needed.items() if old)
    return Decoder.of(derived(layout.name, tuple(columns)))


def _name_in(values: Values, field: Field) -> str | None:
    return next((name for name in (field.name, *field.members) if name in values), None)


def amended(
    batch: SampleBatch[Any], decoder: Decoder, changes: Changes, values: Values
) -> SampleBatch[Any] | None:
    """Turn the child's batch into ours. Return None where an array would have to be stacked anew."""
    if not (values or changes.pairs):
        return batch
    layout, sources, columns = decoder.layout, dict[str, str](), dict[str, Any]()
    assert layout is not None
    for field in layout.fields:
        places, stored = values[name] if (name := _name_in(values, field)) else ((), [])
        below = changes.below(field.name)
        if (len(places) and (field.stacks or (decoder.media and field.is_array))) or (
            not below and len(places) < len(batch)
        ):
            return None
        try:
            plain = isinstance(stored, np.ndarray) and type(stored[0].item()) is field.kind.wire
            new = listed(stored) if plain else list(map(field.kind.decode, listed(stored)))
        except (Mismatch, Unreadable):
            return None
        if not below:
            columns[field.name] = new
            continue
        sources[field.name], column = below, batch[below]
        for place, value in zip(listed(places), new, strict=True):
            column[place] = value
    return rearranged(batch, layout, sources, columns) if changes.pairs else batch


@dataclass(frozen=True, eq=False)
class EditedBlock(Block):
    child: Block
    changes: Changes
    patches: Mapping[str, Patch]
    """By place in the block."""

    def __len__(self) -> int:
        return len(self.child)

    def _values_at(self, places: Ints) -> Values:
        return {name: found for name, own in self.patches.items() if len((found := own.at(places))[0])}

    def take(self, rows: Ints) -> Block:
        patches = {name: Patch(*found) for name, found in self._values_at(rows).items()}
        return EditedBlock(self.child.take(rows), self.changes, patches)

    def keys_at(self, places: Ints) -> list[str | None]:
        return self.child.keys_at(places)

    def decode_batch(
        self, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        if decoder.layout is None or not decoder.layout.inert:
            return None
        batch = self.child.decode_batch(
            places, self.changes.decoder_below(decoder, frozenset()), allocate, draws
        )
        return None if batch is None else amended(batch, decoder, self.changes, self._values_at(places))

    def decode(self, places: Ints, decoder: Decoder | None, draws: Draws) -> list[Any]:
        own: list[dict[str, Any]] = [{} for _ in places]
        for name, (some, stored) in self._values_at(places).items():
            for place, value in zip(some.tolist(), listed(stored), strict=True):
                own[place][name] = value
        if decoder is None or decoder.layout is None:
            samples = self.child.decode(places, decoder if self.changes.typed else None, draws)
            return list(map(self._untyped, samples, own, self.keys_at(places)))
        # A field that has a new value is not decoded, since its old one may be what is broken.
        groups: dict[frozenset[str], list[int]] = {}
        for place, values in enumerate(own):
            given = (field.name for field in decoder.layout.fields if values and _name_in(values, field))
            groups.setdefault(frozenset(given), []).append(place)
        found: list[Any] = [None] * len(places)
        for given_names, group in groups.items():
            below = self.changes.decoder_below(decoder, given_names)
            samples = self.child.decode(places[group], below, None if draws is None else draws[group])
            for place, sample in zip(group, samples, strict=True):
                if below is not decoder and type(sample) is not Failed:
                    with drawing(None if draws is None else draws[place]):
                        sample = self._typed(decoder.layout, fields_of(sample), own[place], places[place])
                found[place] = sample
        return found

    def _untyped(self, sample: Any, own: dict[str, Any], key: str | None) -> Any:
        # A function without a declared type may give samples of a class. Edited or not, all become dicts.
        if type(sample) is Failed or (type(sample) is DictSample and not (own or self.changes.pairs)):
            return sample
        row = self.changes.renamed(fields_of(sample))
        return keyed(DictSample(row | {name: UNTYPED.decode(value) for name, value in own.items()}), key)

    def _typed(self, layout: SampleLayout, row: Mapping[str, Any], own: dict[str, Any], place: int) -> Any:
        def value(field: Field) -> Any:
            below = self.changes.below(field.name)
            return row[below] if below and not _name_in(own, field) else layout.read_field(field, own)

        try:
            return layout.build(list(map(value, layout.fields)))
        except (Mismatch, Unreadable) as problem:
            where = f"The edited sample {self.keys_at(np.array([place]))[0]!r}"
            if isinstance(problem, Mismatch):
                return Failed(SchemaError(f"{where}: {problem.explain(layout.name)}"))
            return Failed(ShardError(f"{where}: {problem}. Give it another value."))
