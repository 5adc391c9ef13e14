"""Memory for batches, which is used again once the last view of it has gone.

A fresh buffer of many megabytes costs more in page faults than reading into it does.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

SMALLEST = 256 << 10
"""Bytes. The C library keeps smaller buffers well enough."""
_MOST_BLOCKS = 128
"""A caller who keeps more batches than this gets plain arrays, and so never runs out of mappings."""
_LONGEST_IDLE = 256


class Memory:
    """NumPy keeps this alive for as long as any array or tensor shows its bytes."""

    def __init__(self, address: int, size: int, owner: object = None) -> None:
        self.__array_interface__ = {
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }
        self._owner = owner


def address_of(data: NDArray[Any]) -> int:
    return data.__array_interface__["data"][0]


def watched(data: NDArray[np.uint8], when_gone: Callable[..., object], *arguments: Any) -> NDArray[np.uint8]:
    """Return a view of `data`, and call `when_gone`, on any thread, after the last view of that."""
    memory = Memory(address_of(data), len(data), data)
    weakref.finalize(memory, when_gone, *arguments).atexit = False
    return np.asarray(memory)


@dataclass(eq=False)
class Slab:
    number: int
    data: NDArray[np.uint8]
    users: list[None] = field(default_factory=list)
    """One entry for each. Finalizers can't take a lock, and a list changes atomically."""
    last_taken: int = 0


class Buffers:
    def __init__(self) -> None:
        self._blocks: dict[int, Slab] = {}
        self._numbers, self._ticks, self._lock = count(), count(), threading.Lock()

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Like `np.empty`."""
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        data = None if size < SMALLEST or dtype.hasobject else self.take(size)
        return np.empty(shape, dtype) if data is None else data.view(dtype).reshape(shape)

    def take(self, size: int, most: float = _MOST_BLOCKS) -> NDArray[np.uint8] | None:
        with self._lock:
            now, free = next(self._ticks), [block for block in self._blocks.values() if not block.users]
            if len(self._blocks) - len(free) >= most:
                return None
            fitting = [block for block in free if size <= len(block.data) <= 2 * size]
            # The one used last is the likeliest to be in the processor's cache.
            block = max(fitting, key=_last_taken, default=None)
            oldest = min(free, key=_last_taken, default=None)
            crowded = block is None and len(self._blocks) >= _MOST_BLOCKS
            if oldest and oldest is not block and (crowded or now - oldest.last_taken > _LONGEST_IDLE):
                self._drop(oldest.number)
            if block is None:
                number = next(self._numbers)
                # The spare quarter serves batches of varying size, and costs nothing until it is touched.
                block = self._blocks[number] = Slab(number, self._new(number, size + size // 4))
            block.last_taken = now
            block.users.append(None)
        return watched(block.data[:size], block.users.pop)

    def _new(self, number: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size + 63, np.uint8)
        return data[-address_of(data) % 64 :][:size]

    def _drop(self, number: int) -> None:
        del self._blocks[number]


def _last_taken(block: Slab) -> int:
    return block.last_taken
