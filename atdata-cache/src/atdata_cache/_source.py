"""A source that keeps what another one gives, and can then stand in for it."""

from __future__ import annotations

import builtins
import hashlib
import os
import re
import secrets
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from atdata import FileInfo, Source
from atdata.errors import AccessError, MissingFileError, StorageError, UnsupportedError
from atdata.kit.files import DiskCopy, DiskSource, Writable, urls
from atdata.kit.hooks import warn
from atdata_cache import _pages, _streams
from atdata_cache._folder import PART, WHOLE, CacheFolder, Record, read_record, temporary, touch
from atdata_cache._pages import Pages

_REMEMBERED = {kind.__name__: kind for kind in (MissingFileError, AccessError, UnsupportedError)}
_FILL = "Read it once online with cache=True, or run `atdata cache fill` on it."
_SECONDS_FULL = 30


class NotCachedError(StorageError, FileNotFoundError):
    """Not a `MissingFileError`: a manifest that is not cached must not pass for one that doesn't exist."""


@dataclass(frozen=True, kw_only=True)
class _CachedInfo(FileInfo):
    origin: FileInfo = field(repr=False)
    whole: str


class CachedSource(DiskSource):
    """Online, every `stat` and `list` goes to `source`, so a changed file is noticed. Offline, nothing does.

    The files that this dataset has used since it was loaded are never evicted for its other files. If they
    were, a dataset over the cap would lose each shard just before the next epoch needed it.
    """

    def __init__(self, source: Source, dataset: str, folder: CacheFolder, cap: int, offline: bool) -> None:
        self._source, self._folder, self._cap, self._offline = source, folder, cap, offline
        self._dataset, self._loaded, self._token = urls.redact(dataset), time.time_ns(), secrets.token_hex(8)
        self._endpoint = source.endpoint
        self._refused: dict[str, float] = {}
        self._warned = False

    @property
    def origin(self) -> Source:
        """The source without its cache, unless that may not be asked."""
        return self if self._offline else self._source

    def __repr__(self) -> str:
        return f"CachedSource({self._dataset!r})"

    @property
    def endpoint(self) -> str:
        return self._endpoint

    def stat(self, url: str) -> FileInfo:
        entry = self._entry(url, "file")
        if self._offline:
            record = self._recall(url, entry)
            file = FileInfo(url, record.size, record.version, record.ranged)
        else:
            with self._remembering_errors(url, entry):
                file = self._source.stat(url)
            # Without a version and a size, what an earlier load stored can't be shown to be current.
            version = self._token if file.version is None or file.size is None else file.version
            tag = _digest(version, file.size, file.ranged)
            record = Record(urls.redact(url), self._dataset, file.size, file.version, file.ranged, tag)
            self._remember(entry, record)
        whole = f"{entry}/{record.tag}{WHOLE}"
        return _CachedInfo(url, file.size, file.version, file.ranged, origin=file, whole=whole)

    def list(self, folder: str, *, depth: int | None = None) -> Iterable[str]:
        entry = self._entry(folder, depth)
        if self._offline:
            deep = read_record(self._entry(folder, None))
            if depth and deep and deep.names is not None and not entry.exists():
                return [name for name in deep.names if name.count("/") < depth]
            return self._recall(folder, entry).names or []
        with self._remembering_errors(folder, entry):
            names = [*self._source.list(folder, depth=depth)]
        self._remember(entry, Record(urls.redact(folder), names=names))
        return names

    def holds(self, file: FileInfo) -> bool:
        return os.path.exists(_ours(file).whole)

    def disk_copy(self, file: FileInfo) -> DiskCopy | None:
        if not self.holds(file):
            return None
        touch(Path(_ours(file).whole))
        return DiskCopy(_ours(file).whole, _pages.footprint(file.size or 0), -1)

    def read_many(
        self, file: FileInfo, starts: Sequence[int], lengths: Sequence[int]
    ) -> builtins.list[bytes]:
        ours = _ours(file)
        with suppress(OSError), _opened(ours.whole, os.O_RDONLY) as descriptor:
            size = file.size or 0
            if os.fstat(descriptor).st_size != _pages.footprint(size):
                os.remove(ours.whole)  # Something else cut it short.
            elif (pieces := Pages(descriptor, size).read_sound(starts, lengths)) is not None:
                touch(descriptor)
                return pieces
            else:  # Its damaged pages count as missing from now on.
                os.replace(ours.whole, Path(ours.whole).with_suffix(PART))
        return [self._read_pages(ours, at, at + length) for at, length in zip(starts, lengths, strict=True)]

    def stream(self, file: FileInfo, start: int = 0) -> Iterator[bytes]:
        if file.ranged and file.size is not None:
            yield from super().stream(file, start)
            return
        ours, at = _ours(file), start
        for piece in _streams.sound_pieces(Path(ours.whole), start):
            if piece is None:
                break
            at += len(piece)
            yield piece
        else:
            return
        skip = at if at > start else 0  # After a damaged piece, fetch it all so that it is kept.
        for piece in self._download(ours, at - skip):
            if skip < len(piece):
                yield piece[skip:]
            skip = max(skip - len(piece), 0)

    def create(self, url: str, *, size_hint: int = 0) -> AbstractContextManager[Writable]:
        return self._online(url).create(url, size_hint=size_hint)

    def create_new(self, url: str, data: bytes) -> None:
        self._online(url).create_new(url, data)

    def copy(self, url: str, to: str) -> None:
        self._online(to).copy(url, to)

    def delete(self, url: str) -> None:
        self._online(url).delete(url)

    def _read_pages(self, file: _CachedInfo, start: int, stop: int) -> bytes:
        size, part = file.size or 0, Path(file.whole).with_suffix(PART)
        low, high = _pages.around(start, stop, size)
        head, first, last, tail = b"", low, high, b""
        try:
            with _opened(part, os.O_RDONLY) as descriptor:
                head, first, last, tail = Pages(descriptor, size).read(low, high)
                touch(descriptor)
        except OSError:
            if os.access(file.whole, os.R_OK):  # Completed just now.
                with _opened(file.whole, os.O_RDONLY) as descriptor:
                    head, first, last, tail = Pages(descriptor, size).read(low, high)
            elif not self._offline and self._has_no_room(file):
                return self._source.read(file.origin, start, stop)
        if max(first, start) >= min(last, stop):  # Any gap is outside what was asked for.
            return b"".join((head, bytes(last - first), tail))[start - low : stop - low]
        if self._offline:
            self._lacks(file, f"bytes {max(first, start):,} to {min(last, stop):,} of it")
        data = self._source.read(file.origin, first, last)
        if len(data) == last - first:
            with self._storing():
                self._store(file, part, first, data)
        return b"".join(filter(None, (head, data, tail)))[start - low : stop - low]

    def _store(self, file: _CachedInfo, part: Path, start: int, data: bytes) -> None:
        size = file.size or 0
        if part.exists() or self._admit(file, part, _pages.footprint(size)):
            with suppress(FileNotFoundError), _opened(part, os.O_RDWR) as descriptor:
                pages = Pages(descriptor, size)
                pages.write(start, data)
                touch(descriptor)
                if pages.whole():
                    self._folder.complete(part, descriptor)

    def _download(self, file: _CachedInfo, start: int) -> Iterator[bytes]:
        """Pass on a file that has no ranges, and keep it if it is read from end to end."""
        if self._offline:
            self._lacks(file, "its content")
        whole, process, written = Path(file.whole), os.getpid(), 0
        keep = start == 0 and not self._has_no_room(file)
        held: deque[bytes] = deque()
        with temporary(whole.parent) as path:
            for piece in self._source.stream(file.origin, start):
                written += len(piece)
                keep = keep and process == os.getpid() and self._append(path, piece, written)
                held.append(piece)
                # A reader stops short of a tar's padding, so the end waits until the file is stored.
                while sum(map(len, held)) - len(held[0]) > _pages.PAGE:
                    yield held.popleft()
            if keep and written and file.size in (None, written):
                with self._storing(), _opened(path, os.O_RDONLY) as descriptor:
                    os.fsync(descriptor)
                    if os.fstat(descriptor).st_size == written:
                        _streams.note_checksums(path, whole)
                        self._admit(file, whole, written, path)
        yield from held

    def _append(self, path: Path, piece: bytes, total: int) -> bool:
        if total > self._cap:
            self._warn_full()
            return False
        with self._storing():
            with path.open("ab") as out:
                out.write(piece)
            return True
        return False

    def _admit(self, file: _CachedInfo, path: Path, length: int, ready: Path | None = None) -> bool:
        def spared(dataset: str, used: int) -> bool:
            return used >= self._loaded and dataset == self._dataset

        if self._folder.admit(path, length, self._cap, spared, ready):
            return True
        self._refused[file.whole] = time.time()
        self._warn_full()
        return False

    def _has_no_room(self, file: _CachedInfo) -> bool:
        return time.time() - self._refused.get(file.whole, 0) < _SECONDS_FULL

    def _warn_full(self) -> None:
        self._warn(
            f"{self._dataset} doesn't fit in the cache's {self._cap:,} bytes, so part of it is downloaded "
            "on every pass, and won't be there offline. Raise ATDATA_CACHE_SIZE to keep it all."
        )

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warn(message)

    @contextmanager
    def _storing(self) -> Iterator[None]:
        """A cache that can't be written to must not stop a read that has its bytes."""
        try:
            yield
        except OSError as error:
            self._warn(
                f"{self._dataset} is read without being cached: {self._folder.root}: "
                f"{error.strerror or error}. Check that disk, or give cache= another folder."
            )

    def _entry(self, url: str, kind: object) -> Path:
        location = urls.identity(url)
        label = re.sub(r"[^\w.-]+", "_", urls.redact(url).rstrip("/"), flags=re.ASCII)[-80:].lstrip(".")
        return self._folder.root / f"{label}-{_digest(location, self._endpoint, kind)}"

    def _remember(self, entry: Path, record: Record) -> None:
        with self._storing():
            self._folder.remember(entry, record)

    @contextmanager
    def _remembering_errors(self, url: str, entry: Path) -> Iterator[None]:
        try:
            yield
        except (MissingFileError, AccessError, UnsupportedError) as error:
            # An expired signature says nothing about the file, so it doesn't undo what is known.
            if not isinstance(error, AccessError) or read_record(entry) is None:
                kind = next(name for name, kind in _REMEMBERED.items() if isinstance(error, kind))
                self._remember(entry, Record(urls.redact(url), error=(kind, str(error))))
            raise

    def _recall(self, url: str, entry: Path) -> Record:
        record, shown = read_record(entry), urls.redact(url)
        if record is None:
            others = self._folder.root.glob(f"{entry.name.rpartition('-')[0]}-*")
            elsewhere = any(
                other.url == shown and not other.error for other in filter(None, map(read_record, others))
            )
            remedy = "It was cached with another endpoint or query: give that one." if elsewhere else _FILL
            # The files beside a named shard are extras. Without them, the error names the shard.
            beside = shown.endswith("/atdata.json") and urls.parent(shown) != self._dataset.rstrip("/")
            raise (MissingFileError if beside or shown.endswith(".offsets") else NotCachedError)(
                f"{shown} is not in the cache at {self._folder.root.parent}, and offline mode is on. {remedy}"
            )
        if record.error:
            kind, message = record.error
            raise _REMEMBERED.get(kind, StorageError)(f"{message} (Offline: this is the last answer online.)")
        return record

    def _lacks(self, file: FileInfo, what: str) -> NoReturn:
        raise NotCachedError(
            f"{urls.redact(file.url)}: offline mode is on, and the cache at {self._folder.root.parent} "
            f"lacks {what}, which was never read, has been evicted, or was damaged in the cache. {_FILL}"
        )

    def _online(self, url: str) -> Source:
        if self._offline:
            raise StorageError(
                f"{urls.redact(url)} can't be written offline. Unset ATDATA_OFFLINE, or write to disk."
            )
        return self._source


def _ours(file: FileInfo) -> _CachedInfo:
    assert isinstance(file, _CachedInfo)
    return file


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@contextmanager
def _opened(path: str | Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
