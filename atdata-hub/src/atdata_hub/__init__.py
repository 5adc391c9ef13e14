"""Datasets on the Hugging Face Hub, for atdata."""

import atdata


@atdata.hookimpl
def atdata_source(url: str) -> None:
    return None
