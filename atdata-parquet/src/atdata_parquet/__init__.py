"""Parquet files as atdata datasets, read where they lie."""

import atdata


@atdata.hookimpl
def atdata_importers() -> None:
    return None
