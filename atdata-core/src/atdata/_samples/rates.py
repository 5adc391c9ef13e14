"""The rates of sounds that were decoded each at its own, so that no batch stacks two rates."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from atdata.errors import SchemaError

_rates: dict[int, int] = {}
"""By the identity of an array, while that lives."""


def note_rate(array: Any, rate: int) -> None:
    """Say that `array` holds `rate` samples a second. A batch refuses to stack it with one of another."""
    _rates[id(array)] = rate
    weakref.finalize(array, _rates.pop, id(array), None).atexit = False


def rate_of(array: Any) -> int | None:
    return _rates.get(id(array))


def check_rates(name: str, arrays: Sequence[Any]) -> None:
    rates = sorted(set(filter(None, map(rate_of, arrays)))) if _rates else []
    if len(rates) > 1:
        raise SchemaError(
            f"field '{name}' holds sounds of {rates[0]:,} Hz and of {rates[-1]:,} Hz, which one batch "
            "can't. Give its marker a rate, as in Sound(rate=16000)."
        )
