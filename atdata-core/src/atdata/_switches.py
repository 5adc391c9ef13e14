"""Environment variables that are on or off."""

from __future__ import annotations

import os

from atdata.errors import ArgumentError


def is_on(name: str) -> bool:
    value = os.environ.get(name, "")
    word = value.strip().lower()
    if word in ("1", "true", "yes", "on"):
        return True
    if word in ("", "0", "false", "no", "off"):
        return False
    raise ArgumentError(f"{name} is {value!r}. Set it to 1 or 0.")
