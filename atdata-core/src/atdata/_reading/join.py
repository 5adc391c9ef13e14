"""Datasets side by side: row i has the fields of row i of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from atdata._ints import Ints
from atdata._reading import columns
from atdata._reading.composite import Composite
from atdata._reading.decoding import Failed, batch_of, key_at, place, samples_of
from atdata._reading.operations import Operations, Raised
from atdata._reading.plan import Plan
from atdata._samples.batch import SampleBatch, from_columns
from atdata._samples.decoder import Decoder
from atdata._samples.derived import Borrowed, derived, fields_of
from atdata._samples.layout import SampleLayout, is_sample_type, layout_of
from atdata._samples.markers import KEY
from atdata._samples.media import Draws
from atdata._samples.mismatch import Mismatch
from atdata._samples.sample import DictSample
from atdata._samples.stacking import Allocate
from atdata._shards.records import Block, Records
from atdata._shards.table import Fields
from atdata.errors import ArgumentError, SchemaError


def joined(parts: Sequence[Plan], constants: Mapping[str, str | int] | None = None) -> Plan:
    """`constants` are further fields, with one value in all rows."""
    constants = dict(constants or {})
    counts = [part.exact_length("join") for part in parts]
    for part in parts:
        part.check_seekable("join")
    if len(set(counts)) > 1:
        raise ArgumentError(
            f"join takes datasets of one length, and these have {', '.join(f'{n:,}' for n in counts)} "
            "samples. Apply the same views to all of them, or join first."
        )
    names = [columns.names_of(part) for part in parts]
    every = [*(name for own in names for name in own), *constants]
    if twice := [name for name in dict.fromkeys(every) if every.count(name) > 1]:
        raise SchemaError(
            f"The field {twice[0]!r} would be there twice. Leave one out with select_columns, or rename it."
        )
    cls = None
    if typed := [part.sample_type for part in parts if is_sample_type(part.sample_type)]:
        fields = [column for part, own in zip(parts, names, strict=True) for column in _columns(part, own)]
        fields += [Borrowed(name, type(value).__name__) for name, value in constants.items()]
        cls = derived(typed[0].__name__, tuple(fields))
    return Plan.of([Joined(parts, names=names, constants=constants, own_type=cls)], Decoder.of(cls))


def _columns(part: Plan, names: list[str]) -> list[Borrowed]:
    if is_sample_type(part.sample_type):
        return [Borrowed(name, part.sample_type) for name in names]
    first = columns.first_fields(part)
    return [Borrowed.like(name, first.get(name)) for name in names]


@dataclass
class _Parts(Block):
    records: dict[int, Records]
    """Of the parts that were read."""

    def take(self, places: Ints) -> Block:
        return _Parts({number: records.take(places) for number, records in self.records.items()})


class Joined(Composite):
    op = "join"

    def __init__(
        self,
        parts: Sequence[Plan],
        *,
        names: list[list[str]],
        constants: dict[str, Any],
        own_type: type | None = None,
    ) -> None:
        super().__init__(parts, {"names": names, "constants": constants})
        self._names, self._constants, self._own_type = names, constants, own_type
        self.names = [*(name for own in names for name in own), *constants]
        self._reach = [{*own, *_members(part)} for part, own in zip(parts, names, strict=True)]
        self._readers: dict[type, dict[int, Plan]] = {}

    def count(self) -> int:
        return self.parts[0].rows.count()

    def data_size(self) -> int:
        return self.count() * sum(part.sample_size for part in self.parts)

    def read(self, rows: Ints, fields: Fields, strict: bool) -> Block:
        needed = [n for n, reach in enumerate(self._reach) if fields is None or reach & fields]
        needed = sorted({0, *needed}) if not needed or KEY in (fields or ()) else needed
        return _Parts(
            {number: self.records_of(self.parts[number], rows, strict, fields) for number in needed}
        )

    def key(self, block: Any, place: int) -> str | None:
        number, records = next(iter(block.records.items()))
        return key_at(self.parts[number], records, place)

    def _reading(self, layout: SampleLayout | None) -> dict[int, Plan]:
        """Return the parts that hold fields of a type, each set to give just those."""
        if layout is None or layout.cls is self._own_type:
            return dict(enumerate(self.parts))
        if layout.cls not in self._readers:
            shares: dict[int, list[Borrowed]] = {}
            for field in layout.fields:
                holders = [n for n, own in enumerate(self._names) if field.name in own]
                holders += [n for n, reach in enumerate(self._reach) if reach & {field.name, *field.members}]
                if holders and not field.is_key:
                    shares.setdefault(holders[0], []).append(Borrowed(field.name, layout.cls))
            self._readers[layout.cls] = {
                number: self.parts[number].retyped(derived(layout.name, tuple(share)))
                for number, share in shares.items()
            }
        return self._readers[layout.cls]

    def batch(
        self, block: Any, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        layout = decoder.layout
        if layout is None or not layout.inert:
            return None
        found: dict[str, Any] = {
            name: ([value] * len(places), None) for name, value in self._constants.items()
        }
        for number, part in self._reading(layout).items():
            [branch, *others], records = part.branches, block.records[number].take(places)
            simple = not (others or branch.operations)
            batch = batch_of(part, branch.decoder, records, allocate, draws) if simple else None
            if batch is None or batch._layout is None:
                return None
            for field in batch._layout.fields:
                found[field.name] = batch._columns[field.attribute], batch._shapes.get(field.attribute)
        if any(field.name not in found for field in layout.fields):
            return None
        values, shapes = ({f.attribute: found[f.name][which] for f in layout.fields} for which in (0, 1))
        return from_columns(layout, values, len(places), shapes)

    def samples(self, block: Any, places: Ints, decoder: Decoder, draws: Draws) -> list[Any]:
        rows: list[Any] = [{} for _ in places]
        for number, part in self._reading(decoder.layout).items():
            records = block.records[number].take(places)
            # An untyped view takes whatever fields a sample has, so only a clash is wrong.
            known = set(self._names[number]) if decoder.sample_type is self._own_type else None
            for at, sample in Operations(part, records, False, draws).on(
                samples_of(part, records, False, draws)
            ):
                if type(sample) is Raised:
                    raise sample.error
                if type(rows[at]) is dict:
                    rows[at] = (
                        sample.error if type(sample) is Failed else self._merged(rows[at], sample, known)
                    )
                    if type(rows[at]) is str:
                        rows[at] = SchemaError(f"{place(part, records, at)}: {rows[at]}")
        return [
            self._sample(row, decoder, block, at) if type(row) is dict else row
            for row, at in zip(rows, places.tolist(), strict=True)
        ]

    def _merged(self, row: dict[str, Any], sample: Any, known: set[str] | None) -> dict[str, Any] | str:
        fields = fields_of(sample)
        for name in fields:
            if name in row or name in self._constants:
                return f"the field {name!r} would be there twice. Leave one out with select_columns."
            if known is not None and name not in known:
                return f"it has the field {name!r}, which the first sample lacks. Give that dataset a class."
        return {**row, **fields}

    def _sample(self, row: dict[str, Any], decoder: Decoder, block: Block, at: int) -> Any:
        row |= self._constants
        if decoder.layout is None:
            sample = DictSample(row)
            object.__setattr__(sample, "_aliases", {KEY: self.key(block, at)})
            return sample
        layout, key = decoder.layout, {KEY: self.key(block, at)} if decoder.needs_keys else {}
        try:
            return layout.build(
                [row[f.name] if f.name in row else layout.read_field(f, key) for f in layout.fields]
            )
        except Mismatch as mismatch:
            return SchemaError(f"{self}, sample {self.key(block, at)!r}: {mismatch.explain(layout.name)}")


def _members(part: Plan) -> set[str]:
    """Return the other names under which a type may ask for a part's fields."""
    fields = layout_of(part.sample_type).fields if is_sample_type(part.sample_type) else []
    return {name for field in fields for name in field.members} - {KEY}
