"""Pickling between a process and its workers: classes by identity, errors whole, and arrays left outside."""

from __future__ import annotations

import io
import pickle
import sys
import traceback
from contextlib import suppress
from functools import lru_cache
from typing import Any

from cloudpickle import cloudpickle

from atdata.kit.samples import Pickler, pickled

_PLAIN_REDUCERS = (BaseException.__reduce__, OSError.__reduce__)


def dumps(value: Any, large: int) -> tuple[memoryview, list[memoryview]]:
    """Return the pickle, and the buffers of at least `large` bytes, which `pickle.loads` needs too."""
    stream = io.BytesIO()
    outside: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes >= large:
            outside.append(buffer.raw())
            return False
        return True

    _Pickler(stream, buffer_callback=stays_inside).dump(value)
    return memoryview(stream.getvalue()), outside


def portable(error: BaseException) -> BaseException:
    """Keep the traceback as a note, and turn what can't be pickled into text."""
    lines = traceback.format_exception(error.__cause__) if error.__cause__ else []
    lines += traceback.format_tb(error.__traceback__)
    if lines:
        error.add_note(f"In a worker process:\n{''.join(lines).rstrip()}")
    error.args = tuple(map(_or_text, error.args))
    vars(error).update({name: _or_text(value) for name, value in vars(error).items()})
    return error


def _or_text(value: Any) -> Any:
    try:
        dumps(value, 0)
    except Exception:
        return repr(value)
    return value


class _Pickler(Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A tensor's own way is slow, and takes along all that it is a view of.
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and not (value.requires_grad or value.is_quantized):
            with suppress(TypeError, RuntimeError):
                data = value.contiguous().view(-1).view(torch.uint8).numpy()
                return _tensor, (data, value.dtype, tuple(value.shape))
        if isinstance(value, BaseException) and type(value).__reduce__ in _PLAIN_REDUCERS:
            reduced = value.__reduce__()
            return _error, (type(value), reduced[1]), *reduced[2:]
        if isinstance(value, type) and (value.__module__ == "__main__" or "<locals>" in value.__qualname__):
            return _class, _class_facts(value)
        return super().reducer_override(value)


def _tensor(data: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    torch = sys.modules["torch"]  # Loading the dtype has imported it.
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
        copy = pickled(cls)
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
