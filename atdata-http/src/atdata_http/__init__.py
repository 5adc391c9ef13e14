"""HTTP and HTTPS storage for atdata."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_source(url: str, options: Mapping[str, Any]) -> atdata.Source | None:
    if not url.lower().startswith(("http://", "https://")):
        return None
    from atdata_http.source import HttpSource

    return HttpSource(options)
