"""Batches of tensors."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.reduction import ForkingPickler
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np
import torch

from atdata import DictSample, SampleBatch
from atdata.errors import SchemaError
from atdata.kit.samples import KEY, Field, from_samples, is_made, kinds, layout_of, nested, tuple_columns
from atdata_torch._parcel import reduced

T = TypeVar("T")
Change = Callable[[Any], Any]
_PLAIN = frozenset([str, bytes, int, float, bool, type(None)])


class TensorBatch(SampleBatch[T]):
    """A `SampleBatch` of `samples` whose arrays and numbers are tensors, also inside dicts.

    Other fields are lists. A field named `to`, `pin_memory` or `map_tensors` is reached as `batch["to"]`.
    """

    _numbers: frozenset[str]
    """Columns of Python numbers or lists of them, which iterating gives back as such."""
    _aliases: dict[str, str]

    def __init__(self, samples: Sequence[T]) -> None:
        self._convert(SampleBatch(samples))

    def _convert(self, batch: SampleBatch[T]) -> None:
        self._layout, self._length, self._shapes = batch._layout, batch._length, batch._shapes
        fields = {field.attribute: field for field in batch._layout.fields} if batch._layout else {}
        own_class = bool(batch._layout and not is_made(batch._layout.cls))
        self._columns = {
            name: _column(name, column, fields.get(name), own_class)
            for name, column in batch._columns.items()
        }
        self._numbers = frozenset(
            name
            for name, column in batch._columns.items()
            if isinstance(self._columns[name], torch.Tensor) and type(column[0]) in (bool, int, float, list)
        )
        self._samples, self._aliases, self._keys = None, {}, batch._keys
        if batch._samples and isinstance(first := batch._samples[0], DictSample):
            names = {id(value): name for name, value in first.items()}
            self._aliases = {
                alias: names[id(value)]
                for alias, value in first._aliases.items()
                if id(value) in names and alias not in self._columns and alias != KEY
            }
            self._keys = self._keys or (
                batch[KEY] if all(KEY in sample for sample in batch._samples) else None
            )

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(self._aliases.get(name, name) if isinstance(name, str) else name)

    def __iter__(self) -> Iterator[T]:
        columns = {
            name: column.tolist()
            if name in self._numbers
            else _each_row(self._rows(name, name in self._shapes))
            for name, column in self._columns.items()
        }
        for row in range(len(self)):
            yield self._sample({name: column[row] for name, column in columns.items()})

    def _sample(self, values: dict[str, Any]) -> Any:
        if self._layout is None:
            return DictSample(values)
        sample: Any = object.__new__(self._layout.cls)  # Its constructor has run, and expects no tensors.
        for name, value in values.items():
            object.__setattr__(sample, name, value)
        return sample

    def to(self, *arguments: Any, **options: Any) -> TensorBatch[T]:
        """Return the batch with `Tensor.to` applied to each tensor, with these `arguments` and `options`."""
        return self._changed(move := methodcaller("to", *arguments, **options), move)

    def pin_memory(self) -> TensorBatch[T]:
        """Return the batch in pinned memory. A loader with `pin_memory=True` calls this."""
        return self.map_tensors(lambda tensor: tensor.pin_memory())

    def _lengths(self, name: str) -> Any:
        lengths, column = torch.from_numpy(super()._lengths(name)), self[name]
        first = column[0] if isinstance(column, list) and column else column
        return lengths.to(first.device) if isinstance(first, torch.Tensor) else lengths

    def map_tensors(self, change: Callable[[torch.Tensor], torch.Tensor]) -> TensorBatch[T]:
        """Return the batch with `change` applied to each tensor, also to those inside lists and dicts."""
        return self._changed(change, None)

    def _changed(self, change: Change, own: Change | None) -> TensorBatch[T]:
        columns = {name: each_tensor(column, change, own) for name, column in self._columns.items()}
        return _restore(
            self._layout and self._layout.cls, columns, self._length, self._shapes, vars(self), self._keys
        )

    def __reduce__(self) -> tuple[Any, ...]:
        cls = self._layout and self._layout.cls
        return _restore, (cls, self._columns, self._length, self._shapes, vars(self), self._found_keys())

    def __repr__(self) -> str:
        return "Tensor" + super().__repr__().removeprefix("Sample")


def each_tensor(value: Any, change: Change, own: Change | None = None) -> Any:
    """Apply `change` to each tensor inside a value, and `own` to each object that moves by its own `to`."""
    inner = partial(each_tensor, change=change, own=own)
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, TensorBatch):
        return value._changed(change, own)
    if own and not isinstance(value, Mapping) and callable(getattr(type(value), "to", None)):
        return own(value)
    if isinstance(value, Mapping):
        changed = {key: inner(item) for key, item in value.items()}
        if not isinstance(value, MutableMapping):
            return changed
        value = copy.copy(value)
        value.update(changed)
    elif isinstance(value, list | tuple) and not _PLAIN.issuperset(map(type, value)):
        value = getattr(value, "_make", type(value))(list(map(inner, value)))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, inner(getattr(value, field.name)))
    return value


def _restore(
    cls: Any, columns: Any, length: int, shapes: Any, rest: dict[str, Any], keys: Any
) -> TensorBatch[Any]:
    batch: TensorBatch[Any] = TensorBatch.__new__(TensorBatch)
    batch._layout, batch._samples = layout_of(cls) if cls else None, None
    batch._columns, batch._length, batch._shapes, batch._keys = columns, length, shapes, keys
    vars(batch).update(rest)
    return batch


# For the workers of torch's own loader, whose pickle can't name a class of a notebook or a function.
ForkingPickler.register(TensorBatch, reduced)


def collate(samples: Sequence[Any]) -> Any:
    """Make a `TensorBatch` of `samples`: the `collate_fn` for torch's own `DataLoader`.

    Samples that are tuples, as a `map` may return, give a tuple of columns.

    >>> collate([{"label": 7}, {"label": 3}]).label
    tensor([7, 3])
    """
    return as_tensors(from_samples(samples, None))


def as_tensors(batch: SampleBatch[Any]) -> Any:
    samples = batch._samples
    if batch._layout or not samples or all(isinstance(sample, Mapping) for sample in samples):
        tensors: TensorBatch[Any] = TensorBatch.__new__(TensorBatch)
        tensors._convert(batch)
        return tensors
    return tuple_columns(batch, _part) or _part("sample", samples)


def _part(name: str, values: list[Any]) -> Any:
    if len(set(map(type, values))) == 1 and (
        isinstance(values[0], Mapping) or dataclasses.is_dataclass(values[0])
    ):
        return collate(values)
    return collate([{name: value} for value in values])[name]


def _column(name: str, column: Any, field: Field | None, own_class: bool = False) -> Any:
    """A list stays a list in a user's `own_class`, where an array would have been declared as one."""
    if isinstance(column, np.ndarray):
        return _tensor(column)
    types = set(map(type, column))
    # What a field declares decides, where it can, so that a column is of one kind in every batch.
    kind = field.kind if field else None
    stacks = field is None or (isinstance(kind, kinds.Unsupported) and field.batching is None)
    if stacks and all(issubclass(cls, torch.Tensor) for cls in types):
        return _stacked(name, column)
    if kind is None and len(types) == 1 and isinstance(column[0], np.number | np.bool_):
        return _tensor(np.array(column))
    declared = _declared_numbers(kind) if kind else types
    if declared and declared <= {bool, int, float}:
        if not types <= {bool, int, float}:
            column = [v.item() if isinstance(v, np.generic | torch.Tensor) else v for v in column]
        return _or_list(column, float if float in declared else int if int in declared else bool)
    if not isinstance(kind, kinds.Nullable) and (inner := _nested(name, column)) is not None:
        return inner
    if types == {list} and not own_class and (kind is None or _always_numbers(kind)):
        return _or_list(column, kind and nested.number_in(kind))
    if any(issubclass(cls, np.ndarray) for cls in types):
        return [_tensor(value) if isinstance(value, np.ndarray) else value for value in column]
    return column


