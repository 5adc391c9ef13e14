"""A file that a `ShardFormat` reads, as a shard."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from atdata import Outline, RangedFile, Schema, ShardFormat
from atdata.errors import AtdataError, FormatError, ShardError, UnsupportedError
from atdata.kit import Part
from atdata.kit.columns import LOST, Ask, Cells, cells_of
from atdata.kit.files import File, ReadAhead, each, partition_texts, scrub, urls
from atdata.kit.samples import KEY, Decoder, Field, SchemaField, StoredSchema, classes_in
from atdata.kit.shards import Access, Fields, Ints, Lost
from atdata_arrow import _cells
from atdata_arrow import _values as arrow
from atdata_arrow._block import ArrowBlock, taken
from atdata_arrow._features import classes_of, features_of, has_keys, hides_keys, stated_schema
from atdata_arrow._group_cache import GroupCache

_MOST_IN_A_GROUP = 1 << 30
"""Rows. A group is held in memory whole, and a damaged count would be planned for."""


class FormatShard(Part):
    file: File

    def __init__(self, file: File, format: ShardFormat, cache: GroupCache, partitions: int = 0) -> None:
        """`partitions` is how many of the folders above the file may give it a column, as in `year=2024`."""
        self.file, self.format, self.partitions, self._cache = file, format, partitions, cache
        self._outline: Outline | None = None
        self._next_row = -1
        self._reader: Any = format if hasattr(format, "read_run") else _OneByOne(format)

    @property
    def access(self) -> Access:
        return "block"

    @property
    def opened(self) -> bool:
        return self._outline is not None

    @property
    def arguments(self) -> dict[str, Any]:  # type: ignore[override]
        return {"format": self.format.name, "partitions": self.partitions}

    @property
    def numbering(self) -> Hashable | None:
        return None if has_keys(self.outline.schema) else self.file.url

    @property
    def outline(self) -> Outline:
        if self._outline is None:
            if not self.file.ranged:
                raise UnsupportedError(
                    f"{self} is served without ranges, so it can't be read in place. Download it, or make "
                    "shards of it with `atdata convert`."
                )
            with _at_work(), self._judging("it"):
                found = self.format.outline(RangedFile(self.file))
            for name, count in Counter(found.schema.names).items():
                if count > 1:
                    raise FormatError(f"{self} names the column {name!r} twice. Give each its own name.")
            if (most := max(found.groups, default=0)) > _MOST_IN_A_GROUP:
                raise FormatError(
                    f"{self} claims a group of {most:,} rows, and the limit is {_MOST_IN_A_GROUP:,}. "
                    "Write it with smaller row groups, or copy it again if it is damaged."
                )
            self._borders = np.cumsum([0, *found.groups], dtype=np.int64)
            self._features = arrow.features_of(found.schema)
            self._outline = found
        return self._outline

    @property
    def borders(self) -> Ints:
        """The first row of each group, and then the count."""
        _ = self.outline
        return self._borders

    @property
    def constants(self) -> dict[str, str | None]:
        """The columns that its folders' names give it."""
        folders = urls.split_query(self.file.url)[0].split("/")[-1 - self.partitions : -1]
        texts = partition_texts(folders)
        return {name: text for name, text in texts.items() if name not in self.outline.schema.names}

    @property
    def stated(self) -> StoredSchema | None:  # type: ignore[override]
        return stated_schema(self.outline.schema)

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        """Of this file alone. A dataset's type is made from all its files at once."""
        stored, noted = self.outline.schema, features_of(self.outline.schema)
        stated = classes_in(self.stated)
        fields = [field for field in stored if field.name != KEY or not hides_keys(stored)]
        return Schema([
            SchemaField(f.name, str(f.type), classes_of(noted.get(f.name)) or list(stated.get(f.name, ())) or
            None) for f in fields
        ] + [SchemaField(name, "str") for name in self.constants])  # fmt: skip

    def count(self) -> int:
        return int(self.borders[-1])

    def data_size(self) -> int:
        return self.outline.size

    def fingerprint(self) -> str:
        return "/".join([self.outline.fingerprint, *(f"{k}={v}" for k, v in self.constants.items())])

    def sizes(self, rows: Ints) -> Ints:
        """A group's last row stands for all of it, so that a cut by size never falls inside a group."""
        group = np.searchsorted(self.borders, rows, "right")
        first, stop = self.borders[group - 1], self.borders[group]
        return (rows + 1 == stop) * (stop - first) * (self.data_size() // self.count())

    def cells(self, decoder: Decoder, field: Field | None, ask: Ask, build: bool) -> Cells | None:
        schema = self.outline.schema
        if field is None and KEY not in schema.names:
            return cells_of(np.arange(self.count()), ask.wanted)
        name = KEY if field is None else field.name
        if (
            not build
            or name not in schema.names
            or not _cells.serves(schema.field(name).type, self._features.get(name), ask)
        ):
            return None

        def of_run(groups: list[int]) -> Cells:
            table = self._groups(groups, (name,))
            if isinstance(table, Lost) and len(groups) > 1:  # Only the damaged ones are lost.
                return Cells.join([of_run([group]) for group in groups])
            if isinstance(table, Lost):
                return Cells.blank(self.outline.groups[groups[0]], LOST)
            with _at_work():
                return _cells.cells_of_column(table.column(0), self._features.get(name), field, ask)

        runs = self._reader.runs(self.outline, name)
        return Cells.join(list((each if len(runs) > 1 else map)(of_run, runs)) or [Cells.blank(0)])

    def read(self, rows: Ints, fields: Fields) -> ArrowBlock:
        borders, stored = self.borders, self.outline.schema.names
        names = tuple(name for name in stored if fields is None or name in fields or name == KEY)
        if self.file.local:  # A group that was kept would hide that the file has changed.
            self.file.read(0, 0)
        first, last = np.searchsorted(borders, rows[[0, -1]], "right") - 1
        cuts = pairwise(np.searchsorted(rows, borders[first : last + 2]).tolist())
        wanted = [(group, rows[a:b] - borders[group]) for group, (a, b) in enumerate(cuts, first) if a < b]
        in_order, self._next_row = rows[0] == self._next_row and len(rows) > 1, int(rows[-1]) + 1
        # Remote rows are asked for early anyway.
        if in_order and names and self.file.local and any(self.outline.groups[last + 1 : last + 2]):
            self._cache.start(*self._wanted(int(last) + 1, names))
        mean = self.data_size() // self.count()
        tasks = [(mean * self.outline.groups[g], partial(self._some, int(g), r, names)) for g, r in wanted]
        pieces = list(ReadAhead(tasks, purpose="group")) if len(tasks) > 1 else [tasks[0][1]()]
        constants = self.constants
        features = self._features | dict.fromkeys(constants, arrow.FROM_FOLDER)
        with _at_work():
            sized = [(piece, len(some)) for piece, (_, some) in zip(pieces, wanted, strict=True)]
            shown = [name for name in stored if name != KEY or not hides_keys(self.outline.schema)]
            return ArrowBlock.of_pieces(str(self), rows, sized, constants, features, (*shown, *constants))

    def _some(self, group: int, rows: Ints, names: tuple[str, ...]) -> Any:
        """Return rows of one group as an Arrow table, or as a `Lost`."""
        with _at_work():
            if not names:
                return arrow.library().table({})
            table = self._cache.get(*self._wanted(group, names), len(rows))
            return table if isinstance(table, Lost) else taken(table, rows)

    def _wanted(self, group: int, names: tuple[str, ...]) -> tuple[Hashable, Callable[[], Any], int]:
        return (id(self), group, names), partial(self._groups, [group], names), self.outline.groups[group]

    def _groups(self, groups: list[int], names: tuple[str, ...]) -> Any:
        start, stop = self.borders[[groups[0], groups[-1] + 1]]
        try:
            with _at_work(), self._judging(f"its rows {start:,} to {stop - 1:,}"):
                table = self._reader.read_run(RangedFile(self.file), self.outline, groups, names).select(
                    names
                )
                if len(table) != stop - start:
                    raise ValueError(f"there are {len(table):,} of them")
                return arrow.without_dictionaries(table)
        except _Damaged as damaged:
            return Lost(str(damaged))

    @contextmanager
    def _judging(self, what: str) -> Iterator[None]:
        try:
            yield
        except (AtdataError, MemoryError):
            raise
        except Exception as error:
            cause = scrub(" ".join(str(error).split())) or type(error).__name__
            raise _Damaged(
                f"{self}: {what} can't be read as {self.format.name} ({cause}). The file is damaged or of "
                "another format; copy or download it again."
            ) from error


@dataclass(frozen=True)
class _OneByOne:
    """Gives any format the two methods by which Parquet reads several groups in one call."""

    format: ShardFormat

    def runs(self, outline: Outline, column: str) -> list[list[int]]:
        return [[group] for group, count in enumerate(outline.groups) if count]

    def read_run(
        self, file: RangedFile, outline: Outline, groups: list[int], columns: tuple[str, ...]
    ) -> Any:
        [group] = groups
        return self.format.read(file, outline, group, columns)


class TableFiles:
    """Makes the parts of one dataset, which share a cache of decoded groups."""

    def __init__(self) -> None:
        self._cache = GroupCache()

    def part(self, file: File, format: ShardFormat, partitions: int) -> Part:
        return FormatShard(file, format, self._cache, partitions)


class _Damaged(ShardError):
    """The fault lies in the file's content, so reading again would not help."""


_working: list[None] = []
_ending = False
os.register_at_fork(after_in_child=_working.clear)


@contextmanager
def _at_work() -> Iterator[None]:
    """Python's exit aborts the process if it meets a read-ahead thread inside Arrow's C++."""
    _working.append(None)
    try:
        if _ending and threading.current_thread().daemon:
            raise UnsupportedError("Tables can't be read while Python exits. Read them earlier.")
        yield
    finally:
        del _working[-1:]


@atexit.register
def _let_threads_finish() -> None:
    global _ending
    _ending, deadline = True, time.monotonic() + 3
    while _working and time.monotonic() < deadline:
        time.sleep(0.005)
