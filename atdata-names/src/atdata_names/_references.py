"""Names in an index, and the `@prefix/name@version` form."""

from __future__ import annotations

import re
from typing import Any

from atdata.errors import ArgumentError

_NAME = re.compile(r"\w[\w.-]*")
_LONGEST = 200
_REFERENCE = re.compile(r"(?:@([^/@]+)/)?(.*?)(?:@([0-9]{1,18}))?", re.DOTALL)


def is_name(name: Any) -> bool:
    """Whether this is a name, and so safe as one part of a path or a URL."""
    return isinstance(name, str) and bool(_NAME.fullmatch(name)) and len(name.encode()) <= _LONGEST


def checked(name: Any, what: str = "A dataset's name") -> str:
    if not is_name(name):
        raise ArgumentError(
            f"{what} is up to {_LONGEST} bytes of letters, digits, '_', '-' and '.', and starts with neither "
            f"of the last two; not {name!r}."
        )
    return name


def parse(reference: Any) -> tuple[str | None, str, int | None]:
    """Return the prefix, the name and the version. The first and the last may be left out."""
    match = _REFERENCE.fullmatch(reference) if isinstance(reference, str) else None
    if match is None:
        raise ArgumentError(f"A dataset's name must be a str, not {reference!r}.")
    return match[1], match[2], None if match[3] is None else int(match[3])
