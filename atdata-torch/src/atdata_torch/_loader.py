"""The `DataLoader` class: its arguments, its epochs and its saved state."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, Generic, TypeVarTuple, overload

import torch.utils.data
from typing_extensions import TypeVar  # It comes with torch.

from atdata import Budget, Dataset
from atdata.errors import ArgumentError
from atdata.kit import Plan, plan_of
from atdata.kit.hooks import suggest
from atdata.kit.reading import (
    Dealing,
    Delivery,
    Epoch,
    OnError,
    Options,
    Outcome,
    Shuffle,
    Skipped,
    deliver,
    rank_key,
    seed_of,
)
from atdata_torch import _callers as callers
from atdata_torch import _ranks as ranks
from atdata_torch._devices import Mover, Pinner, device_of, has_streams
from atdata_torch._epochs import OWN_ORDER, Epochs
from atdata_torch._loop import LoaderLoop
from atdata_torch._tensors import TensorBatch, collate
from atdata_torch._worker import Finished, TensorJob, become_worker
from atdata_workers import Pool, Settings, Threads

T = TypeVar("T")
B = TypeVar("B", default=TensorBatch[T])
"""What a loop over the loader yields."""
Ts = TypeVarTuple("Ts")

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


class DataLoader(torch.utils.data.DataLoader[T], Generic[T, B]):
    """Yields a `dataset` as `TensorBatch`es: each sample once an epoch, whatever the ranks and workers.

    Each loop over it is a new epoch. The batches are those of `Dataset.ordered`, or with `shuffle` of
    `Dataset.shuffled`. `seed`, `window`, `drop_last`, `equal_steps`, `on_error`, `group_by`, `deal` and
    `virtual_ranks` are as there.

    Args:
        batch_size: A number or a `Budget`. With None the samples come as they are, not as tensors.
        rank: By default that of `group`, of the framework that runs the loader, or of `torch.distributed`.
        world_size: Likewise. With 1, this process reads everything.
        group: The data-parallel ranks, as a `ProcessGroup` or one dimension of a device mesh.
        device: Where batches arrive. Each is copied while the one before is in use.
        collate_fn: Makes the batch from a list of samples.
        generator: Draws the seed if there is none. By default torch's own, which `torch.manual_seed` fixes.
        **torch_options: `num_workers`, `persistent_workers`, `prefetch_factor`, `multiprocessing_context`,
            `worker_init_fn`, `timeout` and `pin_memory`, as in torch. Without a function to run, small
            batches travel in groups of 2 to 8 MiB, which `prefetch_factor` counts. `timeout` doesn't apply
            where the kernel reads ahead in place of workers. `sampler`, `batch_sampler` and `in_order=False`
            are refused.

    >>> loader = DataLoader(ds, batch_size=4, shuffle=True, seed=0)
    >>> [len(batch) for batch in loader], loader.epoch
    ([4, 4, 2], 1)
    """

    use_stateful_dataloader = True
    """Tells accelerate's `save_state` and `load_state` to include it."""

    # fmt: off
    @overload
    def __init__(
        self: DataLoader[T, T], dataset: Dataset[T], batch_size: None, shuffle: bool = ..., *,
        collate_fn: None = None, **options: Any,
    ) -> None: ...
    @overload
    def __init__(
        self: DataLoader[tuple[*Ts], Any], dataset: Dataset[tuple[*Ts]],
        batch_size: int | Budget | None = ..., shuffle: bool = ..., **options: Any,
    ) -> None: ...
    @overload
    def __init__(
        self, dataset: Dataset[T], batch_size: int | Budget | None = ..., shuffle: bool = ..., *,
        seed: int | None = ..., window: int | str | None = ..., drop_last: bool = ..., rank: int | None = ...,
        world_size: int | None = ..., equal_steps: bool = ..., on_error: OnError = ...,
        group_by: str | None = ..., deal: Dealing = ..., virtual_ranks: int | None = ..., group: Any = ...,
        device: torch.device | str | int | None = ..., collate_fn: Callable[[Any], B] | None = ...,
        generator: torch.Generator | None = ..., **torch_options: Any,
    ) -> None: ...
    # fmt: on
    def __init__(
        self,
        dataset: Dataset[Any],
        batch_size: int | Budget | None = 1,
        shuffle: bool = False,
        *,
        seed: int | None = None,
        window: int | str | None = "auto",
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        equal_steps: bool = True,
        on_error: OnError = "raise",
        group_by: str | None = None,
        deal: Dealing = "parts",
        virtual_ranks: int | None = None,
        group: Any = None,
        device: torch.device | str | int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        generator: torch.Generator | None = None,
        **torch_options: Any,
    ) -> None:
        if not isinstance(dataset, Dataset):
            hint = ": pick one split, as in splits['train']" if isinstance(dataset, Mapping) else ""
            raise ArgumentError(f"DataLoader takes an atdata.Dataset, not a {type(dataset).__name__}{hint}.")
        plan, self.device = plan_of(dataset), device_of(device)
        self._mover: Mover | None = None
        self._accelerate: Callable[[LoaderLoop], Iterator[Any]] | None = None
        if origin := _taken_back(torch_options):
            self._epochs, collate_fn = origin.for_predicting(), None if collate_fn is collate else collate_fn
        else:
            own = ranks.given(rank, world_size, group)
            options = Options(
                batch_size,
                drop_last,
                *own,
                equal_steps,
                on_error,
                group_by,
                deal=deal,
                virtual_ranks=virtual_ranks,
            )
            order = Shuffle.of(plan, seed, 0, window, options.world_size) if shuffle else None
            random = shuffle or plan.needs_draws or collate_fn is not None
            drawn = seed is None
            if drawn and options.world_size == 1 and random:
                seed = int(torch.randint(1 << 53, (), generator=generator))  # So torch.manual_seed fixes it.
            self._epochs = Epochs(plan, options, order, 0 if seed is None else seed_of(seed), drawn=drawn)
            self._epochs.assumed_alone = world_size is None and ranks.of_world() is None
            self._epochs.guessed = rank is None and world_size is None and group is None
            if group is not None and (ranks.of_world() or own)[1] > 1:
                self._epochs.deal(*own)  # Even ranks that all share one batch need the same seed.
        try:
            super().__init__(
                dataset,  # type: ignore[arg-type]
                self._epochs.options.batch_size,
                sampler=self._epochs,
                collate_fn=collate_fn or collate,
                drop_last=drop_last,
                generator=generator,
                **_checked(torch_options),
            )
        except ValueError as error:
            raise ArgumentError(str(error)) from None
        self._make_pool(collate_fn)
        if type(self) is DataLoader:
            # Fabric's wrapper copies a loader's attributes, and none of its methods.
            epochs = self._epochs
            vars(self).update(state_dict=epochs.state, load_state_dict=epochs.load, skip=epochs.skip)
            vars(self).update(samples_at=partial(epochs.samples_at, dataset), drawn=epochs.drawn)
            # Lightning would pass these again, beside keywords of the same names.
            vars(self).pop("__pl_saved_args", None)

    def _make_pool(self, collate_fn: Callable[[Any], Any] | None, plan: Plan | None = None) -> None:
        self._job = TensorJob(plan or self._epochs.current.plan, self._epochs.options, collate_fn)
        self._pool = Pool(self._job)

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is under way or was left early, else of the next loop."""
        return self._epochs.epoch

    @property
    def skipped(self) -> int:
        """How many damaged samples `on_error="warn"` has left out, in the latest loop."""
        return self._epochs.skipped.count

    @property
    def steps_left(self) -> int:
        """This rank's steps from the present state to the end of its epoch."""
        self._join_ranks()
        return self._epochs.steps(left=True)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this `epoch`, from its start; or from a state of it that was just loaded."""
        self._epochs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return a small JSON state that counts the batches received. Any rank's state serves all."""
        return self._epochs.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved `state`. Workers, ranks and the batch size may differ."""
        self._epochs.load(state)

    def skip(self, steps: int) -> int:
        """Pass over some `steps` unread, also inside a loop. Return how many the epoch still had."""
        return self._epochs.skip(steps)

    def samples_at(self, step: int) -> Dataset[T]:
        """Return a dataset of what all ranks get at one `step` of this epoch, counted from 0."""
        return self._epochs.samples_at(self.dataset, step)

    def drawn(self) -> dict[Any, int]:
        """Return how many rows of each source of a mixture all ranks have taken, in all epochs."""
        return self._epochs.drawn()

    def __len__(self) -> int:
        """This rank's steps in the whole of the current epoch."""
        self._join_ranks()
        return self._epochs.steps(left=False)

    def __iter__(self) -> Iterator[B]:  # type: ignore[override]
        if not self._join_ranks():
            raise ArgumentError(
                "This loader was made before torch.distributed was set up, so every rank would get every "
                "sample. Make it after init_process_group, or pass world_size=1 if that is what you want."
            )
        if self.device is not None and (self._mover is None or self._mover.device != self.device):
            self._mover = Mover(self.device)  # Torch keeps memory for each stream, so all epochs share one.
        mover = None if self.device is None else self._mover
        loop = LoaderLoop(self._epochs, self._batches, mover, ahead=bool(mover or self._accelerate))
        return self._accelerate(loop) if self._accelerate else loop

    def _join_ranks(self) -> bool:
        """A framework sets up the ranks after its loaders are made. Return whether ours are right."""
        epochs, world = self._epochs, ranks.of_world()
        if epochs.assumed_alone and world and world[1] > 1:
            if not callers.caller(callers.FRAMEWORKS):
                return False
            self._deal(world)
        return True

    def _deal(self, own: ranks.Ranks) -> None:
        self._epochs.deal(*own)
        self._make_pool(self._job.collate_fn)

    def _told(self, own: ranks.Ranks | None) -> None:
        """Take the data-parallel ranks of a framework, unless the caller gave others."""
        if own and self._epochs.guessed:
            if max(own[1], (ranks.of_world() or own)[1]) > 1:
                self._deal(own)
            self._epochs.guessed = False

    @property
    def worker_init_fn(self) -> Callable[[int], None] | None:
        """Lightning and Fabric ask for this as they set a loader up, and it is all that they ever tell it."""
        frame = callers.caller(callers.LIGHTNING_DATA, 2)
        if frame and frame.f_back and frame.f_code.co_name == "_auto_add_worker_init_fn":
            self._told(ranks.of_lightning(frame.f_back))
        return vars(self).get("worker_init_fn")

    @worker_init_fn.setter
    def worker_init_fn(self, function: Callable[[int], None] | None) -> None:
        vars(self)["worker_init_fn"] = function

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Asking this is all that accelerate's `prepare` does with a loader that says yes."""
        if frame := callers.caller(callers.ACCELERATOR, 2):
            from atdata_torch import accelerate as plugin  # It imports accelerate, which the caller has.

            if self._epochs.guessed:
                self._told(plugin.ranks_of(frame.f_locals))
            self._join_ranks()
            device, self._accelerate = plugin.prepare(frame.f_locals)
            self.device = self.device or device
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        pass

    def _batches(self, epoch: Epoch, skipped: Skipped) -> Delivery:
        callers.check_lightning()  # Not in `__iter__`, whose errors Lightning hides behind one of its own.
        if self._epochs.guessed:
            ranks.check_no_sharing()
        if epoch.plan.shards != self._job.plan.shards:  # A checkpoint of 1.1 has packs of its own.
            self._make_pool(self._job.collate_fn, epoch.plan)
        job, wanted = self._job, self.pin_memory or has_streams(self.device)
        pinner = Pinner.of(self.device) if wanted else None
        if wanted and not pinner:
            warnings.warn("pin_memory is set, but there is no accelerator to pin memory for.", stacklevel=2)
        processes = self.worker_init_fn is not None or not job.releases_gil or self.multiprocessing_context
        setup = partial(become_worker, self.dataset, self.num_workers, rank_key(epoch), self.worker_init_fn)
        settings = Settings(
            self.num_workers,
            self.prefetch_factor or 2,
            self.timeout or None,
            self.multiprocessing_context,
            setup if processes else None,
            self.persistent_workers,
            pinner.allocate if pinner and not job.calls_functions else None,
        )

        def finish(items: Any) -> Any:
            batch = items.batch if isinstance(items, Finished) else job.finish(items)
            return pinner.pinned(batch) if pinner else batch

        def pinned(outcome: Outcome) -> Outcome:
            items: Any = outcome.items
            if isinstance(items, Finished):
                items.batch = finish(items)
            return outcome

        with closing(self._pool.outcomes(epoch, settings)) as outcomes:
            # Only this process can pin, and that copy should not hold up the caller.
            apart = pinner and self._pool.in_processes(settings)
            with closing(Threads(1, 1).run(pinned, outcomes) if apart else outcomes) as ready:
                yield from deliver(epoch, ready, skipped, finish)


def _taken_back(options: dict[str, Any]) -> Epochs | None:
    """To predict, Lightning makes a loader again from its attributes, with our sampler among them."""
    samplers = options.get("sampler"), getattr(options.get("batch_sampler"), "sampler", None)
    origin = next((sampler for sampler in samplers if isinstance(sampler, Epochs)), None)
    if origin is None or not callers.caller(callers.FRAMEWORKS):
        return None
    options.update(sampler=None, batch_sampler=None)
    return origin


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    samplers = [options.pop(name, None) for name in ("sampler", "batch_sampler")]
    if any(sampler is not None for sampler in samplers) or not options.pop("in_order", True):
        raise ArgumentError(OWN_ORDER)
    for name in options.keys() - _POOL_SETTINGS:
        known = (*_POOL_SETTINGS, *DataLoader.__init__.__kwdefaults__)  # type: ignore[misc]
        raise ArgumentError(f"DataLoader has no option {name!r}.{suggest(name, known)}")
    return options
