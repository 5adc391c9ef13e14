"""Letting one writer at a time change a folder."""

from __future__ import annotations

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.local import LocalSource
from atdata._storage.source import Source
from atdata.errors import AtdataError, DatasetExistsError, MissingFileError, ShardError

_BEAT = 2.0
_SILENCE = 15.0


@contextmanager
def locked(source: Source, folder: str) -> Iterator[None]:
    """Hold the folder. A holder that is killed frees it: at once on disk, after a silence elsewhere."""
    if not isinstance(source, LocalSource):
        with _leased(source, urls.join(folder, ".atdata.lock")):
            yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError:  # Network file systems don't lock folders.
            with _leased(source, urls.join(folder, ".atdata.lock")):
                yield
        else:
            yield
    finally:
        os.close(descriptor)


@contextmanager
def _leased(source: Source, url: str) -> Iterator[None]:
    """Hold a lock file, and keep changing it to show life. This needs no agreement between clocks."""
    token = secrets.token_hex(16).encode()
    _acquire(source, url, token)
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT):
            with suppress(AtdataError), source.create(url) as out:
                out.write(token + secrets.token_hex(8).encode())

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        source.delete(url)


def _acquire(source: Source, url: str, token: bytes) -> None:
    seen, since = None, time.monotonic()
    while True:
        with suppress(DatasetExistsError):
            source.create_new(url, token)
        try:
            holder = File(source, url).read_all(1024)
        except (MissingFileError, ShardError):  # Released or renewed just now.
            holder = None
        if holder == token:
            return
        if holder is None or holder != seen:
            seen, since = holder, time.monotonic()
        elif time.monotonic() - since > _SILENCE:
            source.delete(url)
        time.sleep(0.1 + secrets.randbelow(200) / 1000)
