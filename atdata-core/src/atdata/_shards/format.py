"""What a format of shards other than tar has to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from atdata._shards.part import Part
from atdata._storage.file import File
from atdata._storage.readahead import RANGE, ReadAhead


class RangedFile:
    """One version of a `file`, on any source. Reading it after it was replaced is a `ShardError`."""

    def __init__(self, file: File) -> None:
        self._file = file

    def __str__(self) -> str:
        return str(self._file)

    @property
    def size(self) -> int:
        """In bytes."""
        return self._file.info.size or 0

    def read(self, start: int, stop: int) -> bytes:
        """Return the bytes `start` to `stop`, or raise `ValueError` if they lie outside the file."""
        return self.read_many([(start, stop)])[0]

    def read_many(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Read each `(start, stop)` of `ranges`. Remote ones are requested at once."""
        for start, stop in ranges:
            if not 0 <= start <= stop <= self.size:
                raise ValueError(f"it points to bytes {start:,} to {stop:,}, and has {self.size:,}")
        if self._file.local:
            return self._file.read_many([a for a, _ in ranges], [b - a for a, b in ranges])
        cuts = [[(at, min(at + RANGE, stop)) for at in range(start, stop, RANGE)] for start, stop in ranges]
        pieces = ReadAhead((b - a, partial(self._file.read, a, b)) for cut in cuts for a, b in cut)
        try:
            return [b"".join([next(pieces) for _ in cut]) for cut in cuts]
        finally:
            pieces.close()


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What a file holds, as told without reading its rows. It pickles."""

    schema: Any
    """A `pyarrow.Schema`. A field that is `nullable` becomes an optional one."""
    groups: Sequence[int]
    """How many rows each group has. A group is the least that is read at once."""
    size: int
    """Roughly the bytes of all rows in memory. Shuffled orders depend on it, so keep its formula for good."""
    fingerprint: str
    """Tells this file from others, and stays the same when it is copied. Checkpoints keep it."""
    state: Any = field(default=None, repr=False)
    """Whatever `ShardFormat.read` wants to be given back, such as where the groups lie."""


class ShardFormat(ABC):
    """A format of tables that `load_dataset` reads in place.

    It is called from several threads, and is pickled into workers, so keep only settings in it. Let the
    errors of `file` pass. Any other exception calls the file, or that group of it, damaged.
    """

    name: str
    """Index records keep it."""
    suffixes: tuple[str, ...]
    """How its files' names end, in lower case."""

    @abstractmethod
    def outline(self, file: RangedFile) -> Outline:
        """Describe a `file`. This is called once for it."""

    @abstractmethod
    def read(self, file: RangedFile, outline: Outline, group: int, columns: Sequence[str]) -> Any:
        """Return these `columns` of one `group` of the `file` with this `outline`, as a `pyarrow.Table`."""


class PartFormat(ShardFormat):
    """A format whose files are no tables of row groups. It makes a `Part` of each, and needs no pyarrow.

    Its files are a folder's data only where there are neither tars nor tables.
    """

    @abstractmethod
    def part(self, file: File) -> Part:
        """Return a part with the `file`, a `schema` with a class, and `arguments={"format": name}`."""

    def outline(self, file: RangedFile) -> Outline:
        raise NotImplementedError

    def read(self, file: RangedFile, outline: Outline, group: int, columns: Sequence[str]) -> Any:
        raise NotImplementedError
