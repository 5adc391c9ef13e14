"""The methods of `Dataset` that ask, edit, split and take windows. Plugins do their work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from atdata import _forwarded
from atdata._reading.plan import Plan

if TYPE_CHECKING:
    from atdata._dataset.dataset import Dataset
    from atdata._dataset.dataset_dict import DatasetDict

T = TypeVar("T")


class _Editable(Generic[T]):
    _plan: Plan
    _split: str | None
    """The split that it was loaded as."""
    _history: str
    """What was done to what, in words."""

    def where(self, condition: str, /, **parameters: Any) -> Dataset[T]:
        """Return the rows for which an SQL `condition` holds. `$name` stands for one of the `parameters`.

        >>> len(ds.where("number >= $least AND text LIKE '%7'", least=5))
        1
        """
        return _forwarded.module("query", "where").where(self, condition, parameters)

    def sql(self, query: str, /, **parameters: Any) -> Any:
        """Return the result of a SELECT `query` on the table `ds`, as a `pyarrow.Table`.

        `$name` stands for one of the `parameters`.

        >>> ds.sql("SELECT max(number) AS top FROM ds").to_pylist()
        [{'top': 9}]
        """
        return _forwarded.module("query", "sql").sql(self, query, parameters)

    def describe(self) -> Any:
        """Return a mapping of each field to its statistics, which prints as a table.

        >>> ds.describe()["number"].mean
        4.5
        """
        return _forwarded.module("query", "describe").describe(self)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """Hand the rows to pyarrow, polars or DuckDB, a batch at a time."""
        return _forwarded.module("exports").arrow_stream(self._plan, self._history, requested_schema)

    def unique(self, name: str) -> Dataset[T]:
        """Return the first row of each value of the column `name`. Media compare by their files."""
        return _forwarded.module("query", "unique").unique(self, name)

    def update(self, changes: Mapping[str, Mapping[str, Any]]) -> Dataset[T]:
        """Return a view with new values. `changes` is `{key: {field: value}}`.

        >>> ds.update({"000007": {"number": 70}})[7]
        Row(number=70, text='text 7')
        """
        return _forwarded.module("edit", "update").update(self, changes)

    def drop(self, keys: Iterable[str]) -> Dataset[T]:
        """Return a view without the samples that have these `keys`."""
        return _forwarded.module("edit", "drop").drop(self, keys)

    def with_column(self, name: str, values: Any) -> Dataset[Any]:
        """Add or replace the field `name`. `values` are in row order, or a mapping by key."""
        return _forwarded.module("edit", "with_column").with_column(self, name, values)

    def rename_columns(self, names: Mapping[str, str]) -> Dataset[Any]:
        """Return a view with renamed fields. `names` is `{old: new}`."""
        return _forwarded.module("edit", "rename_columns").rename_columns(self, names)

    def remove_columns(self, names: str | Iterable[str]) -> Dataset[Any]:
        """Return a view without the fields in `names`."""
        return _forwarded.module("edit", "remove_columns").remove_columns(self, names)

    def train_test_split(
        self,
        test_size: float = 0.1,
        seed: int | None = 0,
        stratify: str | None = None,
        group: str | None = None,
        stable: bool = False,
    ) -> DatasetDict[T]:
        """Divide the samples at random. `test_size` is a fraction (rounded up) or a number of samples.

        `stratify` names a column of which each value keeps its share, and `group` one whose equal values stay
        on one side. With `stable`, a row's side depends only on its key or group, and on `seed`.

        >>> {name: len(part) for name, part in ds.train_test_split(test_size=0.2).items()}
        {'train': 8, 'test': 2}
        """
        splits = _forwarded.module("edit", "train_test_split")
        return splits.train_test_split(self, test_size, seed, stratify, group, stable)

    def folds(
        self, count: int, seed: int | None = 0, stratify: str | None = None, group: str | None = None
    ) -> list[DatasetDict[T]]:
        """Return `count` pairs of train and test, so that each row is in one test part.

        `seed`, `stratify` and `group` are as in `train_test_split`.
        """
        return _forwarded.module("edit", "folds").folds(self, count, seed, stratify, group)

    def partition(self, name: str) -> dict[Any, Dataset[T]]:
        """Return for each value of the column `name` the rows that have it."""
        return _forwarded.module("edit", "partition").partition(self, name)

    def windows(self, offsets: Mapping[str, Iterable[int]], within: str | None = None) -> Dataset[Any]:
        """Return a view in which the fields in `offsets` hold the values of the rows at those distances.

        Each such field gains a first axis. A window stays inside its run of rows with an equal value in
        the column `within`, or else inside the dataset. Past an end the edge repeats, and the new field
        `<name>_is_pad` is true there.

        >>> row = ds.windows({"number": [-1, 0, 1]})[0]
        >>> row.number, row.number_is_pad
        (array([0, 0, 1]), array([ True, False, False]))
        """
        return _forwarded.module("windows", "windows").windows(self, offsets, within)
