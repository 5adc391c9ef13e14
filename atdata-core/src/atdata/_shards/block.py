"""`Block`: rows that have been read, and are decoded on demand."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from atdata._ints import Ints
from atdata._samples.batch import SampleBatch, from_columns, from_samples
from atdata._samples.decoder import Decoder
from atdata._samples.derived import fields_of
from atdata._samples.markers import KEY
from atdata._samples.media import Draws, drawing
from atdata._samples.mismatch import Mismatch, Unreadable
from atdata._samples.sample import DictSample
from atdata._samples.stacking import Allocate
from atdata.errors import ArgumentError, AtdataError, SchemaError, ShardError

if TYPE_CHECKING:
    from atdata._samples.members import Members

Fields = frozenset[str] | None
"""The stored names that will be decoded, or None for all."""


@dataclass
class Failed:
    """Takes the place of a sample that is damaged, or not of its type."""

    error: AtdataError


class Block(ABC):
    """Rows as columns. `Block.of` makes one from values, and `scan` and `read` give those of a dataset.

    A subclass supplies `__len__`, `take` and `decode`. It must pickle, since workers may decode it.
    """

    @staticmethod
    def of(columns: Mapping[str, Any], keys: Sequence[str] | None = None) -> Block:
        """Return a block of `columns`, each a list or an array with a value a row, and their `keys`."""
        return ColumnBlock(dict(columns), keys)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Ints) -> Block:
        """Return these of its `rows`, in this order."""

    @abstractmethod
    def decode(self, places: Ints, decoder: Decoder | None, draws: Draws) -> list[Any]:
        """Return the rows at `places` as the type of `decoder`, or without one as they are.

        `draws` are their random numbers. A damaged row is a `Failed`.
        """

    def decode_batch(
        self, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        """Like `decode` for `places`, `decoder` and `draws`, but as columns in memory from `allocate`.

        Return None if that can't be done without making samples.
        """
        return None

    def keys_at(self, places: Ints) -> list[str | None]:
        """Return the keys of the rows at `places`, with None where a row's key is just its number."""
        return [None] * len(places)

    def merge(self, blocks: Sequence[Any], numbers: Ints, places: Ints) -> Block | None:
        """Return shuffled rows of several blocks as one, if that makes decoding quicker, and else None.

        Row i is at `places[i]` of the block that `numbers[i]` picks from `blocks`. The first is this one.
        """
        return None

    def members_at(self, place: int) -> Members | None:
        """Return the tar members that the row at `place` is stored as, if it is."""
        return None

    @property
    def keys(self) -> list[str | None]:
        """The keys of all its rows."""
        return self.keys_at(np.arange(len(self)))

    def samples(self) -> list[Any]:
        """Return its rows as samples, or raise the error of the first damaged one."""
        found = self.decode(np.arange(len(self)), None, None)
        for sample in found:
            if type(sample) is Failed:
                raise sample.error
        return found

    def column(self, name: str) -> Any:
        """Return the value of the field `name` for each row."""
        return self.keys if name == KEY else [fields_of(sample).get(name) for sample in self.samples()]

    def batch(self, allocate: Allocate = np.empty) -> SampleBatch[Any]:
        """Return its rows as a batch, whose arrays `allocate` makes."""
        batch = from_samples(self.samples(), None, allocate)
        batch._keys = lambda: self.keys
        return batch

    def with_columns(self, **columns: Any) -> Block:
        """Return the block with these `columns`, in place of any of the same name. No other is decoded."""
        from atdata._shards.side_by_side import overlaid

        return overlaid(self, ColumnBlock(columns, None))

    def field_names(self) -> list[str] | None:
        """Return the names of its fields, if they are known without decoding."""
        return None


class ColumnBlock(Block):
    def __init__(
        self, columns: dict[str, Any], keys: Sequence[str] | None, length: int | None = None
    ) -> None:
        lengths = {*map(len, columns.values()), *([len(keys)] if keys is not None else [])}
        if len(lengths) > 1:
            listed = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
            raise ArgumentError(f"The columns and keys of a block must be of one length: {listed}.")
        self._columns, self._keys, self._length = columns, keys, lengths.pop() if lengths else length or 0

    def __len__(self) -> int:
        return self._length

    def field_names(self) -> list[str]:
        return list(self._columns)

    def take(self, rows: Ints) -> Block:
        columns = {name: _taken(column, rows) for name, column in self._columns.items()}
        return ColumnBlock(columns, self._keys and _taken(self._keys, rows), len(rows))

    def keys_at(self, places: Ints) -> list[str | None]:
        return list(_taken(self._keys, places)) if self._keys is not None else [None] * len(places)

    def column(self, name: str) -> Any:
        return self._columns[name] if name in self._columns else super().column(name)

    def decode(self, places: Ints, decoder: Decoder | None, draws: Draws) -> list[Any]:
        columns = {name: _values(_taken(column, places)) for name, column in self._columns.items()}
        rows = [{name: column[at] for name, column in columns.items()} for at in range(len(places))]
        numbers = [0] * len(rows) if draws is None else draws.tolist()
        return list(map(sample_from, rows, self.keys_at(places), [decoder] * len(rows), numbers))

    def decode_batch(
        self, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        layout, columns = decoder.layout, {}
        if layout is None or not layout.inert or decoder.media:
            return None
        for field in layout.fields:
            if field.name not in self._columns or field.batching:
                return None
            column = _taken(self._columns[field.name], places)
            if field.stacks != (isinstance(column, np.ndarray) and column.ndim > 1):
                return None
            try:
                decode = field.kind.decode
                columns[field.attribute] = (
                    decode(column) if field.stacks else list(map(decode, _values(column)))
                )
            except Mismatch:
                return None
        return from_columns(layout, columns, len(places), {})


def sample_from(row: dict[str, Any], key: str | None, decoder: Decoder | None, draw: int = 0) -> Any:
    """Return plain values as a sample of the decoder's type, or a `Failed`."""
    if decoder is None or decoder.layout is None:
        return keyed(DictSample(row), key)
    layout, stored = decoder.layout, row if key is None else {KEY: key, **row}
    try:
        with drawing(draw):
            values = [layout.read_field(field, stored) for field in layout.fields]
        return layout.build(values, [field.attribute for field in layout.fields])
    except Mismatch as mismatch:
        return Failed(SchemaError(f"The row {key or ''}: {mismatch.explain(layout.name)}"))
    except Unreadable as unreadable:
        return Failed(ShardError(f"The row {key or ''}: {unreadable}."))


def keyed(sample: DictSample, key: str | None) -> DictSample:
    if key is not None:
        aliases = sample._aliases
        sample.__dict__["_aliases"] = {**aliases, KEY: key} if aliases else {KEY: key}
    return sample


def _taken(column: Any, rows: Ints) -> Any:
    return column[rows] if isinstance(column, np.ndarray) else [column[row] for row in rows.tolist()]


def _values(column: Any) -> list[Any]:
    """Return values that a function may change without changing the block."""
    if isinstance(column, np.ndarray):
        return column.tolist() if column.ndim == 1 else list(column)
    return column if set(map(type, column)) <= {int, float, str, bytes, bool} else copy.deepcopy(column)
