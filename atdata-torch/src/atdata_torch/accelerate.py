"""What accelerate's `prepare` gives its own loaders, for one of ours. The loader calls this by itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from accelerate.state import GradientState
from accelerate.utils import recursively_apply

from atdata.errors import ArgumentError, UnsupportedError
from atdata_torch._drift import private_names_of
from atdata_torch._ranks import Ranks, of_mesh


def ranks_of(arguments: Mapping[str, Any]) -> Ranks:
    with private_names_of("accelerate"):
        accelerator = arguments["self"]
        if accelerator.distributed_type == "MEGATRON_LM":
            raise UnsupportedError("Under Megatron-LM, pass the loader its data-parallel group, as group=.")
        return of_mesh(
            accelerator.process_index, accelerator.num_processes, accelerator._prepare_device_mesh()
        )


def prepare(arguments: Mapping[str, Any]) -> tuple[torch.device | None, Callable[[Any], Iterator[Any]]]:
    """Take the arguments of `prepare_data_loader`. Return where batches go, and what wraps each loop."""
    device = None
    with private_names_of("accelerate"):
        accelerator, placement = arguments["self"], arguments["device_placement"]
        if accelerator.split_batches and accelerator.num_processes > 1:
            raise ArgumentError(
                "The batch_size of atdata's DataLoader is that of one rank. Divide it by the number of "
                "ranks, and leave split_batches off."
            )
        if not isinstance(gather := accelerator.gather_for_metrics, partial):
            accelerator.gather_for_metrics = partial(_gather_for_metrics, accelerator, gather)
        if (
            accelerator.device_placement if placement is None else placement
        ) and accelerator.device.type != "cpu":
            device = accelerator.device
    return device, _Loop


class _Loop:
    """Tells accelerate when the last batch has come, so that accumulated gradients don't cross epochs."""

    remainder = 0
    """Samples that were repeated to fill the last batch."""

    def __init__(self, loop: Any) -> None:
        self._loop, self._entered = loop, False

    @property
    def end_of_dataloader(self) -> bool:
        return self._loop.last

    def __iter__(self) -> _Loop:
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self._loop)
        except BaseException:
            self._leave()
            raise
        if not self._entered:
            self._entered = True
            with private_names_of("accelerate"):
                GradientState()._add_dataloader(self)
        return batch

    def _leave(self) -> None:
        if self._entered:
            self._entered = False
            with private_names_of("accelerate"):
                GradientState()._remove_dataloader(self)

    __del__ = _leave


def _gather_for_metrics(
    accelerator: Any, usual: Callable[..., Any], input_data: Any, use_gather_object: bool = False
) -> Any:
    """Our ranks' last batches differ in size, since no sample is repeated, and `gather` needs them equal."""
    ours = isinstance(accelerator.gradient_state.active_dataloader, _Loop)
    if use_gather_object or not ours or accelerator.num_processes == 1:
        return usual(input_data, use_gather_object)
    try:
        recursively_apply(lambda tensor: tensor, input_data, error_on_other_type=True)
    except TypeError:
        return usual(input_data, True)

    def gather(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.ndim:
            return accelerator.gather(tensor)
        sizes = accelerator.gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
        padded = torch.cat([tensor, tensor.new_zeros((max(sizes) - len(tensor), *tensor.shape[1:]))])
        parts = accelerator.gather(padded).tensor_split(len(sizes))
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

    return recursively_apply(gather, input_data)
