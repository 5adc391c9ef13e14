"""Datasets on the Hugging Face Hub, for atdata."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import atdata
from atdata_hub._address import HEAD, Address

__all__: list[str] = []


@atdata.hookimpl
def atdata_source(url: str, options: Mapping[str, Any]) -> atdata.Source | None:
    if Address.of(url) is None:
        return None
    from atdata_hub._source import HubSource

    return HubSource(options)


@atdata.hookimpl
def atdata_pin(url: str, source: atdata.Source) -> str | None:
    address = Address.of(url)
    if address is None or address.pinned:
        return None
    # Asked as a file's version, so that the cache keeps the answer for offline use.
    commit = source.stat(str(replace(address, path=HEAD))).version
    return str(replace(address, revision=str(commit)))
