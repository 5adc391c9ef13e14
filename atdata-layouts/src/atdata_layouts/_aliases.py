"""YAML's aliases may name each other, so that a few lines stand for billions of values."""

from __future__ import annotations

from typing import Any

_VALUE = 16
"""As how many characters a value counts, beside its text."""
_SPARE = 16 << 20


def check_aliases(value: Any, length: int) -> None:
    """Raise a `ValueError` if a `value` holds far more than the `length` of its YAML accounts for."""
    room, pending = _SPARE + _VALUE * length, [value]
    while pending:
        item = pending.pop()
        room -= len(item) * (1 if isinstance(item, str) else _VALUE)
        if room < 0:
            raise ValueError("its aliases repeat too many values")
        if not isinstance(item, str):
            pending += [*item, *item.values()] if isinstance(item, dict) else item
