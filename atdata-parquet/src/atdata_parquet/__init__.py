"""Parquet files as atdata datasets, read where they lie."""

from __future__ import annotations

import atdata
from atdata_parquet._format import Parquet

__all__: list[str] = []


@atdata.hookimpl
def atdata_shard_formats() -> list[atdata.ShardFormat]:
    return [Parquet()]
