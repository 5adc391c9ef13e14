"""Keeping a table's decoded groups of rows between the reads that share them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from atdata.kit.files import ReadAhead

_MOST_BYTES = 256 << 20
_ALWAYS_KEPT = 2
"""Groups, however large: a window may begin in one and end in another."""


@dataclass(eq=False)
class _Entry:
    unread: int
    value: Any = None
    size: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class GroupCache:
    """A group goes once all its rows have been taken, so a pass holds little, and the next reads anew."""

    def __init__(self) -> None:
        self._process, self._lock, self._size = os.getpid(), threading.Lock(), 0
        self._entries: dict[Hashable, _Entry] = {}
        self._ahead: object = None

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupCache, ()

    def get(self, key: Hashable, load: Callable[[], Any], rows: int, taking: int) -> Any:
        """Return a group of `rows` rows. Of the threads that want it at once, one loads it."""
        if self._process != os.getpid():  # A lock that was held during a fork stays held.
            GroupCache.__init__(self)
        with self._lock:
            entry = self._entries.pop(key) if key in self._entries else _Entry(rows)
            self._entries[key] = entry
        with entry.lock:
            if entry.value is None:
                entry.value = load()
        with self._lock:
            if self._entries.get(key) is entry:
                entry.unread -= taking
                if entry.unread <= 0:
                    self._size -= self._entries.pop(key).size
                elif not entry.size:
                    entry.size = getattr(entry.value, "nbytes", 0) + 4096
                    self._size += entry.size
                    self._make_room()
        return entry.value

    def start(self, key: Hashable, load: Callable[[], Any], rows: int) -> None:
        """Begin to load a group that will be wanted next."""
        if key not in self._entries:
            self._ahead = ReadAhead([(1, partial(self._load, key, load, rows))], purpose="group")

    def _load(self, key: Hashable, load: Callable[[], Any], rows: int) -> None:
        self.get(key, load, rows, 0)

    def _make_room(self) -> None:
        if self._size > _MOST_BYTES:
            for key in [key for key, entry in self._entries.items() if entry.size][:-_ALWAYS_KEPT]:
                if self._size > _MOST_BYTES:
                    self._size -= self._entries.pop(key).size
