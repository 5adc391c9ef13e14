"""Files on this machine."""

from __future__ import annotations

import os
import re
import secrets
import shutil
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import repeat
from threading import Thread
from typing import NamedTuple

from atdata._storage.source import FileInfo, Source, Writable
from atdata.errors import (
    AccessError,
    AtdataError,
    DatasetExistsError,
    MissingFileError,
    ShardError,
    StorageError,
)

TEMPORARY = re.compile(r"\.atdata-\w+\.tmp")
"""The name of a file that is being written, which a killed writer leaves behind."""


class DiskCopy(NamedTuple):
    """A path, and what shows after reading it that it was still the same file."""

    path: str
    size: int
    modified: int
    """In nanoseconds, or -1 where that tells nothing."""


_WORTH_A_SYNC = 8 << 20
_ATTEMPTS = 100


class DiskSource(Source):
    """A source whose files may lie on this disk: the disk itself, or a cache."""

    @property
    def origin(self) -> Source:
        """The source to write through, and to ask about the present state."""
        return self

    @abstractmethod
    def holds(self, file: FileInfo) -> bool:
        """Whether all of this version lies on this disk."""

    @abstractmethod
    def read_many(self, file: FileInfo, starts: Sequence[int], lengths: Sequence[int]) -> list[bytes]:
        """Like `read` for several ranges, with the file opened once."""

    @abstractmethod
    def disk_copy(self, file: FileInfo) -> DiskCopy | None:
        """Return where the kernel can read this version, if it can."""

    def read(self, file: FileInfo, start: int, stop: int) -> bytes:
        return self.read_many(file, [start], [stop - start])[0]


class LocalSource(DiskSource):
    """No descriptor outlives a call, so any number of shards, threads and forks are safe."""

    def stat(self, url: str) -> FileInfo:
        with explained(url):
            status = os.stat(url)
        if os.path.isdir(url):
            raise MissingFileError(f"{url} is a folder, not a file.")
        return FileInfo(url, status.st_size, str(status.st_mtime_ns))

    def holds(self, file: FileInfo) -> bool:
        return True

    def read_many(self, file: FileInfo, starts: Sequence[int], lengths: Sequence[int]) -> list[bytes]:
        # pread, not mmap: a mapped file that is truncated kills the process.
        with explained(file.url):
            descriptor = os.open(file.url, os.O_RDONLY)
            try:
                pieces = [*map(os.pread, repeat(descriptor), lengths, starts)]
                status = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        if (status.st_size, str(status.st_mtime_ns)) != (file.size, file.version):
            raise ShardError(f"{file.url} changed after it was opened. Load the dataset again.")
        return pieces

    def disk_copy(self, file: FileInfo) -> DiskCopy | None:
        # A subclass may read in its own way.
        plain = type(self) is LocalSource and (file.version or "").isdigit()
        return DiskCopy(file.url, file.size or 0, int(file.version or 0)) if plain else None

    def list(self, folder: str, *, depth: int | None = None) -> Iterator[str]:
        if os.path.isdir(folder):
            with explained(folder):
                yield from _walk(folder, depth, (os.path.realpath(folder),))

    @contextmanager
    def create(self, url: str, *, size_hint: int = 0) -> Iterator[Writable]:
        with _replacing(url) as temporary:
            with explained(url):
                descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            with closing(_Output(url, descriptor)) as out:
                yield out
                out.sync()

    def create_new(self, url: str, data: bytes) -> None:
        with _replacing(url, new=True) as temporary, explained(url):
            with open(temporary, "xb") as out:
                out.write(data)
            _sync(temporary)

    def copy(self, url: str, to: str) -> None:
        with _replacing(to) as temporary, explained(url):
            try:
                os.link(url, temporary)
            except OSError:  # Not every file system has hard links.
                shutil.copyfile(url, temporary)
                _sync(temporary)

    def delete(self, url: str) -> None:
        with explained(url), suppress(FileNotFoundError):
            os.remove(url)


