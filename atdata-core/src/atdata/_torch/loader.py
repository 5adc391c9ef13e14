"""The `DataLoader` class: its arguments, its epochs and its saved state."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, TypeVar

import torch.distributed
import torch.utils.data
from torch.utils.data._utils.pin_memory import pin_memory

from atdata._dataset.dataset import Dataset
from atdata._reading.epoch import Epoch
from atdata._reading.iterator import Skipped, deliver
from atdata._reading.options import OnError, Options, Shuffle, seed_of
from atdata._torch.epochs import OWN_ORDER, Epochs, Loop
from atdata._torch.pool import Pool
from atdata._torch.tensors import collate
from atdata._torch.worker import Finished, Worker
from atdata.errors import ArgumentError, _suggest

T = TypeVar("T")

_POOL_SETTINGS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
    "pin_memory_device",
)


class DataLoader(torch.utils.data.DataLoader[T]):
    """Yields a dataset as `TensorBatch`es: each sample once an epoch, whatever the ranks and workers.

    The batches are those of `Dataset.ordered` or `Dataset.shuffled`, whose arguments it shares. The others
    are torch's. Each loop over it is a new epoch, and `rank` and `world_size` default to those of
    `torch.distributed`.

    >>> loader = DataLoader(ds, batch_size=4, shuffle=True, seed=0)
    >>> [len(batch) for batch in loader], loader.epoch
    ([4, 4, 2], 1)
    """

    def __init__(
        self,
        dataset: Dataset[T],
        batch_size: int | None = 1,
        shuffle: bool = False,
        *,
        seed: int | None = None,
        window: int | str | None = "auto",
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        equal_steps: bool = True,
        on_error: OnError = "raise",
        collate_fn: Callable[[Any], Any] | None = None,
        generator: torch.Generator | None = None,
        **torch_options: Any,
    ) -> None:
        if not isinstance(dataset, Dataset):
            hint = ": pick one split, as in splits['train']" if isinstance(dataset, Mapping) else ""
            raise ArgumentError(f"DataLoader takes an atdata.Dataset, not a {type(dataset).__name__}{hint}.")
        self._assumed_alone = world_size is None and _group() is None
        plan = dataset._plan
        options = Options(batch_size, drop_last, *_ranks(rank, world_size), equal_steps, on_error)
        self._worker = Worker(plan, options, collate_fn)
        order = Shuffle.of(plan, seed, 0, window, options.world_size) if shuffle else None
        if seed is None and options.world_size == 1 and (shuffle or self._worker.calls_functions):
            seed = int(torch.randint(1 << 53, (), generator=generator))  # So torch.manual_seed fixes it.
        self._epochs = Epochs(plan, options, order, 0 if seed is None else seed_of(seed))
        try:
            super().__init__(
                dataset,  # type: ignore[arg-type]
                options.batch_size,
                sampler=self._epochs,
                collate_fn=collate_fn or collate,
                drop_last=drop_last,
                generator=generator,
                **_checked(torch_options),
            )
        except ValueError as error:
            raise ArgumentError(str(error)) from None
        self._pool = Pool(self._worker)

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is under way or was left early, else of the next loop."""
        return self._epochs.number

    @property
    def skipped(self) -> int:
        """How many damaged samples `on_error="warn"` has left out, in the latest loop."""
        return self._epochs.skipped.count

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch, from its start; or from a state of it that was just loaded."""
        self._epochs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return a small JSON state that counts the batches received. Any rank's state serves all."""
        return self._epochs.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved state. Workers, ranks and the batch size may differ."""
        self._epochs.load(state)

    def __len__(self) -> int:
        """This rank's steps in a whole epoch."""
        self._worker.plan.length("len()")
        return Epoch(self._worker.plan, self._worker.options, None).schedule.steps

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self._assumed_alone and (_group() or (0, 1))[1] > 1:
            raise ArgumentError(
                "This loader was made before torch.distributed was set up, so every rank would get every "
                "sample. Make it after init_process_group, or pass world_size=1 if that is what you want."
            )
        return Loop(self._epochs, self._batches)

    def _batches(self, epoch: Epoch, key: int, skipped: Skipped) -> Iterator[Any]:
        settings = {name: getattr(self, name) for name in _POOL_SETTINGS}
        with closing(self._pool.outcomes(epoch, key, settings)) as outcomes:
            yield from deliver(epoch, outcomes, skipped, self._finish)

    def _finish(self, items: Any) -> Any:
        if isinstance(items, Finished):
            return items.batch
        batch = self._worker.finish(items)
        return pin_memory(batch) if self._pool.pins else batch


def _group() -> tuple[int, int] | None:
    ready = torch.distributed.is_available() and torch.distributed.is_initialized()
    return (torch.distributed.get_rank(), torch.distributed.get_world_size()) if ready else None


def _ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    own, size = _group() or (0, 1)
    if rank is None and world_size not in (None, 1, size):
        raise ArgumentError(f"With world_size={world_size!r}, pass this process's rank too.")
    if rank is None:
        rank = 0 if world_size == 1 else own
    return rank, size if world_size is None else world_size


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    samplers = [options.pop(name, None) for name in ("sampler", "batch_sampler")]
    if any(sampler is not None for sampler in samplers) or not options.pop("in_order", True):
        raise ArgumentError(OWN_ORDER)
    for name in options.keys() - _POOL_SETTINGS:
        known = (*_POOL_SETTINGS, *DataLoader.__init__.__kwdefaults__)  # type: ignore[misc]
        raise ArgumentError(f"DataLoader has no option {name!r}.{_suggest(name, known)}")
    return options
