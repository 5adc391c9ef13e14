"""Settings in environment variables."""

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


def index_entries() -> list[tuple[str, str]]:
    """Return the prefix and the location of each entry of `ATDATA_INDEXES`. Either may be empty."""
    entries = (entry.partition("=") for entry in os.environ.get("ATDATA_INDEXES", "").split(","))
    return [(prefix.strip().removeprefix("@"), location.strip()) for prefix, _, location in entries]


def index_prefixes() -> list[str]:
    """Return the prefixes of the indexes that can be found without being named."""
    return list(dict.fromkeys(["local", *(prefix for prefix, _ in index_entries() if prefix)]))
