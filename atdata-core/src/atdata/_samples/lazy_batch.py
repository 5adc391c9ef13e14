"""A batch whose files are decoded only if a function looks at them. A write keeps the others as they are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from atdata._samples.batch import SampleBatch
from atdata._samples.derived import fields_of
from atdata._samples.file_tracker import Undecoded
from atdata._samples.layout import SampleLayout
from atdata._samples.stacking import stack


class _Listed(str):
    """A name that `keys()` gave. `{**batch}` asks for columns by these, and never looks at them."""


class LazyBatch(SampleBatch[Any]):
    """Its columns of files hold `Undecoded` values until they are asked for."""

    __slots__ = ("_waiting", "lent")
    _waiting: dict[str, str]
    """The attribute of each column that is not decoded yet."""
    lent: bool
    """Whether an `UnreadColumn` was handed out."""

    @staticmethod
    def of(samples: Sequence[Any], layout: SampleLayout | None) -> LazyBatch:
        rows = [fields_of(sample) for sample in samples]
        waiting = {name for row in rows for name, value in row.items() if type(value) is Undecoded}
        batch: LazyBatch = LazyBatch.__new__(LazyBatch)
        batch._fill(samples, layout, np.empty, unstacked=waiting)
        attributes = {field.name: field.attribute for field in layout.fields} if layout else {}
        batch._waiting, batch.lent = {name: attributes.get(name, name) for name in waiting}, False
        return batch

    def _decode(self, name: str) -> None:
        attribute = self._waiting[name]
        column: Any = [decoded(value) for value in self._columns[attribute]]
        fields = [field for field in self._layout.fields if field.name == name] if self._layout else []
        stacks = fields[0].stacks if fields else all(isinstance(value, np.ndarray) for value in column)
        for sample, value in zip(self._samples or (), column, strict=False):
            if name in sample:
                sample[name] = value
        if stacks:
            column, self._shapes[attribute] = stack(
                name, column, fields[0].batching if fields else None, np.empty
            )
        self._columns[attribute] = column
        del self._waiting[name]

    def _decode_all(self) -> None:
        for name in list(self._waiting):
            self._decode(name)

    def __getitem__(self, name: str) -> Any:
        for stored, attribute in list(self._waiting.items()):
            if name in (stored, attribute) and type(name) is _Listed:
                self.lent = True
                return UnreadColumn(self, stored)
            if name in (stored, attribute):
                self._decode(stored)
        if isinstance(name, str) and name not in self._columns and name not in (*self._names(), "__key__"):
            self._decode_all()  # It may be another name of a member.
            self._samples = self._samples and [_with_aliases_decoded(sample) for sample in self._samples]
        return super().__getitem__(name)

    def __setitem__(self, name: str, column: Any) -> None:
        self._waiting = {stored: own for stored, own in self._waiting.items() if name not in (stored, own)}
        super().__setitem__(name, column)

    def __getattr__(self, name: str) -> Any:
        if name == "keys" and name not in self._columns:
            return lambda: dict.fromkeys(map(_Listed, self._names())).keys()
        if name in LazyBatch.__slots__:
            raise AttributeError(name)
        return super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        self._decode_all()
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        self._decode_all()
        return super().__reduce__()


class UnreadColumn:
    """What `{**batch}` holds for a column of files. It becomes the column when anything is asked of it."""

    def __init__(self, batch: LazyBatch, name: str) -> None:
        self._batch, self._name = batch, name

    def values_or_files(self) -> Any:
        waiting = self._batch._waiting.get(self._name)
        return self._batch._columns[waiting] if waiting else self._column()

    def _column(self) -> Any:
        return self._batch[str.__str__(self._name)]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._column())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._column(), name)

    def __getitem__(self, row: Any) -> Any:
        return self._column()[row]

    def __len__(self) -> int:
        return len(self._batch)

    def __eq__(self, other: object) -> Any:
        return self._column() == other


def decoded(value: Any) -> Any:
    return value.decode() if type(value) is Undecoded else value


def _with_aliases_decoded(sample: Any) -> Any:
    object.__setattr__(sample, "_aliases", {name: decoded(value) for name, value in sample._aliases.items()})
    return sample
