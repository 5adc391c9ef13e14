"""Datasets side by side: row i has the fields of row i of each."""

from __future__ import annotations

import re
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from atdata.errors import ArgumentError, SchemaError
from atdata.kit import Block, Composite, Plan
from atdata.kit.columns import Origin, column, first_fields, names_of
from atdata.kit.orders import nesting
from atdata.kit.reading import read_rows
from atdata.kit.samples import KEY, Borrowed, Decoder, derived, is_sample_type, layout_of
from atdata.kit.shards import Fields, Ints, Side, SideBySide

_LARGEST_ROW = 1 << 31
_PROBES = 16
"""Rows at which the keys of the datasets are compared."""


def joined(
    parts: Sequence[Plan], constants: Mapping[str, str | int] | None = None, *, paired: bool = False
) -> Plan:
    """`constants` are further fields, with one value in all rows. `paired` rows are known to match."""
    constants = dict(constants or {})
    counts = [part.exact_length("join") for part in parts]
    for part in parts:
        part.check_seekable("join")
    if len(set(counts)) > 1:
        raise ArgumentError(
            f"join takes datasets of one length, and these have {', '.join(f'{n:,}' for n in counts)} "
            "samples. Apply the same views to all of them, or join first."
        )
    for other in parts[1:] if counts[0] and not paired else ():
        _check_pairs(parts[0], other, counts[0])
    names = [names_of(part) for part in parts]
    every = [*(name for own in names for name in own), *constants]
    if twice := [name for name, count in Counter(every).items() if count > 1]:
        raise SchemaError(
            f"The field {twice[0]!r} would be there twice. Leave one out with select_columns, or rename it."
        )
    cls = None
    if typed := [part.sample_type for part in parts if is_sample_type(part.sample_type)]:
        fields = [field for part, own in zip(parts, names, strict=True) for field in _columns(part, own)]
        fields += [Borrowed(name, type(value).__name__) for name, value in constants.items()]
        cls = derived(typed[0].__name__, tuple(fields))
    classes = {
        n: part.classes[n] for part, own in zip(parts, names, strict=True) for n in own if n in part.classes
    }
    return Plan.of([Joined(parts, names, constants, cls)], Decoder.of(cls), classes)


def _check_pairs(first: Plan, other: Plan, count: int) -> None:
    """Refuse datasets of which one was made from the other, if their keys show that the rows have moved."""
    stored = all(leaf.streamable for plan in (first, other) for leaf in plan.leaves)
    entries = ([leaf.entry for leaf in plan.leaves] for plan in (first, other))
    related = any(all(entry and (entry.keyed or entry.copied) for entry in own) for own in entries)
    if not (stored and related) or set(first.leaves) & set(other.leaves):
        return
    rows = np.unique(np.linspace(0, count - 1, _PROBES).astype(np.int64))
    ours, theirs = (
        read_rows(plan, rows, frozenset()).keys_at(np.arange(len(rows))) for plan in (first, other)
    )
    for row, a, b in zip(rows.tolist(), ours, theirs, strict=True):
        # Keys of another form are of another naming, and reading all of them would tell nothing.
        if a and b and a != b and re.sub("[0-9]+", "0", a) == re.sub("[0-9]+", "0", b):
            if b in column(first, KEY):
                raise ArgumentError(
                    f"join pairs rows by their place, and these datasets have the same keys in another "
                    f"order: row {row:,} is {a!r} in one, and {b!r} in the other. To pair them by key, "
                    "pass on='__key__'."
                )
            return


def _columns(part: Plan, names: list[str]) -> list[Borrowed]:
    if is_sample_type(part.sample_type):
        return [Borrowed(name, part.sample_type) for name in names]
    first = first_fields(part)
    return [Borrowed.like(name, first.get(name)) for name in names]


class _Arguments(msgspec.Struct):
    names: list[list[str]]
    constants: dict[str, str | int]


class Joined(Composite):
    """The keys are those of the first child."""

    operation = "join"

    def __init__(
        self,
        children: Sequence[Plan],
        names: list[list[str]],
        constants: dict[str, Any],
        own_type: type | None,
    ) -> None:
        super().__init__(children, {"names": names, "constants": constants})
        self._constants, self._own_type, first = constants, own_type, children[0]
        self._sides = tuple(
            Side(tuple(own), frozenset(_members(child)), not is_sample_type(child.sample_type))
            for child, own in zip(children, names, strict=True)
        ) + (Side(tuple(constants)),) * bool(constants)
        self._known = frozenset(name for side in self._sides for name in (*side.names, *side.aliases, KEY))
        self._count, self._size = first.rows.count(), sum(child.sample_size for child in children)
        self._alive: weakref.WeakValueDictionary[Any, SideBySide] = weakref.WeakValueDictionary()

    @classmethod
    def restored(cls, children: Sequence[Plan], arguments: Mapping[str, Any]) -> Joined:
        given = msgspec.convert(arguments, _Arguments)
        return cls(children, given.names, given.constants, None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_alive"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _alive=weakref.WeakValueDictionary())

    def count(self) -> int:
        return self._count

    def data_size(self) -> int:
        return self._count * min(self._size, _LARGEST_ROW)

    def field_names(self) -> list[str] | None:
        return [name for side in self._sides for name in side.names] or None

    def origin(self, field: str) -> Origin | None:
        if field in self._constants:
            return Origin(None, own=lambda rows: (np.arange(len(rows)), [self._constants[field]] * len(rows)))
        pairs = zip(self.children, self._sides, strict=False)
        return next((Origin(child, field) for child, side in pairs if field in (*side.names, KEY)), None)

    @nesting
    def read_children(self, rows: Ints, fields: Fields, strict: bool) -> Block:
        strangers = fields is not None and not fields <= self._known
        wanted = tuple(
            None
            if fields is None
            else fields
            if side.open and strangers
            else fields & {*side.names, *side.aliases}
            for side in self._sides
        )
        # Several views above may read the same rows of this join for one block.
        if (block := self._alive.get(asked := (rows.tobytes(), wanted, strict))) is not None:
            block.shared = True
            return block
        blocks: list[Block] = [
            read_rows(child, rows, own and fields, strict)
            for child, own in zip(self.children, wanted, strict=False)
        ]
        if self._constants:
            blocks.append(Block.of({name: [value] * len(rows) for name, value in self._constants.items()}))
        block = self._alive[asked] = SideBySide(blocks, self._sides, self._own_type)
        return block


def _members(part: Plan) -> set[str]:
    """Return the other names under which a type may ask for a part's fields."""
    fields = layout_of(part.sample_type).fields if is_sample_type(part.sample_type) else []
    return {name for field in fields for name in field.members} - {KEY}
