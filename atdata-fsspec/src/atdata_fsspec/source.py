"""Files in any fsspec file system, and the base of the sources for buckets."""

from __future__ import annotations

import hashlib
import json
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, ClassVar, TypeVar

from atdata import FileInfo, Source
from atdata.errors import (
    AccessError,
    ArgumentError,
    AtdataError,
    DatasetExistsError,
    MissingFileError,
    NotInstalledError,
    StorageError,
    UnsupportedError,
)
from atdata.kit.files import Retries, Writable, replaced, scrub, urls

T = TypeVar("T")

_VERSIONS = ("ETag", "etag", "generation", "sha", "blob_id", "mtime", "modify", "last_modified", "created")
_SECRET_NAME = re.compile("secret|token|pass|key|credential|auth|sas|connection_string", re.IGNORECASE)
_PART = 16 << 20
_LARGEST_OBJECT, _MOST_PARTS = 5 << 40, 9_000  # S3 allows 10,000, and a size hint can be a little short.

_BETWEEN_RENEWALS = 10.0

# A forked child keeps all of these alive: if it collected its parent's file systems, it would stall.
_connected: dict[tuple[object, ...], Any] = {}
_dropped: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_inherited: list[Any] = []
_connecting = threading.RLock()


def _after_fork() -> None:
    global _connecting
    _connecting = threading.RLock()
    _inherited.extend(_dropped.values())
    if _connected or _inherited:
        from fsspec.asyn import reset_lock

        reset_lock()


os.register_at_fork(after_in_child=_after_fork)


