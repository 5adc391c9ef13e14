"""The `Dataset` class."""

from __future__ import annotations

import operator
import pickle
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from atdata import _forwarded
from atdata._dataset import filters
from atdata._dataset.editable import _Editable
from atdata._dataset.readable import _Readable
from atdata._finding.patterns import Location
from atdata._finding.plans import open_shards
from atdata._reading import cells, columns, views, weights
from atdata._reading.branch import Map
from atdata._reading.functions import return_type
from atdata._reading.options import OnError, whole_number
from atdata._reading.plan import Plan
from atdata._samples import rebuild, showing
from atdata._samples.batch import SampleBatch
from atdata._samples.schema import Schema
from atdata._storage.source import Source
from atdata.errors import ArgumentError, ShardError, UnsupportedError, _safe

if TYPE_CHECKING:
    import numpy as np
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")
U = TypeVar("U")


class _Typed(GenericAlias):
    """`Dataset[T]`. Python's own alias would tell the instance its type only after `__init__`."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        declared = self.__args__[0]
        known = isinstance(declared, type) and declared is not Any
        origin: Any = self.__origin__
        return origin(*arguments, **{"sample_type": declared if known else None, **options})


class Dataset(_Readable[T], _Editable[T]):
    """A lazy, typed sequence of samples in tar shards. Views return a new dataset, and copy nothing.

    `shards` is a path or a pattern, a list of them, or an `S3Source`. No splits are detected. Give the class
    as `Dataset[T](shards)` or as `sample_type`. `storage_options`, `cache` and `offline` are as in
    `load_dataset`.
    """

    def __init__(
        self,
        shards: Location | Iterable[Location] | Source,
        *,
        sample_type: type[T] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache: bool | Location | None = None,
        offline: bool | None = None,
    ) -> None:
        self._plan, self._history = open_shards(shards, sample_type, storage_options, cache, offline)
        self._split = None

    if not TYPE_CHECKING:
        __class_getitem__ = classmethod(_Typed)

    @staticmethod
    def _of(plan: Plan, history: str, split: str | None = None) -> Dataset[Any]:
        dataset: Dataset[Any] = object.__new__(Dataset)
        if len(history) > 2000:  # It can double with each view of two parts.
            history = f"{history[:1000]} … {history[-900:]}"
        dataset._plan, dataset._history, dataset._split = plan, history, split
        return dataset

    def _view(self, plan: Plan, words: str) -> Dataset[Any]:
        return Dataset._of(plan, f"{words} of {self._history}", self._split)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (rebuild.dumps(vars(self)),)

    def __repr__(self) -> str:
        plan = self._plan
        known = plan.whole and all(s.entry or not s.file for s in plan.shards)
        samples = f"{plan.rows.count():,} samples, " if known and not plan.filtered else ""
        shards = f"{len(plan.leaves):,} shard{'s' * (len(plan.leaves) != 1)}"
        return f"Dataset[{plan.sample_type.__name__}]({samples}{shards}: {_safe(self._history)})"

    _repr_html_ = showing.as_html

    @property
    def sample_type(self) -> type[T]:
        """The class of the samples; `object` after a `map` whose function doesn't declare one."""
        return self._plan.sample_type

    @property
    def shard_list(self) -> list[str]:
        """The shards' paths or URLs, in order."""
        return [file.url for file in self._plan.files]

    def __len__(self) -> int:
        count = self._plan.length("len()")
        if self._plan.damage:
            raise ShardError(self._plan.damage)
        return count

    def __bool__(self) -> bool:
        if self._plan.listed and not self._plan.filtered:
            return self._plan.rows.count(1) > 0
        return bool(self.head(1))

    def __iter__(self) -> Iterator[T]:
        return self.ordered()

    @overload
    def __getitem__(self, row: int) -> T: ...
    @overload
    def __getitem__(self, row: slice) -> Dataset[T]: ...
    def __getitem__(self, row: int | slice) -> T | Dataset[T]:
        try:
            ends = (row.start, row.stop, row.step) if isinstance(row, slice) else (operator.index(row),)
            numbers = [None if end is None else operator.index(end) for end in ends]
        except TypeError:
            raise UnsupportedError(
                f"A dataset takes a row number or a slice, not {reprlib.repr(row)}. For several rows use "
                "select(rows), and for a column, column(name)."
            ) from None
        if not isinstance(row, slice):
            return self.__getitems__([max(min(operator.index(row), 1 << 61), -(1 << 61))])[0]
        start, stop, step = numbers
        if step == 0:
            raise ArgumentError("A slice's step can't be 0.")
        words = ":".join("" if end is None else str(end) for end in numbers).removesuffix(":")
        return self._view(views.picked(self._plan, "slice", start=start, stop=stop, step=step), f"[{words}]")

    def __getitems__(self, rows: Sequence[int]) -> list[T]:
        """How torch's own `DataLoader` asks for a batch."""
        return views.samples_at(self._plan, views.row_numbers(rows))

    def head(self, n: int = 5) -> list[T]:
        """Return the first `n` samples."""
        return list(islice(self, whole_number("n", n, 0)))

    def show(self, n: int = 20) -> Any:
        """Return the first `n` samples in a form that a notebook displays, with pictures and players."""
        return _forwarded.module("notebook", "show").show(self, whole_number("n", n, 0))

    def select(self, rows: Iterable[int]) -> Dataset[T]:
        """Return the samples numbered by `rows`, in that order. They may repeat, or be negative."""
        numbers = views.row_numbers(rows)
        plan = views.picked(self._plan, "select", rows=numbers)
        if self._plan.measurable:
            plan.rows.count()  # Refuses a row outside the dataset now.
        return self._view(plan, f"select({len(numbers):,} rows)")

    def shuffle(self, seed: int | None = None) -> Dataset[T]:
        """Return a dataset in the order of `shuffled(window=None)`. Without a `seed`, one is drawn."""
        weights.check_shuffle(self._plan)
        plan, seed = views.shuffled(self._plan, seed, within=True)
        return self._view(plan, f"shuffle(seed={seed})")

    def shard(self, num_shards: int, index: int) -> Dataset[T]:
        """Return part `index` of `num_shards` contiguous, near-equal parts, without reading any sample.

        >>> len(ds), len(ds.shard(4, 0))
        (10, 3)
        """
        num_shards = whole_number("num_shards", num_shards, 1)
        index = whole_number("index", index, 0, num_shards - 1)
        plan = views.picked(self._plan, "shard", num_shards=num_shards, index=index)
        return self._view(plan, f"shard({num_shards}, {index})")

    def filter(
        self,
        predicate: Callable[..., Any],
        *,
        eager: bool = False,
        on_error: OnError = "raise",
        batch_size: int | None = None,
        num_workers: int = 0,
    ) -> Dataset[T]:
        """Keep the samples for which `predicate` is true.

        A lazy filter has no length. `eager=True` reads the dataset once now, and keeps the row numbers.
        That pass may run in `num_workers` processes, and with `on_error="warn"` it leaves damaged samples
        out. With `batch_size`, its predicate takes a `SampleBatch` and returns a truth value for each row.
        """
        words = f"filter({_name_of(predicate)})"
        return self._view(
            filters.filtered(self._plan, predicate, eager, on_error, batch_size, num_workers), words
        )

    @overload
    def map(self, function: Callable[[T], U], batch_size: None = None) -> Dataset[U]: ...
    @overload
    def map(self, function: Callable[[SampleBatch[T]], Any], batch_size: int) -> Dataset[Any]: ...
    @overload
    def map(
        self, function: Callable[[T, np.random.Generator], U], batch_size: None = None, *, rng: Literal[True]
    ) -> Dataset[U]: ...
    @overload
    def map(
        self, function: Callable[..., Any], batch_size: int | None = None, *, rng: bool
    ) -> Dataset[Any]: ...
    def map(
        self, function: Callable[..., Any], batch_size: int | None = None, *, rng: bool = False
    ) -> Dataset[Any]:
        """Apply `function` to each sample as it is read. Its return annotation gives the new type.

        With `batch_size` it takes a `SampleBatch` of up to that many, and returns as many rows: as a
        mapping of columns, or as a list. With `rng` it also takes a NumPy generator, which is made from the
        seed, the epoch and the position.

        >>> ds.map(lambda batch: {"twice": [2 * n for n in batch.number]}, batch_size=4)[3]
        DictSample({'twice': 6})
        """
        return self._mapped("map", function, batch_size, bool(rng))

    def flat_map(self, function: Callable[[Any], Any], batch_size: int | None = None) -> Dataset[Any]:
        """Like `map`, with a `function` that returns any number of samples, or with `batch_size` of rows.

        The result has no length. It can be iterated, written and saved, but not resumed or dealt to ranks.
        """
        return self._mapped("flat_map", function, batch_size)

    def _mapped(
        self, name: str, function: Callable[..., Any], batch_size: int | None, rng: bool = False
    ) -> Dataset[Any]:
        words, flat = f"{name}({_name_of(function)})", name == "flat_map"
        size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        operation = Map(function, return_type(function, several=flat or size is not None), size, flat, rng)
        return self._view(self._plan.with_branches(lambda branch: branch.then(operation)), words)

    def as_type(self, sample_type: type[U]) -> Dataset[U]:
        """Read the same samples as another `sample_type`, such as one with fewer fields."""
        plan = self._plan.retyped(sample_type)
        return self._view(plan, f"as_type({plan.sample_type.__name__})")

    @property
    def schema(self) -> Schema:
        """The fields, with their types and meanings. Without a class, they are those of the first sample."""
        return columns.schema_of_plan(self._plan)

    @property
    def column_names(self) -> list[str]:
        """The names of the fields. Without a class, they are those of the first sample."""
        return columns.names_of(self._plan)

    def select_columns(self, names: str | Iterable[str]) -> Dataset[Any]:
        """Return the samples with just the fields in `names`. The others are not decoded."""
        wanted = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        if not wanted or not all(isinstance(name, str) for name in wanted) or len(set(wanted)) < len(wanted):
            raise ArgumentError(f"select_columns takes a list of different names, not {names!r}.")
        return self._view(columns.narrowed(self._plan, wanted), f"select_columns({', '.join(wanted)})")

    def column(self, name: str) -> Any:
        """Return the field `name` of all samples: an array of numbers or of like arrays, and else a list.

        `"json.score"` looks inside a field, and `"__key__"` gives the keys.

        >>> ds[:3].column("number"), ds[:2].column("__key__")
        (array([0, 1, 2]), ['000000', '000001'])
        """
        return cells.column(self._plan, name)

    def sort(self, name: str, reverse: bool = False) -> Dataset[T]:
        """Sort by the column `name`, or in `reverse`. Ties keep their order; None and NaN come last."""
        plan = views.settled(self._plan)
        plan = views.picked(
            plan, "select", rows=columns.sorting(cells.column(plan, name), name, bool(reverse))
        )
        return self._view(plan, f"sort({name!r}{', reverse=True' * bool(reverse)})")

    def by_key(self, key: str) -> T:
        """Return the one sample with this `key`. The first call reads all keys, and later ones are quick.

        >>> ds.by_key("000007").number
        7
        """
        from atdata._reading import keys

        return keys.sample_with(self._plan, key, self._history)

    def pack(
        self,
        fields: str | Sequence[str],
        length: int,
        *,
        split: bool = False,
        pad: float | Mapping[str, float] = 0,
        truncate: bool = False,
        overflow: Literal["error", "truncate", "chunk"] = "error",
    ) -> Dataset[Any]:
        """Return rows of `length` tokens, made of the samples' `fields`. It reads their lengths once.

        A row also has `position_ids`, from 0 in each piece, and `segment_ids`, from 1, with 0 for padding.
        `pad` is a number, or one for each field. A field named `labels` is padded with -100, unless `pad`
        names it.

        Samples stay whole. `overflow` says what becomes of one that is too long: an "error", its start alone
        ("truncate", for which `truncate=True` is short), or pieces of a row's length ("chunk"). With `split`,
        all samples are joined in order and cut, so that only the last row is padded.
        """
        batching = _forwarded.module("batching", "pack")
        return batching.pack(self, fields, length, split, pad, truncate, overflow)

    def pieces(self, row: int) -> list[tuple[str, int, int]]:
        """Return the key of each sample in a packed `row`, with the start and the stop of its piece."""
        return _forwarded.module("batching", "pieces").pieces_of(self._plan, views.row_numbers([row]))

    def to_webdataset(self) -> Any:
        """Return a `webdataset` pipeline that yields each sample's key and raw members."""
        return _forwarded.module("webdataset", "to_webdataset").pipeline(self._plan)

    def to_hf(self, *, streaming: bool = False) -> Any:
        """Return all samples as a `datasets.Dataset`, with features, which lies in a temporary file.

        With `streaming`, return a `datasets.IterableDataset`, which reads the samples as they are needed.
        """
        return _forwarded.module("exports").to_hf(self._plan, self._history, bool(streaming))

    def to_pandas(self) -> Any:
        """Return all samples as a `pandas.DataFrame`, with a column for each field."""
        return _forwarded.module("exports").to_pandas(self._plan)

    def to_parquet(self, path: Location, *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Stream all samples to one Parquet file at `path`. `storage_options` are for a URL."""
        _forwarded.module("exports").to_parquet(self._plan, self._history, path, storage_options)


def _name_of(function: Any) -> str:
    if not callable(function):
        raise ArgumentError(f"Expected a function of one sample, not {reprlib.repr(function)}.")
    return getattr(function, "__name__", type(function).__name__)


def _restore(state: bytes) -> Dataset[Any]:
    dataset: Dataset[Any] = object.__new__(Dataset)
    vars(dataset).update(pickle.loads(state))
    return dataset
