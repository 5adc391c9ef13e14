"""Finding the source for a location."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from atdata import plugins
from atdata._storage.source import Source


def open_source(
    url: str,
    options: Mapping[str, Any] | None = None,
    *,
    cache: bool | str | os.PathLike[str] | None = None,
    offline: bool | None = None,
) -> Source:
    """Return the source that serves `url`."""
    return plugins._source(url, dict(options or {}))
