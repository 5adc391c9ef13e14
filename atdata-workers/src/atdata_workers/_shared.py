"""Memory for batches that another process can map."""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
import weakref
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.kit.reading import Buffers, Memory, address_of


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


def mapped(descriptor: int, size: int) -> NDArray[np.uint8]:
    """Map a file. Python's `mmap` would hold a descriptor for each batch that the caller keeps."""
    address = _libc().mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0)
    if address == ctypes.c_void_p(-1).value:
        raise MemoryError(f"Can't map {size:,} bytes for a batch: {os.strerror(ctypes.get_errno())}.")
    memory = Memory(address, size)
    weakref.finalize(memory, _libc().munmap, address, size).atexit = False
    return np.asarray(memory)


def memory_file() -> Any:
    """Return a file without a name. It takes no room in /dev/shm, and goes with its last user."""
    return open(os.memfd_create("atdata"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


class SharedBuffers(Buffers):
    """Buffers that one other process can map, and borrow."""

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[int, Any] = {}
        self._dropped: list[int] = []

    def _new(self, number: int, size: int) -> NDArray[np.uint8]:
        file = memory_file()
        file.truncate(size)
        data, self._files[number] = mapped(file.fileno(), size), file
        return data

    def _drop(self, number: int) -> None:
        super()._drop(number)
        if file := self._files.pop(number, None):
            file.close()
        else:
            self._dropped.append(number)

    def news(self) -> tuple[dict[int, Any], list[int]]:
        """Return the files of the blocks that were made since the last call, and those that have gone."""
        with self._lock:
            news, self._files, self._dropped = (self._files, self._dropped), {}, []
        return news

    def lend(self, data: NDArray[np.uint8]) -> tuple[int, int, int] | None:
        """Return the block, offset and size of `data`, unless it lies elsewhere."""
        address = address_of(data)
        with self._lock:
            for block in self._blocks.values():
                if block.users and 0 <= (offset := address - address_of(block.data)) < len(block.data):
                    block.users.append(None)
                    return block.number, offset, len(data)
        return None

    def take_back(self, number: int, reusable: bool) -> None:
        with self._lock:
            if reusable and number in self._blocks:
                self._blocks[number].users.pop()
            elif number in self._blocks:
                self._drop(number)
