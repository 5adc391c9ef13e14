"""Arrow for atdata: Parquet read where it lies, and exports to Parquet, pandas and HF datasets."""

import atdata
from atdata_arrow._parquet import Parquet

__all__: list[str] = []


@atdata.hookimpl
def atdata_shard_formats() -> list[atdata.ShardFormat]:
    return [Parquet()]
