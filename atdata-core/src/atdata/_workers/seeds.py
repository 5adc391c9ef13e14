"""Tying the global random generators to a step, so that a function's draws don't depend on the worker."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from atdata._orders.permutation import key_of


def functions_key(seed: int, epoch: int, rank: int) -> int:
    return key_of("functions", seed, epoch, rank)


def seed_generators(key: int) -> None:
    """`key` has 64 bits."""
    random.seed(key)
    np.random.seed([key >> 32, key & 0xFFFFFFFF, 1])  # Without the 1, it would draw what `random` does.
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(key)


@contextmanager
def generators_kept() -> Iterator[None]:
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])
