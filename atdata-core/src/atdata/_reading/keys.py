"""Finding a sample by its key."""

from __future__ import annotations

from typing import Any

import numpy as np

from atdata._reading import scan, views
from atdata._reading.measures import KEYS, check_count, hash_of, measured, sample_at
from atdata._reading.plan import Plan
from atdata.errors import ArgumentError, DatasetNotFoundError


def sample_with(plan: Plan, key: str, history: str) -> Any:
    if not isinstance(key, str):
        raise ArgumentError(f"A key is a str, such as '000123', not {key!r}. For a row number, use ds[i].")
    if "settled" not in plan.memo:
        plan.memo["settled"] = views.settled(plan)
    plan = plan.memo["settled"]
    positions = _positions_of(plan, key)
    if not positions:
        raise DatasetNotFoundError(f"No sample of {history} has the key {key!r}.")
    if len(positions) > 1:
        first, second = (f"row {position:,} is {sample_at(plan, position)}" for position in positions)
        raise ArgumentError(
            f"The key {key!r} is there twice: {first}, and {second}. Take a part of the dataset first, or "
            "use a row number."
        )
    return views.samples_at(plan, np.array(positions))[0]


def _positions_of(plan: Plan, key: str) -> list[int]:
    """Return the positions of up to two samples with this key. The first call makes a table of them all."""
    if "keys" not in plan.memo:
        check_count(plan, "by_key")
        hashes = measured(plan, KEYS)
        order = np.argsort(hashes)
        plan.memo["keys"] = hashes[order].astype(np.int64, copy=False), order
    hashes, order = plan.memo["keys"]
    wanted = hash_of(key)
    first, last = hashes.searchsorted(wanted), hashes.searchsorted(wanted, "right")
    positions = np.sort(order[first : min(last, first + 8)])
    keys = scan.read(plan, positions).keys_at(np.arange(len(positions))) if len(positions) else []
    # A lost record has no key to confirm, and reading it will say why.
    return [at for at, found in zip(positions.tolist(), keys, strict=True) if found in (key, None)][:2]
