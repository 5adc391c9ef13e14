"""Carrying a batch out of a worker of torch's own loader, with its large arrays beside the pipe."""

from __future__ import annotations

import pickle
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np

from atdata_workers import memory_file, pickling

_LARGE = 32 << 10


def reduced(value: Any) -> tuple[Any, ...]:
    """Like `value.__reduce__()`."""
    stream, large = pickling.dumps(value, _LARGE)
    if not large:
        return pickle.loads, (bytes(stream),)
    # Torch's shared tensors would hold a descriptor for each batch that the caller keeps, and need a
    # large /dev/shm. Writing and reading a file in memory also costs less than mapping it twice.
    with memory_file() as file:
        file.writelines(large)
        file.flush()
        return _unpack, (bytes(stream), DupFd(file.fileno()), [part.nbytes for part in large])


def _unpack(stream: bytes, descriptor: Any, sizes: list[int]) -> Any:
    buffers = [np.empty(size, np.uint8).data for size in sizes]
    with open(descriptor.detach(), "rb") as file:
        file.seek(0)
        for buffer in buffers:
            file.readinto(buffer)
    return pickle.loads(stream, buffers=buffers)