class _Output:
    """The disk takes what has been written while more is made, so the last sync has little to wait for."""

    def __init__(self, url: str, descriptor: int) -> None:
        self._url, self._descriptor, self._unsynced = url, descriptor, 0
        self._early: Thread | None = None
        self._failure: OSError | None = None

    def write(self, data: bytes, /) -> None:
        rest = memoryview(data)
        with explained(self._url):
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        self._unsynced += len(data)
        if self._unsynced >= _WORTH_A_SYNC and not (self._early and self._early.is_alive()):
            early = Thread(target=self._sync)
            early.start()
            self._early, self._unsynced = early, 0

    def _sync(self) -> None:
        try:
            os.fsync(self._descriptor)
        except OSError as error:  # The system reports a lost write once only.
            self._failure = error

    def sync(self) -> None:
        if self._early:
            self._early.join()
        self._sync()
        with explained(self._url):
            if self._failure:
                raise self._failure

    def close(self) -> None:
        if self._early:
            self._early.join()
        os.close(self._descriptor)


def _walk(folder: str, depth: int | None, above: tuple[str, ...]) -> Iterator[str]:
    with os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        if not entry.is_dir():
            yield entry.name
        elif depth != 1 and not entry.name.startswith(".") and not _is_environment(entry.path):
            real = os.path.realpath(entry.path)
            if real not in above:  # A link back to a folder above would never end.
                below = _walk(entry.path, depth and depth - 1, (*above, real))
                yield from (f"{entry.name}/{path}" for path in below)


def files_still_in(folder: str) -> list[str]:
    """List a folder that others are emptying. In a dataset, a subfolder that went would be lost samples."""

    def unless_gone(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    with explained(folder):
        walk = os.walk(folder, onerror=unless_gone)
        return [os.path.join(inner, name)[len(folder) + 1 :] for inner, _, names in walk for name in names]


def _is_environment(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))


@contextmanager
def _replacing(url: str, *, new: bool = False) -> Iterator[str]:
    """Give a hidden name beside `url`, and move that file into place, durably, if the block succeeds."""
    folder = os.path.dirname(url) or "."
    temporary = os.path.join(folder, f".atdata-{secrets.token_hex(8)}.tmp")
    with explained(url):
        _make_folder(folder)
    try:
        yield temporary
        with explained(url):
            (_link_new if new else os.replace)(temporary, url)
            _sync(folder)
    finally:
        with suppress(OSError):
            os.remove(temporary)


def _link_new(temporary: str, url: str) -> None:
    try:
        os.link(temporary, url)
    except FileExistsError:
        raise DatasetExistsError(f"{url} already exists.") from None
    except OSError:  # Without hard links, claim the name first. It is empty for a moment.
        open(url, "xb").close()
        os.replace(temporary, url)


def _make_folder(folder: str) -> None:
    """Writers share the folder above their stages, and one that leaves removes it if it is empty."""
    if not folder or os.path.isdir(folder):
        return
    for left in reversed(range(_ATTEMPTS)):
        _make_folder(os.path.dirname(folder))
        with suppress(FileNotFoundError, FileExistsError) if left else nullcontext():
            os.makedirs(folder, exist_ok=True)
            break
    _sync(os.path.dirname(folder) or ".")


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def explained(url: str) -> Iterator[None]:
    try:
        yield
    except AtdataError:
        raise
    except OSError as error:
        raise _explain(url, error) from error


def _explain(url: str, error: OSError) -> StorageError:
    ours: StorageError
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        ours = MissingFileError(f"{url} does not exist. Check the path.")
    elif isinstance(error, PermissionError):
        ours = AccessError(f"{error.filename or url}: permission denied. Check its owner and mode.")
    elif isinstance(error, FileExistsError):
        ours = DatasetExistsError(f"{error.filename or url} already exists. Choose another path.")
    else:
        ours = StorageError(f"{url}: {error.strerror or error}. Check the disk, and try again.")
    ours.errno = error.errno
    return ours
