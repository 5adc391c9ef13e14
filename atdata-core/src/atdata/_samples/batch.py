"""Batches: samples held as columns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, Generic, TypeVar

import numpy as np

from atdata._samples import nested, showing
from atdata._samples.layout import SampleLayout, is_sample_type, layout_of
from atdata._samples.markers import KEY
from atdata._samples.sample import AS_IN_A_DICT, DictSample
from atdata._samples.stacking import Allocate, Shape, rounds, stack
from atdata.errors import ArgumentError, AtdataError, UnsupportedError, _suggest

T = TypeVar("T")


class SampleBatch(Generic[T]):
    """`samples` as columns. An array field is one stacked array, and any other field is a list.

    A column is an attribute and a key: `batch.image`, `batch["image"]`. Iterating yields the samples. `keys`,
    `values`, `items`, `get` and `in` go by the columns, so `model(**batch)` works, and `lengths(name)` gives
    those of a `Pad` field before padding. A field of the same name wins over each. `batch["__key__"]` gives
    the samples' keys.
    """

    __slots__ = ("_columns", "_keys", "_layout", "_length", "_samples", "_shapes")

    _columns: dict[str, Any]
    _keys: list[Any] | Callable[[], list[Any]] | None
    """Few callers want them, so they are found on demand."""
    _length: int
    _layout: SampleLayout | None
    _samples: list[Any] | None
    """The samples themselves, where the columns would not give them back."""
    _shapes: dict[str, list[Shape] | None]
    """Of stacked arrays that were padded, before that."""

    def __init__(self, samples: Sequence[T]) -> None:
        self._fill(samples, None, np.empty)

    def _fill(
        self,
        samples: Sequence[Any],
        layout: SampleLayout | None,
        allocate: Allocate,
        unstacked: Collection[str] = (),
    ) -> None:
        self._length, self._shapes, self._columns, self._keys = len(samples), {}, {}, None
        classes = set(map(type, samples))
        cls = next(iter(classes)) if len(classes) == 1 else object
        if is_sample_type(cls):
            self._layout = layout if layout and layout.cls is cls else layout_of(cls)
            self._samples = None if self._layout.inert else list(samples)
            for field in self._layout.fields:
                column: Any = list(map(attrgetter(field.attribute), samples))
                name = field.attribute
                if field.stacks and field.name not in unstacked:
                    column, self._shapes[name] = stack(name, column, field.batching, allocate)
                self._columns[name] = column
            return
        self._layout, self._samples = None, list(samples)
        if all(issubclass(cls, Mapping) for cls in classes):
            names = dict.fromkeys(chain.from_iterable(samples))
            complete = set(map(len, samples)) == {len(names)}
            for name in names:
                column = list(map(itemgetter(name) if complete else methodcaller("get", name), samples))
                arrays = all(issubclass(cls, np.ndarray) for cls in set(map(type, column)))
                self._columns[name] = stack(name, column, None, allocate)[0] if arrays else column

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            return list(self)[name]
        if name in self._columns:
            return self._columns[name]
        for field in self._layout.fields if self._layout else ():
            if field.name == name or (name == KEY and field.is_key):
                return self._columns[field.attribute]
        if name == KEY and self._keys is not None:
            self._keys = self._keys() if callable(self._keys) else self._keys
            return self._keys
        if self._samples and all(isinstance(s, DictSample) and name in s for s in self._samples):
            return [sample[name] for sample in self._samples]
        raise KeyError(name)

    def __setitem__(self, name: str, column: Any) -> None:
        """Replace or add a column. A function given to `map` may do so, and return the batch."""
        fields = self._layout.fields if self._layout else ()
        attribute = next((field.attribute for field in fields if field.name == name), name)
        self._columns[attribute] = column
        self._shapes.pop(attribute, None)

    def __getattr__(self, name: str) -> Any:
        if name in SampleBatch.__slots__:
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError:
            if self._columns and name in AS_IN_A_DICT:
                return getattr(dict(zip(self._names(), self._columns.values(), strict=True)), name)
            if name == "lengths":
                return self._lengths
            hint = _suggest(name, map(str, self._columns))
            raise AttributeError(f"The batch has no field {name!r}.{hint}") from None

    def to_numpy(self) -> dict[str, Any]:
        """Return a plain dict of arrays, nested like the fields. It is a pytree, as JAX and Keras take it.

        Numbers, and lists of them that have one length, become arrays. Arrays and lists of several shapes
        give a list of arrays, and anything else, such as text, an array of objects. No value is rounded.

        >>> next(ds.select_columns("number").ordered(3)).to_numpy()
        {'number': array([0, 1, 2])}
        """
        if self._length and not (self._columns or self._layout):
            raise UnsupportedError("These samples have no named fields. Let the map return a dict.")
        fields = {field.name: field for field in self._layout.fields} if self._layout else {}
        return {
            name: nested.as_arrays(
                self[name] if isinstance(name, str) else self._columns[name], fields.get(name)
            )
            for name in self._names()
        }

    def _names(self) -> list[Any]:
        stored = {field.attribute: field.name for field in self._layout.fields} if self._layout else {}
        return [stored.get(name, name) for name in self._columns]

    def _lengths(self, name: str) -> Any:
        fields = self._layout.fields if self._layout else ()
        attribute = next((field.attribute for field in fields if field.name == name), name)
        if attribute not in self._columns:
            raise ArgumentError(f"The batch has no field {name!r}.{_suggest(name, map(str, self._columns))}")
        try:
            shapes = self._shapes.get(attribute)
            return np.array(
                [shape[0] for shape in shapes] if shapes else list(map(len, self[name])), np.int64
            )
        except (IndexError, TypeError):
            raise ArgumentError(f"The values of {name!r} have no length. Name an array field.") from None

    def __contains__(self, item: object) -> bool:
        if not (self._columns and isinstance(item, str)):
            return item in list(self)
        if item == KEY and self._keys is not None:
            return True
        try:
            self[item]
        except KeyError:
            return False
        return True

    def __dir__(self) -> list[str]:
        return [name for name in self._columns if isinstance(name, str)]

    def __iter__(self) -> Iterator[T]:
        if self._layout is None or self._samples is not None:
            return iter(self._samples or ())
        columns = [self._rows(field.attribute, field.stacks) for field in self._layout.fields]
        rows = zip(*columns, strict=True) if columns else [()] * self._length
        return map(self._layout.build, rows)

    def _rows(self, name: str, stacked: bool) -> Any:
        column = self._columns[name]
        if not stacked or isinstance(column, list):
            return column
        shapes = self._shapes.get(name) or [()] * self._length
        return [column[(row, *map(slice, shape), ...)] for row, shape in enumerate(shapes)]

    def __reduce__(self) -> tuple[Any, ...]:
        cls = self._layout.cls if self._layout else None
        return _restore, (cls, self._columns, self._length, self._samples, self._shapes, self._found_keys())

    def _found_keys(self) -> Any:
        with suppress(AtdataError):  # A batch may outlive its shards.
            return self._keys() if callable(self._keys) else self._keys
        return None

    _repr_html_ = showing.as_html

    def __repr__(self) -> str:
        name = self._layout.name if self._layout else "DictSample"
        return f"SampleBatch[{name}]({self._length} samples: {', '.join(map(str, self._columns))})"


def from_samples(
    samples: Sequence[Any], layout: SampleLayout | None, allocate: Allocate = np.empty
) -> SampleBatch[Any]:
    batch: SampleBatch[Any] = SampleBatch.__new__(SampleBatch)
    batch._fill(samples, layout, allocate)
    return batch


def from_columns(
    layout: SampleLayout | None, columns: dict[str, Any], length: int, shapes: dict[str, list[Shape] | None]
) -> SampleBatch[Any]:
    """`shapes` has those of the arrays that are padded already. Others are padded to their multiple here."""
    for field in layout.fields if layout and length else ():
        if field.batching and rounds(field.batching) and not shapes.get(name := field.attribute):
            columns[name], shapes[name] = stack(name, list(columns[name]), field.batching, np.empty)
    return _batch(layout, columns, length, shapes)


def _batch(
    layout: SampleLayout | None, columns: dict[str, Any], length: int, shapes: dict[str, list[Shape] | None]
) -> SampleBatch[Any]:
    batch: SampleBatch[Any] = SampleBatch.__new__(SampleBatch)
    batch._layout, batch._columns, batch._length = layout, columns, length
    batch._samples, batch._shapes, batch._keys = None, shapes, None
    return batch


def rearranged(
    batch: SampleBatch[Any], layout: SampleLayout, sources: Mapping[str, str], columns: Mapping[str, Any]
) -> SampleBatch[Any]:
    """Return a batch of another type. Each field is among `columns`, or has its name here in `sources`."""
    assert batch._layout is not None
    attributes = {field.name: field.attribute for field in batch._layout.fields}
    taken = {f.attribute: attributes[sources[f.name]] for f in layout.fields if f.name not in columns}
    values = {
        f.attribute: columns[f.name] if f.name in columns else batch._columns[taken[f.attribute]]
        for f in layout.fields
    }
    return from_columns(
        layout, values, len(batch), {new: batch._shapes.get(old) for new, old in taken.items()}
    )


def padded_column(batch: SampleBatch[Any], name: str) -> tuple[Any, list[Shape] | None]:
    """Return a typed batch's column and, if it was padded, each row's shape before that."""
    assert batch._layout is not None
    attribute = next(field.attribute for field in batch._layout.fields if field.name == name)
    return batch._columns[attribute], batch._shapes.get(attribute)


def _restore(
    cls: type | None, columns: Any, length: int, samples: Any, shapes: Any, keys: Any
) -> SampleBatch[Any]:
    batch = _batch(layout_of(cls) if cls else None, columns, length, shapes)
    batch._samples, batch._keys = samples, keys
    return batch


def tuple_columns(batch: SampleBatch[Any], column: Callable[[str, list[Any]], Any]) -> Any:
    """Return samples that are tuples of one length as a tuple of columns, and any others as None."""
    samples = batch._samples
    if (
        batch._layout
        or not samples
        or not all(isinstance(s, tuple) and len(s) == len(samples[0]) for s in samples)
    ):
        return None
    parts = [column(str(number), list(part)) for number, part in enumerate(zip(*samples, strict=True))]
    return getattr(samples[0], "_make", tuple)(parts)


def woven(pieces: Sequence[tuple[Any, SampleBatch[Any]]], allocate: Allocate) -> SampleBatch[Any] | None:
    """Join batches of one type, each with the places of its rows. Return None if their columns differ."""
    layout, count = pieces[0][1]._layout, sum(len(batch) for _, batch in pieces)
    if layout is None or any(
        batch._layout is not layout or any(batch._shapes.values()) for _, batch in pieces
    ):
        return None
    order, columns = np.argsort(np.concatenate([places for places, _ in pieces])).tolist(), dict[str, Any]()
    for field in layout.fields:
        own = [batch._columns[field.attribute] for _, batch in pieces]
        if set(map(type, own)) == {list}:
            columns[field.attribute] = list(map(list(chain(*own)).__getitem__, order))
        elif set(map(type, own)) == {np.ndarray} and len({(a.shape[1:], a.dtype) for a in own}) == 1:
            columns[field.attribute] = whole = allocate((count, *own[0].shape[1:]), own[0].dtype)
            for (places, _), array in zip(pieces, own, strict=True):
                whole[places] = array
        else:
            return None
    return from_columns(layout, columns, count, {})
