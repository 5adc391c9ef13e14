"""S3 storage for atdata."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import atdata

__all__: list[str] = []


@atdata.hookimpl
def atdata_source(url: str, options: Mapping[str, Any]) -> atdata.Source | None:
    if not url.startswith(("s3://", "s3a://")):
        return None
    from atdata_s3.source import S3Store

    return S3Store(url, options)
