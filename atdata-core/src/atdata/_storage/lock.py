"""Letting one writer at a time change a folder."""

from __future__ import annotations

import errno
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from atdata._storage import urls
from atdata._storage.conditional import Seen, look, swap
from atdata._storage.local import LocalSource, explained
from atdata._storage.source import Source
from atdata.errors import AtdataError, StorageError

LOCK_FILES = _FLOCK, _LEASE = ".atdata.flock", ".atdata.lock"
"""What a killed holder leaves in the folder."""
_BEAT = 2.0
_SILENCE = 15.0
_LARGEST = 1024


class Overtaken(StorageError):
    """Another writer has taken the folder, or changed it."""


class Hold:
    """A lock of the operating system, which lasts as long as its holder."""

    leased = False
    """Whether it can be taken from a holder that has only stalled, and will go on."""

    def check(self) -> None:
        """Raise `Overtaken` if the folder is no longer held."""


@contextmanager
def locked(source: Source, folder: str) -> Iterator[Hold]:
    """Hold the folder. A holder that is killed frees it: at once on disk, after a silence elsewhere."""
    with ExitStack() as stack:
        if isinstance(source, LocalSource):
            with explained(folder):
                works = _lock_file(stack, os.path.join(folder, _FLOCK))
            if works:
                yield Hold()
                return
        yield stack.enter_context(_leased(source, urls.join(folder, _LEASE)))


def _flock(stack: ExitStack, descriptor: int) -> bool:
    """Wait for the lock, and keep it until the stack closes. Return False if the disk has no such locks."""
    import fcntl

    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError as error:
        if error.errno == errno.ESTALE:
            raise
        return False
    stack.callback(_unlock, descriptor)
    return True


def _unlock(descriptor: int) -> None:
    """Closing is not enough, since a child that was forked has it open too."""
    import fcntl

    with suppress(OSError):  # It is stale by now.
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _lock_file(stack: ExitStack, path: str) -> bool:
    while True:
        with ExitStack() as attempt:
            descriptor = _open_for_all(path)
            try:
                works = _flock(attempt, descriptor)
                if not works or os.path.samestat(os.fstat(descriptor), os.stat(path)):
                    attempt.callback(_remove, path)
                    stack.enter_context(attempt.pop_all())
                    return works
            except OSError as error:
                # The holder before removes the file as it leaves. NFS 3 then calls it stale.
                if error.errno not in (errno.ENOENT, errno.ESTALE):
                    raise


def _open_for_all(path: str) -> int:
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags, 0o666)
    except PermissionError:  # Another user may have made it just now, and not yet opened it to all.
        time.sleep(0.2)
        descriptor = os.open(path, flags, 0o666)
    with suppress(OSError):
        os.fchmod(descriptor, 0o666)
    return descriptor


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)


class _Lease(Hold):
    """A lock file that keeps changing to show life. This needs no agreement between clocks."""

    leased = True

    def __init__(self, source: Source, url: str) -> None:
        self._source, self._url, self._token = source, url, secrets.token_hex(16).encode()
        self._renewing = threading.RLock()
        self._held: Seen | None = None
        self._renewed = 0.0

    def acquire(self) -> None:
        holder, since = None, time.monotonic()
        while not ((holder is None or time.monotonic() - since > _SILENCE) and self._take(holder)):
            time.sleep(0.05 + secrets.randbelow(200) / 1000)
            if (now := look(self._source, self._url, _LARGEST)) != holder:
                holder, since = now, time.monotonic()

    def _take(self, old: Seen | None) -> bool:
        # The wall clock, unlike the monotonic one, goes on while a machine is suspended.
        began, data = time.time(), self._token + secrets.token_hex(8).encode()
        self._held, self._renewed = swap(self._source, self._url, old, data, _LARGEST), began
        return self._held is not None

    def _own(self) -> Seen | None:
        now = look(self._source, self._url, _LARGEST)
        return now if now is not None and now.data.startswith(self._token) else None

    def renew(self) -> None:
        with self._renewing:
            # An earlier renewal may have arrived although its request failed.
            if self._held is not None and not self._take(self._held) and (own := self._own()):
                self._take(own)

    def check(self) -> None:
        if self._held is None or time.time() - self._renewed > _SILENCE / 2:
            with self._renewing:
                if time.time() - self._renewed > _SILENCE / 2:
                    self.renew()
                if self._held is None:
                    raise Overtaken(
                        f"{urls.redact(self._url)} was taken by another writer while this one stalled. "
                        "Try again."
                    )

    def release(self) -> None:
        with suppress(AtdataError):  # It then runs out.
            self.check()
            self._source.delete(self._url)


@contextmanager
def _leased(source: Source, url: str) -> Iterator[Hold]:
    lease, done = _Lease(source, url), threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT):
            with suppress(AtdataError):
                lease.renew()

    lease.acquire()
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield lease
    finally:
        done.set()
        thread.join()
        lease.release()
