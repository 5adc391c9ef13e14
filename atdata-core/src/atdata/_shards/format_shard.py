"""A file that a `ShardFormat` reads, as a shard."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

import numpy as np

from atdata._ints import Ints
from atdata._samples import arrow
from atdata._samples.batch import SampleBatch
from atdata._samples.decoder import Decoder
from atdata._samples.media import Draws
from atdata._samples.stacking import Allocate
from atdata._shards.arrow_block import ArrowBlock, taken
from atdata._shards.format import Outline, RangedFile, ShardFormat
from atdata._shards.group_cache import GroupCache
from atdata._shards.records import Lost
from atdata._shards.table import Fields, Table
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.readahead import ReadAhead
from atdata._storage.remote import scrub
from atdata.errors import AtdataError, FormatError, ShardError, UnsupportedError

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class FormatShard(Table):
    __slots__ = ("_borders", "_cache", "_features", "_next_row", "_outline", "format", "partitions")

    by_blocks = True

    def __init__(self, file: File, format: ShardFormat, cache: GroupCache, partitions: int = 0) -> None:
        """`partitions` is how many of the folders above the file may give it a column, as in `year=2024`."""
        super().__init__(file)
        self.format, self.partitions, self._cache = format, partitions, cache
        self._outline: Outline | None = None
        self._next_row = -1

    @property
    def ours(self) -> bool:
        """False, so that an index pins it as it does any file that another program wrote."""
        return False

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
        pairs = [[unquote(text) for text in folder.split("=", 1)] for folder in folders if "=" in folder]
        own = self.outline.schema.names if pairs else ()
        return {name: None if text == _NO_VALUE else text for name, text in pairs if name not in own}

    def count(self) -> int:
        return int(self.borders[-1])

    def data_size(self) -> int:
        return self.outline.size

    def fingerprint(self) -> str:
        return "/".join([self.outline.fingerprint, *(f"{k}={v}" for k, v in self.constants.items())])

    def reopen(self) -> None:
        if self._outline is None:
            self.file = self.file.afresh()

    def read(self, rows: Ints, fields: Fields, strict: bool) -> ArrowBlock:
        borders, stored = self.borders, self.outline.schema.names
        names = tuple(name for name in stored if fields is None or name in fields)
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
            return ArrowBlock.of(str(self), rows, sized, constants, features, (*stored, *constants))

    def samples(self, block: Any, places: Ints, decoder: Decoder, draws: Draws) -> list[Any]:
        return block.samples(places, decoder, draws)

    def batch(
        self, block: Any, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        return block.batch(places, decoder, allocate, draws)

    def key(self, block: Any, place: int) -> str:
        return block.key(place)

    def _some(self, group: int, rows: Ints, names: tuple[str, ...]) -> Any:
        """Return rows of one group as an Arrow table, or as a `Lost`."""
        with _at_work():
            if not names:
                return arrow.library().table({})
            table = self._cache.get(*self._wanted(group, names), len(rows))
            return table if isinstance(table, Lost) else taken(table, rows)

    def _wanted(self, group: int, names: tuple[str, ...]) -> tuple[Hashable, Callable[[], Any], int]:
        return (id(self), group, names), partial(self._group, group, names), self.outline.groups[group]

    def _group(self, group: int, names: tuple[str, ...]) -> Any:
        start, stop = self.borders[group : group + 2]
        try:
            with _at_work(), self._judging(f"its rows {start:,} to {stop - 1:,}"):
                table = self.format.read(RangedFile(self.file), self.outline, group, names).select(names)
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
