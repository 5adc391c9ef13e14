"""What a reader of another format has to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO


class Importer(ABC):
    """Reads one format for `convert`, which finds the files, their splits and the columns' types.

    >>> class Lines(Importer):
    ...     name = "lines"
    ...     suffixes = (".txt",)
    ...
    ...     def rows(self, file):
    ...         return ({"text": line.decode().rstrip("\\r\\n")} for line in file)

    It is pickled into workers, so keep only settings in it.
    """

    name: str
    suffixes: tuple[str, ...]
    """How its files' names end, in lower case. `convert` itself deals with a further `.gz` or `.zst`."""

    @abstractmethod
    def rows(self, file: BinaryIO) -> Iterable[Mapping[str, Any]]:
        """Yield each row as a dict of column name to value. Any exception is reported with file and row.

        It is called twice for a file, for the types and then for the samples, and must give the same rows.
        `file` can seek, unless it is compressed or its server ignores ranges.
        """
