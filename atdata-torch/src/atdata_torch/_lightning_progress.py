"""Making Lightning's counters agree with the loader. Lightning ends an epoch by its own count of steps."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from atdata.errors import CheckpointError
from atdata.torch import DataLoader

_OUR_KEYS = {"dataset", "method", "epoch", "stages"}


def reopen_last_epoch(saved: dict[str, Any], max_epochs: int | None) -> None:
    """Change a checkpoint whose last epoch was cut short. Lightning would return before `resume` is asked."""
    states = saved["state_dict"].get("combined_loader") or ()
    ours = [state["epoch"] for state in states if isinstance(state, dict) and state.keys() >= _OUR_KEYS]
    if not ours:
        return
    epochs, ended = saved["epoch_progress"], saved["epoch_loop.batch_progress"]["is_last_batch"]
    if min(ours) < epochs["current"]["processed"] == max_epochs and not ended:
        for tracker in epochs.values():
            tracker["processed"] = tracker["completed"] = tracker["processed"] - 1


def resume(trainer: Any, states: list[Any] | None) -> None:
    """Runs before the first step. `states` are those of the loaders in the checkpoint, if there is one."""
    loop = trainer.fit_loop
    combined, fetcher, epochs = loop._combined_loader, loop._data_fetcher, loop.epoch_progress.current
    ours = [loader for loader in combined.flattened if isinstance(loader, DataLoader)]
    if not states:
        # Without a length, a batch has been drawn before Lightning has set the epoch.
        if fetcher.length is None and any(loader.epoch != epochs.processed for loader in ours):
            _start(ours, epochs.processed)
            iter(fetcher)
        return
    counted, loaded = epochs.started <= epochs.processed, False
    with suppress(CheckpointError):  # Between epochs the data may change. Inside one, Lightning has raised.
        combined._load_state_dicts(states)
        loaded = True
    batches = loop.epoch_loop.batch_progress
    ended = batches.is_last_batch and batches.current.ready == batches.current.processed
    # `max_steps` and `max_time` stop inside an epoch, and then count it as done.
    cut_short = counted and loaded and not ended and min(loader.epoch for loader in ours) < epochs.processed
    if counted and not cut_short:
        _next_epoch(loop)
        _start(ours, epochs.processed)
        iter(fetcher)
        return
    if cut_short:
        _same_epoch(loop)
    if not batches.total.processed:  # The very first batch was drawn before anything could note it.
        _start(ours, epochs.processed)
    fit_limits(trainer)
    _place(loop, ours, ended)
    iter(fetcher)
    fetcher.done = fetcher.done or ended


def _start(loaders: list[DataLoader[Any]], number: int) -> None:
    for loader in loaders:
        loader.set_epoch(max(loader.epoch, number) + 1)  # Naming a loaded state's epoch keeps its position.
        loader.set_epoch(number)


def _next_epoch(loop: Any) -> None:
    """Make it look as if the epoch before had just ended, in this process."""
    inner = loop.epoch_loop
    inner.reset()  # Completes the counts of a checkpoint that was made inside a step.
    for tracker in (loop.epoch_progress.current, loop.epoch_progress.total):
        tracker.ready = tracker.started = tracker.completed = tracker.processed
    inner.restarting = False
    for each in (loop, inner, inner.val_loop):
        each.on_iteration_done()


def _same_epoch(loop: Any) -> None:
    for tracker in (loop.epoch_progress.current, loop.epoch_progress.total):
        tracker.ready = tracker.started = tracker.processed
        tracker.processed = tracker.completed = tracker.processed - 1
    loop.restarting = True
    loop.update_restart_stage()


def _place(loop: Any, ours: list[DataLoader[Any]], ended: bool) -> None:
    """Count the steps so far in the present batch size and ranks."""
    inner, most = loop.epoch_loop, loop.max_batches
    inner.batch_progress.is_last_batch = ended
    if most == math.inf:
        return
    limits = zip(loop._combined_loader.flattened, loop._combined_loader.limits, strict=True)
    leader = next((loader for loader, limit in limits if limit == most and loader in ours), None)
    if leader is None or _length(leader) is None:
        return
    done = most if ended else max(min(len(leader) - leader.steps_left, most - 1), 0)
    current = inner.batch_progress.current
    current.ready = current.started = current.processed = done
    current.completed = done - inner.restarted_on_train_batch_end  # Lightning is about to add that one.


def fit_limits(trainer: Any) -> None:
    """Lightning asks for the length once. Under a `Budget` it differs from epoch to epoch."""
    loop, limit = trainer.fit_loop, trainer.limit_train_batches
    combined, fetcher = loop._combined_loader, loop._data_fetcher
    limits = list(combined.limits)
    for at, loader in enumerate(combined.flattened):
        if isinstance(loader, DataLoader) and (length := _length(loader)) is not None:
            limits[at] = min(length, limit) if isinstance(limit, int) else int(length * limit)
    if limits == combined.limits:
        return
    combined.limits = limits
    iter(fetcher)
    loop.max_batches = fetcher.length or loop.max_batches
    if (
        fetcher.length
        and trainer.val_check_batch is not None
        and isinstance(trainer.val_check_interval, float)
    ):
        trainer.val_check_batch = max(int(fetcher.length * trainer.val_check_interval), 1)


def _length(loader: DataLoader[Any]) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None
