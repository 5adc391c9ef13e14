"""Sizes as users write them."""

from __future__ import annotations

import re

from atdata.errors import ArgumentError

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i)?)?b?\s*", re.IGNORECASE)


def parse_size(size: int | str, name: str) -> int:
    """Return the bytes in a size such as "256MB" (powers of 1000) or "1.5GiB" (powers of 1024)."""
    if match := _SIZE.fullmatch(str(size)):
        power = " kmgt".index((match[2] or " ").lower())
        if count := round(float(match[1]) * (1024 if match[3] else 1000) ** power):
            return count
    raise ArgumentError(f"{name} must be a number of bytes above 0, or a size such as '256MB', not {size!r}.")
