"""Tables that are Python objects already: pandas, Hugging Face's datasets, pyarrow, lists and arrays."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from atdata.errors import ArgumentError, FormatError
from atdata.kit.files import File, LocalSource, location_of, urls
from atdata.kit.shards import MAX_SAMPLE
from atdata.kit.writing import Advance
from atdata_convert._formats.arrays import ArraysInMemory, is_arrays
from atdata_convert._formats.arrow import ArrowRows
from atdata_convert._parts import Rows, row_numbers
from atdata_convert._sink import Place, Row

_STEP = 1000


def part_of(source: Any) -> Rows | None:
    if _is_a(source, "pandas", "DataFrame"):
        return _Frame(source)
    if _is_a(source, "datasets", "Dataset"):
        return _HuggingFace(source)
    if _is_a(source, "pyarrow", "Table"):
        return _ArrowTable(source)
    if is_arrays(source):
        return ArraysInMemory(source)
    if isinstance(source, list | tuple) and source and all(isinstance(row, Mapping) for row in source):
        return _Dicts(source)
    return None


def _is_a(value: Any, module: str, name: str) -> bool:
    """Whoever holds such an object has imported its library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


@dataclass(frozen=True, eq=False)
class _Dicts(Rows):
    rows: Sequence[Mapping[str, Any]]
    portable = False

    def __str__(self) -> str:
        return "The list"

    @property
    def size(self) -> int:
        return len(self.rows)

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        for start in range(0, self.size, _STEP):
            rows = list(map(dict, self.rows[start : start + _STEP]))
            yield rows, row_numbers(self, start)
            advance(len(rows))


@dataclass(frozen=True, eq=False)
class _Frame(Rows):
    frame: Any
    portable = False

    def __str__(self) -> str:
        return "The DataFrame"

    @property
    def size(self) -> int:
        return len(self.frame)

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        index = self.frame.index
        # Row numbers are no data, even after a filter has left gaps in them.
        numbered = index.names == [None] and index.dtype.kind in "iu"
        for start in range(0, self.size, _STEP):
            part = self.frame.iloc[start : start + _STEP]
            if not numbered:
                part = part.reset_index(
                    level=[n for n, name in enumerate(index.names) if not _repeats(part, name)]
                )
            names = list(map(str, part.columns))
            if len(set(names)) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise FormatError(f"{self} names the column {twice!r} twice. Give each its own name.")
            columns = [_values(column) for _, column in part.items()]
            rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
            yield rows, row_numbers(self, start)
            advance(len(part))


def _repeats(frame: Any, name: Any) -> bool:
    """Whether a level of the index is a column too, as `set_index(drop=False)` leaves it."""
    if name is None or name not in frame.columns:
        return False
    if frame.index.get_level_values(name).tolist() != frame[name].tolist():
        raise ArgumentError(f"The DataFrame's index and a column are both named {name!r}. Rename one.")
    return True


def _values(column: Any) -> list[Any]:
    """NaN is a value among floats. Anywhere else it is how pandas says None, like NA and NaT."""
    values = column.tolist()
    if column.dtype.kind == "f" and not hasattr(column.dtype, "na_value"):
        return values
    return [None if missing else value for value, missing in zip(values, column.isna().tolist(), strict=True)]


@dataclass(frozen=True, eq=False)
class _ArrowTable(ArrowRows):
    table: Any
    portable = False

    def __str__(self) -> str:
        return "The table"

    @property
    def size(self) -> int:
        return len(self.table)

    def tables(self, advance: Advance) -> Iterator[tuple[Any, int]]:
        before = 0
        for table in self._pieces():
            yield table, before
            before += len(table)
            advance(len(table))

    def _pieces(self) -> Iterator[Any]:
        return iter(self.table.to_batches(_STEP))


class _HuggingFace(_ArrowTable):
    def __str__(self) -> str:
        return "The Dataset"

    def _pieces(self) -> Iterator[Any]:
        metadata = self.table.features.arrow_schema.metadata
        return (
            table.replace_schema_metadata(metadata) for table in self.table.with_format("arrow").iter(_STEP)
        )

    def file_at(self, path: str | None, where: str) -> bytes:
        if not path or urls.scheme(path):
            return super().file_at(path, where)
        return File(LocalSource(), location_of(path)).read_all(MAX_SAMPLE)
