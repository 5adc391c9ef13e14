"""Google Cloud Storage for atdata."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_source(url: str, options: Mapping[str, Any]) -> atdata.Source | None:
    if not url.startswith(("gs://", "gcs://")):
        return None
    from atdata_gcs.source import GcsStore

    return GcsStore(url, options)
