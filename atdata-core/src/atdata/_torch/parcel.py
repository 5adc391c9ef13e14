"""Carrying a value from a worker to the main process: large arrays beside the pipe, classes by identity."""

from __future__ import annotations

import io
import os
import pickle
import tempfile
from contextlib import suppress
from functools import lru_cache
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np
import torch
from cloudpickle import cloudpickle

from atdata._samples import rebuild

_LARGE = 32 << 10


class Parcel:
    """Unpickles as the value itself. It is packed at once, since a queue that fails to pickle just hangs."""

    def __init__(self, value: Any) -> None:
        stream = io.BytesIO()
        self._large: list[memoryview] = []
        _Pickler(stream, buffer_callback=self._stays_inside).dump(value)
        self._stream = stream.getvalue()

    def _stays_inside(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes >= _LARGE:
            self._large.append(buffer.raw())
            return False
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._large:
            return pickle.loads, (self._stream,)
        # Torch's shared tensors would hold a descriptor for each batch that the caller keeps, and need a
        # large /dev/shm. Writing and reading a file in memory also costs less than mapping it twice.
        with _memory_file() as file:
            file.writelines(self._large)
            file.flush()
            return _unpack, (self._stream, DupFd(file.fileno()), [part.nbytes for part in self._large])


def _memory_file() -> Any:
    return open(os.memfd_create("atdata"), "wb") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _unpack(stream: bytes, descriptor: Any, sizes: list[int]) -> Any:
    buffers = [np.empty(size, np.uint8).data for size in sizes]
    with open(descriptor.detach(), "rb") as file:
        file.seek(0)
        for buffer in buffers:
            file.readinto(buffer)
    return pickle.loads(stream, buffers=buffers)


class _Pickler(rebuild._Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A tensor's own way is slow, and takes along all that it is a view of.
        if type(value) is torch.Tensor and not (value.requires_grad or value.is_quantized):
            with suppress(TypeError, RuntimeError):
                data = value.contiguous().view(-1).view(torch.uint8).numpy()
                return _tensor, (data, value.dtype, tuple(value.shape))
        if isinstance(value, BaseException) and type(value).__reduce__ in _PLAIN_REDUCERS:
            reduced = value.__reduce__()
            return _error, (type(value), reduced[1]), *reduced[2:]
        if isinstance(value, type) and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            return _class, _class_facts(value)
        return super().reducer_override(value)


_PLAIN_REDUCERS = (BaseException.__reduce__, OSError.__reduce__)


def _tensor(data: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(data).view(dtype).view(shape) if len(data) else torch.empty(shape, dtype=dtype)


def _error(cls: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    """Leaves out the class's own constructor, which seldom takes the `args` that it passed on."""
    built_in: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    error = built_in.__new__(cls, *arguments)
    built_in.__init__(error, *arguments)
    return error


@lru_cache(maxsize=256)
def _class_facts(cls: type) -> tuple[str | None, int, str, bytes]:
    copy = b""
    with suppress(Exception):  # A forked worker's class needs no copy.
        copy = rebuild.dumps(cls)
    return cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.get(cls), id(cls), cls.__qualname__, copy


@lru_cache(maxsize=256)
def _class(tracked_as: str | None, address: int, name: str, copy: bytes) -> type:
    """Find the caller's own class. Loading the copy would make a second one, or overwrite its methods."""
    sent = cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(tracked_as or "")
    if sent is not None:  # It went to a spawned worker by value.
        return sent
    classes: list[type] = [object]
    seen = set()
    while classes:
        cls = classes.pop()
        if id(cls) == address and cls.__qualname__ == name:  # A forked worker inherited it.
            return cls
        if id(cls) not in seen:
            seen.add(id(cls))
            classes += type.__subclasses__(cls)
    return pickle.loads(copy)
