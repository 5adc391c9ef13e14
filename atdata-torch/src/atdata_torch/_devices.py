"""The way from a batch to an accelerator: pinned memory, and copies on a stream of their own."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from atdata.errors import ArgumentError
from atdata.kit.reading import SMALLEST
from atdata_torch._tensors import each_tensor

_WITH_STREAMS = ("cuda", "xpu")


def device_of(device: Any) -> torch.device | None:
    try:
        return None if device is None else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ArgumentError(
            f"device must be a torch device such as 'cuda:0', not {device!r}: {error}"
        ) from None


def has_streams(device: torch.device | None) -> bool:
    return device is not None and device.type in _WITH_STREAMS


class Pinner:
    """Torch keeps pinned memory from being used again until the copies from it are done. But it only knows
    of copies from its own tensors, and not from those that `from_numpy` lays over them.
    """

    def __init__(self, choose_device: Callable[[], object]) -> None:
        self._choose_device = choose_device
        self._given: weakref.WeakValueDictionary[int, NDArray[Any]] = weakref.WeakValueDictionary()

    @staticmethod
    def of(device: torch.device | None) -> Pinner | None:
        """Return None if there is no device to pin for. A new thread would pin for the first one."""
        if device is not None and has_streams(device):
            module = getattr(torch, device.type)
            index = module.current_device() if device.index is None else device.index
            return Pinner(lambda: module.set_device(index))
        if not hasattr(torch, "accelerator"):
            return Pinner.of(torch.device("cuda")) if torch.cuda.is_available() else None
        if not torch.accelerator.is_available() or torch.backends.mps.is_available():
            return None
        current = torch.accelerator.current_device_index()
        return Pinner(lambda: torch.accelerator.set_device_index(current))

    def _on_this_thread(self) -> None:
        if threading.current_thread().name.startswith("atdata-"):  # The caller's device stays as it is.
            self._choose_device()

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        dtype = np.dtype(dtype)
        if (size := math.prod(shape) * dtype.itemsize) < SMALLEST or dtype.hasobject:
            return np.empty(shape, dtype)
        self._on_this_thread()
        tensor = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        data = self._given[tensor.data_ptr()] = tensor.numpy()
        return data.view(dtype).reshape(shape)

    def pinned(self, batch: Any) -> Any:
        self._on_this_thread()
        return each_tensor(batch, self._pinned, lambda own: getattr(own, "pin_memory", lambda: own)())

    def _pinned(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cpu or tensor.layout != torch.strided:
            return tensor
        data: Any = self._given.get(tensor.data_ptr())
        if data is not None and tensor.is_contiguous():
            return data.base[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        # A row of a padded or ragged field may lie inside such memory, and would be taken as it is.
        return (tensor.clone() if self._given and tensor.is_pinned() else tensor).pin_memory()


@dataclass
class Copy:
    """A batch on its way."""

    batch: Any
    done: Any


class Mover:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._module: Any = getattr(torch, device.type) if has_streams(device) else None
        self._stream: Any = self._module and self._module.Stream(device)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mover, (self.device,)

    def start(self, batch: Any) -> Copy:
        device = self.device
        if self._module is None:
            return Copy(each_tensor(batch, move := methodcaller("to", device), move), None)
        with self._module.stream(self._stream):
            moved = each_tensor(batch, methodcaller("to", device, non_blocking=True), lambda own: own)
        return Copy(moved, self._stream.record_event())

    def arrived(self, copied: Copy) -> Any:
        """Make the caller's stream wait for the copy. The host doesn't."""
        if self._module is None:
            return copied.batch
        stream = self._module.current_stream(self.device)
        stream.wait_event(copied.done)

        def claim(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.layout == torch.strided:
                tensor.record_stream(stream)  # Or the next copy could take its memory while it is in use.
            return tensor

        # An object's tensors can't be claimed, so it moves itself on the caller's stream.
        return each_tensor(copied.batch, claim, methodcaller("to", self.device))
