"""S3 storage for atdata."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import atdata
from atdata_s3._source import S3Source, S3Store

__all__ = ["S3Source"]


@atdata.hookimpl
def atdata_source(url: str, options: Mapping[str, Any]) -> atdata.Source | None:
    return S3Store(url, options) if url.startswith(("s3://", "s3a://")) else None