class FsspecSource(Source):
    """A source on top of an fsspec file system, which each process opens on first use.

    It serves the scheme of `url` as it is, and passes `options` to the file system. A subclass overrides
    `connect`, and then whichever of `describe`, `fetch`, `find_credentials` and `explain` its store can do
    better.
    """

    flat: ClassVar[bool] = False
    """Whether the file system's `find` lists all levels at once, as a bucket's does."""
    variables: ClassVar[tuple[str, ...]] = ()
    """How the environment variables that affect `connect` begin."""

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        self.options = dict(options or {})
        self._url = url
        environment = sorted(item for item in os.environ.items() if item[0].startswith(self.variables))
        host = url.partition("://")[2].partition("/")[0]
        settings = (type(self), urls.scheme(url), host, self.options, environment)
        # Equal settings share a file system. It keeps its options alive, so their ids stay unique.
        self._settings = hashlib.sha256(json.dumps(settings, default=id).encode()).digest()
        self._signed: bool | None = None
        self._searched = False
        self._renewed = 0.0

    def __repr__(self) -> str:
        return f"{type(self).__name__}({urls.redact(self._url)!r})"

    @property
    def endpoint(self) -> str:
        plain = {name: value for name, value in self.options.items() if isinstance(value, str | int)}
        return repr(sorted(item for item in plain.items() if not _SECRET_NAME.search(item[0])))

    def connect(self, anonymous: bool) -> Any:
        """Return a new file system, which is `anonymous` if `find_credentials` found nothing."""
        from fsspec.core import url_to_fs

        options = {**self.options, "skip_instance_cache": True, "use_listings_cache": False}
        try:
            return url_to_fs(self._url, **options)[0]
        except ImportError as error:
            raise NotInstalledError(f"{urls.redact(self._url)} can't be opened: {error}") from error

    def find_credentials(self, *, ask_network: bool) -> bool:
        """Tell whether there are credentials. Without any, access is anonymous.

        Asking a metadata service is slow where there is none, so `ask_network` is True only after a refusal
        or for a write.
        """
        return True

    def describe(self, fs: Any, path: str) -> tuple[int | None, str | None]:
        """Return the size and version of `path` in the file system `fs`."""
        about = fs.info(path)
        if about["type"] == "directory":
            raise FileNotFoundError(path)
        size = about.get("size")
        version = next((str(about[name]) for name in _VERSIONS if about.get(name)), None)
        return None if size is None else int(size), version

    def fetch(self, fs: Any, path: str, file: FileInfo, start: int, stop: int) -> bytes:
        """Return the bytes `start` to `stop` of `path` in `fs`, or those that came before a break.

        Raise `FileNotFoundError` if the version in `file` is gone.
        """
        from fsspec import AbstractFileSystem

        # The base class reads through `open`, which would fetch a further block for each range.
        opens = getattr(fs.cat_file, "__func__", None) is AbstractFileSystem.cat_file
        data = fs.cat_file(path, start=start, end=stop, **({"cache_type": "none"} if opens else {}))
        if self.describe(fs, path) != (file.size, file.version):
            raise FileNotFoundError(path)
        return data

    def explain(self, error: Exception) -> Exception:
        """Return the built-in error, such as `PermissionError`, that a library's own `error` stands for."""
        return error

    def call(self, url: str, action: Callable[[Any, str], T], *, writes: bool = False) -> T:
        """Return `action(file system, path)` for `url`, with its errors made atdata's and cleared of secrets.

        `writes` says that the action changes the store.
        """
        with self._explained(url):
            signed = self._decide(ask_network=writes)
        fs = None
        try:
            with self._explained(url):
                fs = self._filesystem(anonymous=not signed)
                return action(fs, fs._strip_protocol(url))
        except AccessError:
            with self._explained(url):
                if not (self._renew(fs) if signed else self._decide(ask_network=True)):
                    raise
        with self._explained(url):
            fs = self._filesystem(anonymous=False)
            return action(fs, fs._strip_protocol(url))

    def _put_over(self, file: FileInfo, size: int, upload: Callable[[Any, str], str | None]) -> FileInfo:
        """Do the work of `create_over` for `size` new bytes, in a store that has conditional writes.

        `upload(file system, path)` writes them if `file` is still there, and returns their version. The file
        is looked at first, since some stores ignore a condition.
        """

        def put(fs: Any, path: str) -> FileInfo:
            with suppress(FileNotFoundError):
                if self.describe(fs, path) == (file.size, file.version):
                    return FileInfo(file.url, size, upload(fs, path))
            raise DatasetExistsError(f"{file.url} has changed since it was read.")

        return self.call(file.url, put, writes=True)

    def stat(self, url: str) -> FileInfo:
        size, version = self.call(url, self.describe)
        return FileInfo(url, size, version, ranged=size is not None)

    def read(self, file: FileInfo, start: int, stop: int) -> bytes:
        pieces, retries = [], Retries(file.url)
        while start < stop:
            try:
                pieces.append(self.call(file.url, partial(self.fetch, file=file, start=start, stop=stop)))
            except MissingFileError:
                raise replaced(file.url) from None
            if pieces[-1]:
                start += len(pieces[-1])
                retries.progress()
            else:
                retries.failure(f"the connection broke or stalled at byte {start:,}")
        return b"".join(pieces)

    def stream(self, file: FileInfo, start: int = 0) -> Iterator[bytes]:
        if file.size is not None:
            yield from super().stream(file, start)
            return
        with self.call(file.url, lambda fs, path: fs.open(path, "rb")) as opened, self._explained(file.url):
            while piece := opened.read(1 << 20):
                if start < len(piece):
                    yield piece[start:]
                start = max(start - len(piece), 0)

    def list(self, folder: str, *, depth: int | None = None) -> Iterable[str]:
        return self.call(folder, lambda fs, path: [*self._walk(fs, path.rstrip("/"), depth)])

    @contextmanager
    def create(self, url: str, *, size_hint: int = 0) -> Iterator[Writable]:
        def begin(fs: Any, path: str) -> Any:
            if not self.flat:
                fs.makedirs(fs._parent(path), exist_ok=True)
            part = max(_PART, min(size_hint, _LARGEST_OBJECT) // _MOST_PARTS)
            # With autocommit, closing the file would publish whatever had been written so far.
            return fs.open(path, "wb", block_size=part, autocommit=False)

        upload = self.call(url, begin, writes=True)
        try:
            yield _Output(self, url, upload)
            with self._explained(url):
                upload.close()
                upload.commit()
        except BaseException:
            with suppress(Exception):
                upload.discard()
            with suppress(AttributeError):
                upload.closed = True
            raise

    def delete(self, url: str) -> None:
        with suppress(MissingFileError):
            self.call(url, lambda fs, path: fs.rm_file(path), writes=True)

    def _walk(self, fs: Any, folder: str, depth: int | None) -> Iterator[str]:
        # Not fs.walk or fs.glob: they pass over a folder that fails to list, and its shards would be lost.
        try:
            if self.flat and depth is None:
                entries = fs.find(folder, detail=True).values()
            else:
                entries = fs.ls(folder, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return
        above = f"{folder.strip('/')}/".lstrip("/")
        for entry in entries:
            path = entry["name"].lstrip("/")
            name = path.removeprefix(above).rstrip("/")
            if not name or not path.startswith(above):
                continue
            if entry["type"] != "directory":
                if not path.endswith("/"):  # Consoles make an empty object to show a folder.
                    yield name
            elif depth != 1 and not name.startswith("."):
                below = self._walk(fs, entry["name"].rstrip("/"), depth and depth - 1)
                yield from (f"{name}/{path}" for path in below)

    def _decide(self, *, ask_network: bool) -> bool:
        """Tell whether to use credentials. Each search runs once, and its result is pickled to workers."""
        if self._signed is None or (ask_network and not self._signed):
            with _connecting:
                if self._signed is None:
                    self._signed = self.find_credentials(ask_network=False)
                if ask_network and not (self._signed or self._searched):
                    self._signed, self._searched = self.find_credentials(ask_network=True), True
        return self._signed

    def _renew(self, refused: Any) -> bool:
        """Drop a file system whose credentials may have been renewed since. Tell whether to try again."""
        with _connecting:
            keys = [key for key, fs in _connected.items() if fs is refused]
            # Some stores refuse each request for an absent file, and connecting is slow.
            if refused is None or (keys and abs(time.time() - self._renewed) < _BETWEEN_RENEWALS):
                return False
            for key in keys:
                self._renewed, _dropped[id(refused)] = time.time(), _connected.pop(key)
        return True

    def _filesystem(self, *, anonymous: bool) -> Any:
        shared = (os.getpid(), self._settings, anonymous)
        own = (*shared, threading.get_ident())
        fs = _connected.get(shared) or _connected.get(own)
        if fs is None:
            with _connecting:
                fs = _connected.get(shared) or self.connect(anonymous)
                # Only the asynchronous file systems can be shared between threads.
                _connected[shared if fs.async_impl else own] = fs
        return fs

    @contextmanager
    def _explained(self, url: str) -> Iterator[None]:
        try:
            yield
        except AtdataError:
            raise
        except Exception as error:
            # Not chained: the library's own error may quote a signed request.
            raise self._error(urls.redact(url), self.explain(error)) from None

    def _error(self, url: str, error: Exception) -> AtdataError:
        cause = scrub(str(error)) or type(error).__name__
        for secret in _secrets(self.options):
            cause = cause.replace(secret, "***")
        if isinstance(error, FileNotFoundError):
            return MissingFileError(f"{url} does not exist ({cause}). Check the URL.")
        if isinstance(error, PermissionError):
            remedy = "Check the credentials, what they allow, and whether they have expired."
            if not self._signed:
                remedy = "No credentials were found: set them up, or pass them in storage_options."
            return AccessError(f"{url}: access was refused ({cause}). {remedy}")
        if isinstance(error, FileExistsError):
            return DatasetExistsError(f"{url} already exists.")
        if isinstance(error, NotImplementedError):
            return UnsupportedError(f"{url}: its file system can't do this ({cause}). Use another store.")
        if isinstance(error, TypeError | ValueError):
            return ArgumentError(f"{url}: {cause}. Check the URL and storage_options.")
        return StorageError(f"{url}: {cause}. Check the endpoint and the network, and try again.")


class _Output:
    def __init__(self, source: FsspecSource, url: str, upload: Any) -> None:
        self._source, self._url, self._upload = source, url, upload

    def write(self, data: bytes, /) -> None:
        with self._source._explained(self._url):
            self._upload.write(data)


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) > 4 and _SECRET_NAME.search(str(name)):
            yield from (value, repr(value)[1:-1])
