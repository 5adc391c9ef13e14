"""The hooks of the Lightning callback. They do nothing where no loader or batch is ours."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from lightning_utilities.core.apply_func import apply_to_collection

from atdata.errors import UnsupportedError
from atdata.torch import DataLoader, TensorBatch
from atdata_torch._drift import drifted, private_names_of
from atdata_torch._lightning_progress import fit_limits, reopen_last_epoch, resume


class _Watched:
    """Stands for the combined loader in Lightning's fetcher, and keeps our states of the last few draws."""

    def __init__(self, combined: Any) -> None:
        self.combined, self.ahead = combined, 0
        stateful = [loader for loader in combined.flattened if hasattr(loader, "load_state_dict")]
        self._ours = {at: loader for at, loader in enumerate(stateful) if isinstance(loader, DataLoader)}
        self.states: deque[dict[int, Any]] = deque(maxlen=3)
        self._note()

    def _note(self) -> None:
        with suppress(UnsupportedError):  # It has no state, which Lightning hears of if it asks.
            self.states.append({at: loader.state_dict() for at, loader in self._ours.items()})

    def __iter__(self) -> _Watched:
        iter(self.combined)
        self.states.clear()
        self._note()
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self.combined)
        except StopIteration:
            self.states.extend(list(self.states)[-1:])
            raise
        self._note()
        return batch

    def __len__(self) -> int:
        return len(self.combined)

    def reset(self) -> None:
        self.combined.reset()


class Hooks:
    _watched: _Watched | None = None
    _loaded: dict[str, Any] | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._loaded, plugin = None, trainer.precision_plugin
        if trainer.precision != "32-true" and not isinstance(plugin.convert_input, partial):
            plugin.convert_input = partial(_convert_input, plugin.convert_input)

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._loaded = checkpoint.get("loops")
        if self._loaded:
            with private_names_of("Lightning"):
                reopen_last_epoch(self._loaded["fit_loop"], trainer.max_epochs)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        loaded, self._loaded = self._loaded, None
        if not _ours(trainer):
            return
        with private_names_of("Lightning"):
            self._watch(trainer.fit_loop)
            resume(trainer, loaded["fit_loop"]["state_dict"].get("combined_loader") if loaded else None)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if _ours(trainer):
            with private_names_of("Lightning"):
                self._watch(trainer.fit_loop)  # The loaders may have been made again.
                fit_limits(trainer)

    def _watch(self, loop: Any) -> None:
        fetcher = loop._data_fetcher
        if not isinstance(fetcher.combined_loader, _Watched):
            self._watched = fetcher.iterator = _Watched(loop._combined_loader)
            fetcher.setup(self._watched)
            self._watched.ahead = getattr(fetcher, "prefetch_batches", 0) if fetcher.length is None else 0

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Take back the batches that Lightning has drawn and not yet trained on."""
        watched = self._watched
        if watched is None or "loops" not in checkpoint:
            return
        with private_names_of("Lightning"):
            progress = trainer.fit_loop.epoch_loop.batch_progress.current
            unused = watched.ahead + (progress.ready > progress.processed)
            if unused and watched.states and watched.combined is trainer.fit_loop._combined_loader:
                saved = checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]
                for at, state in watched.states[max(len(watched.states) - 1 - unused, 0)].items():
                    saved[at] = state

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, *_: Any, **__: Any) -> None:
        """Lightning would weight a mean by the length of the first sample's array."""
        if not isinstance(batch, TensorBatch):
            parts = (
                batch.values()
                if isinstance(batch, dict)
                else batch
                if isinstance(batch, list | tuple)
                else ()
            )
            batch = next(iter(parts), None)
        if isinstance(batch, TensorBatch):
            results = getattr(trainer, "_results", None)
            if results is not None and hasattr(results, "batch_size"):
                # It averages the ranks' counts, and would round a whole number down.
                results.batch_size = float(len(batch))
            else:
                raise drifted("Lightning", "it keeps the batch size elsewhere")

    on_validation_batch_start = on_test_batch_start = on_train_batch_start
    # Lightning passes over a hook that can't be called, and would time each empty one at every step.
    on_before_zero_grad = on_before_backward = on_after_backward = on_before_optimizer_step = None
    on_train_batch_end = None


def _ours(trainer: Any) -> bool:
    found: list[Any] = []
    apply_to_collection(trainer.train_dataloader, DataLoader, found.append)
    return bool(found)


def _convert_input(convert: Callable[[Any], Any], data: Any) -> Any:
    return convert(apply_to_collection(data, TensorBatch, lambda batch: batch.map_tensors(convert)))
