"""Google Cloud Storage for atdata."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import atdata
from atdata_gcs._source import GcsStore

__all__: list[str] = []


@atdata.hookimpl
def atdata_source(url: str, options: Mapping[str, Any]) -> atdata.Source | None:
    return GcsStore(url, options) if url.startswith(("gs://", "gcs://")) else None
