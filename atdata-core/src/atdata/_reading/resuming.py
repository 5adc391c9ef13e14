"""Whether a saved state can go on exactly, and with which plan and shuffle."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from atdata._orders.checkpoint import MOST_CHANGES, Checkpoint, malformed
from atdata._reading.mixtures import Mixture
from atdata._reading.options import Options, Shuffle
from atdata._reading.plan import Plan
from atdata._reading.released import as_released
from atdata.errors import CheckpointError

_MOST = re.compile(r"(?<=, )[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?(?=\), group_by=)")
_OTHER_DATA = (
    "The checkpoint is of other data: the shards, or the views of them, differ from those it was saved "
    "with. Load the same dataset, or start the epoch afresh."
)


def plan_for(plan: Plan, saved: Checkpoint) -> Plan:
    """Return the plan as the checkpoint knows it, or refuse."""
    if saved.mixture and isinstance(plan.rows, Mixture):
        if plan.rows.check_state(plan, saved, saved.mixture) != saved.dataset:
            raise CheckpointError(_OTHER_DATA)
        return plan
    if saved.mixture is None:
        if same := plan.known_as(saved.dataset):
            if isinstance(same.rows, Mixture):
                raise CheckpointError(_OTHER_DATA)
            return same
        if (earlier := as_released(plan)) and (same := earlier.known_as(saved.dataset)):
            return same
    raise CheckpointError(_OTHER_DATA)


def shuffle_for(shuffle: Shuffle | None, options: Options, saved: Checkpoint) -> Shuffle | None:
    """Return the shuffle that the checkpoint was saved from, or refuse if another was asked for."""
    if (saved.method == "ordered") != (shuffle is None):
        made, given = ("ordered", "shuffled") if shuffle else ("shuffled", "ordered")
        raise CheckpointError(
            f"The checkpoint was saved from {made} reading, and can't resume {given} reading."
        )
    if shuffle is None:
        if (options.deal == "steps" or options.virtual_ranks) and not saved.is_prefix:
            raise CheckpointError(
                "The checkpoint was saved with deal='parts', so what is left of the epoch can't be dealt by "
                "steps. Finish the epoch with deal='parts'."
            )
        return None
    for name in ("seed", "window"):
        if name not in shuffle.open_choices and getattr(saved, name) != getattr(shuffle, name):
            raise CheckpointError(
                f"The checkpoint was saved with {name}={getattr(saved, name)}, not {getattr(shuffle, name)}. "
                f"Pass the same {name}."
            )
    begun = saved.mixture.reach if saved.mixture else saved.position
    asked, kept = options.virtual_ranks, saved.virtual_ranks
    if begun and saved.window and asked and asked != kept and (saved.mixture or kept != 1):
        raise CheckpointError(
            f"The checkpoint was saved with virtual_ranks={kept}, not {asked}. Pass the same virtual_ranks."
        )
    ranks = kept if saved.mixture and begun else None
    return replace(shuffle, seed=saved.seed, epoch=saved.epoch, window=saved.window, virtual_ranks=ranks)


def options_for(options: Options, saved: Checkpoint) -> list[Options]:
    """Return the options under which the checkpoint may have been saved, the likeliest first."""
    if not (options.sizing and options.sizing.budget and saved.position):
        return [options]
    return [replace(options, sizing=replace(options.sizing, first_axis=first)) for first in (False, True)]


def with_batches(saved: Checkpoint, now: str | None) -> Checkpoint:
    """Return the checkpoint for batches of the identity `now`, in which only the budget may differ."""
    then = saved.batches
    if not saved.position:
        return saved
    if _MOST.sub("", then or "") != _MOST.sub("", now or ""):
        then, now = ((text or "a plain batch_size").partition(" #")[0] for text in (then, now))
        changed = _MOST.sub("", then) == _MOST.sub("", now)
        raise CheckpointError(
            f"The checkpoint was saved with {then}, and can't resume with {now}"
            f"{', since the sizes, the groups or num_samples have changed' * changed}. Pass the same, or "
            "start the epoch afresh."
        )
    most = _MOST.search(then or "")
    if most is None or then == now or any(end == saved.position for _, end in saved.budgets):
        return saved
    if len(saved.budgets) >= MOST_CHANGES:
        raise CheckpointError(
            f"The Budget has changed {MOST_CHANGES} times in this epoch, and a checkpoint holds no more. "
            f"Keep {most[0]} until the next epoch."
        )
    if not 0 < float(most[0]) < math.inf:
        raise malformed("its budget is impossible")
    return saved.but(budgets=[*saved.budgets, (float(most[0]), saved.position)])