def _or_list(column: list[Any], number: Any) -> Any:
    """Return a tensor that holds every value exactly or, if there is none, the list."""
    array = nested.one_array(column, number)
    return column if array is None or not (array.size or number) else _tensor(array)


def _always_numbers(kind: kinds.Kind) -> bool:
    return _always_numbers(kind.item) if isinstance(kind, kinds.Items) else bool(_declared_numbers(kind))


class _Columns(dict[str, Any]):
    """A column of dicts. A number gives one row's dict, as it gives one row of any other column."""

    def __missing__(self, row: Any) -> dict[str, Any]:
        if not isinstance(row, int):
            raise KeyError(row)
        return {name: column[row] for name, column in self.items()}


def _nested(name: str, column: list[Any]) -> Any:
    """Return dicts of the same keys as a dict of columns, and samples of one class as a batch."""
    if (inner := nested.inner_columns(column)) is None:
        return None
    with suppress(SchemaError):  # What can't be stacked stays a list, as in a field with `Ragged`.
        if not isinstance(column[0], Mapping):
            return collate(column) if len(set(map(type, column))) == 1 else None
        return _Columns({key: _inner(f"{name}.{key}", own) for key, own in inner.items()})
    return None


def _inner(name: str, column: list[Any]) -> Any:
    arrays = nested.one_array(column) if isinstance(column[0], np.ndarray) else None
    return _column(name, column if arrays is None else arrays, None)


def _each_row(column: Any) -> Any:
    if not isinstance(column, dict):
        return list(column) if isinstance(column, TensorBatch) else column
    return [dict(zip(column, row, strict=True)) for row in zip(*map(_each_row, column.values()), strict=True)]


def _declared_numbers(kind: kinds.Kind) -> set[type]:
    if isinstance(kind, kinds.Choice):
        return set(map(type, kind.values))
    if isinstance(kind, kinds.ScalarUnion):
        return set(kind.options)
    return {kind.wire} if isinstance(kind, kinds.Scalar) else set()


def _stacked(name: str, tensors: list[torch.Tensor]) -> torch.Tensor:
    first = tensors[0]
    for tensor in tensors:
        if (tensor.dtype, tensor.shape) != (first.dtype, first.shape):  # torch.stack would cast.
            raise SchemaError(
                f"field '{name}' holds tensors of {first.dtype} {tuple(first.shape)} and of {tensor.dtype} "
                f"{tuple(tensor.shape)}, which can't be stacked. Make them alike, or pass a collate_fn."
            )
    return torch.stack(tensors)


def _tensor(array: np.ndarray[Any, Any]) -> Any:
    """Share the array's memory where torch can. An array of a dtype that torch lacks stays as it is."""
    if array.dtype.char in "?bBhilefd" and array.dtype.isbuiltin == 1 and array.flags.carray:
        return torch.from_numpy(array)
    dtype = getattr(torch, array.dtype.name, None)
    if not isinstance(dtype, torch.dtype) or dtype.itemsize != array.dtype.itemsize:
        return array
    native = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "W"])
    if native.dtype.isbuiltin != 2:
        return torch.from_numpy(native.view(native.dtype.str))
    # The types of ml_dtypes, such as bfloat16, have torch's names and bits.
    return (
        torch.from_numpy(native.view(f"i{dtype.itemsize}")).view(dtype) if dtype.is_floating_point else array
    )
