"""What was used last, up to a number of bytes."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """The newest value stays, however large it is."""

    def __init__(self, room: int) -> None:
        self._room, self._lock = room, threading.Lock()
        self._values: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key not in self._values:
                return None
            self._values.move_to_end(key)
            return self._values[key][0]

    def shrink(self) -> None:
        """Let a value that is too large go, before another such is made."""
        with self._lock:
            if self._room < 0:
                self._room += self._values.popitem()[1][1]

    def put(self, key: Hashable, value: T, size: int) -> T:
        with self._lock:
            self._room += self._values.pop(key, (value, 0))[1] - size
            self._values[key] = value, size
            while self._room < 0 and len(self._values) > 1:
                self._room += self._values.popitem(last=False)[1][1]
        return value
