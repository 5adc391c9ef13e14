"""Datasets on the Hugging Face Hub, for atdata."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import atdata
from atdata_hub import _card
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


@atdata.hookimpl
def atdata_configuration(url: str, name: str | None, source: atdata.Source) -> _card.Splits | None:
    address = Address.of(url)
    if address.path.strip("/") if address else not os.path.isfile(os.path.join(url, _card.NAME)):
        return None
    return _card.splits_of(url, name, source, cloned=address is None)
