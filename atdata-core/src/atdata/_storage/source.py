"""What a storage back end has to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from atdata._storage import urls
from atdata.errors import DatasetExistsError, MissingFileError, UnsupportedError

_PIECE = 8 << 20


@dataclass(frozen=True)
class FileInfo:
    """One version of the file at `url`."""

    url: str = field(repr=False)
    size: int | None
    """Bytes, or None if the source can't tell without reading the file."""
    version: str | None = None
    """Changes whenever the content does: an ETag, a generation, a modification time."""
    ranged: bool = True
    """Whether `Source.read` works. If not, or without a size, the file is only streamed."""


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


class Source(ABC):
    """A place that holds files. Its methods take whole URLs.

    Reading needs `stat` and `read`; folders and globs need `list`; writing needs `create` and `delete`.
    A source is called from several threads, and is pickled and forked into workers: keep only settings
    in it, and open connections on use. Raise the errors of `atdata.errors`, with no secret in them.
    """

    @property
    def endpoint(self) -> str:
        """What tells this store from another that has the same URLs. The cache keeps the two apart."""
        return ""

    @abstractmethod
    def stat(self, url: str) -> FileInfo:
        """Describe the file at `url` as it is now, or raise `MissingFileError`."""

    @abstractmethod
    def read(self, file: FileInfo, start: int, stop: int) -> bytes:
        """Return exactly the bytes `start` to `stop` of this version of the `file`.

        The range lies inside the file. Raise `ShardError` if the file has been replaced.
        """

    def stream(self, file: FileInfo, start: int = 0) -> Iterator[bytes]:
        """Yield the `file` from `start` on, in pieces. Needed only where `read` can't work."""
        size = file.size or 0
        for at in range(start, size, _PIECE):
            yield self.read(file, at, min(at + _PIECE, size))

    def list(self, folder: str, *, depth: int | None = None) -> Iterable[str]:
        """Return the POSIX paths, relative to `folder`, of the files up to `depth` levels below it.

        A missing folder has no files. Files in hidden subfolders may be left out.
        """
        raise UnsupportedError(
            f"{urls.redact(folder)} can't be listed. Name its shards with braces, as in "
            "data-{000..099}.tar, or put an atdata.json there."
        )

    def create(self, url: str, *, size_hint: int = 0) -> AbstractContextManager[Writable]:
        """Write the file at `url`, which appears whole when the block ends, and not at all if it raises.

        `size_hint` is about the most bytes that it will have, or 0 if that is unknown.
        """
        raise self._read_only(url)

    def delete(self, url: str) -> None:
        """Remove the file at `url`, if it is there."""
        raise self._read_only(url)

    def create_new(self, url: str, data: bytes) -> None:
        """Write `data` as a small file at `url`, or raise `DatasetExistsError` if there is one.

        Override this if the store can check and write in one step: writers take turns by it.
        """
        try:
            self.stat(url)
        except MissingFileError:
            with self.create(url) as out:
                out.write(data)
        else:
            raise DatasetExistsError(f"{urls.redact(url)} already exists.")

    conditional_writes: bool = False
    """Whether `create_over` checks and writes in one step. Otherwise the file is read again just before."""

    def create_over(self, file: FileInfo, data: bytes) -> FileInfo:
        """Replace this version of a small `file` by `data` and describe it, or raise `DatasetExistsError`.

        Override this, and set `conditional_writes`, if the store can do both in one step. A writer that
        stalls between the two steps here can undo another's write.
        """
        with suppress(MissingFileError):
            now = self.stat(file.url)
            if (now.size, now.version) == (file.size, file.version):
                with self.create(file.url) as out:
                    out.write(data)
                return self.stat(file.url)
        raise DatasetExistsError(f"{urls.redact(file.url)} has changed since it was read.")

    def copy(self, url: str, to: str) -> None:
        """Copy the file at `url` to `to`, as atomically as `create`. Override it to copy inside the store."""
        file = self.stat(url)
        with self.create(to, size_hint=file.size or 0) as out:
            for piece in self.stream(file):
                out.write(piece)

    def _read_only(self, url: str) -> UnsupportedError:
        return UnsupportedError(
            f"{urls.redact(url)} is read-only. Write to a local folder or a bucket, and upload from there."
        )
