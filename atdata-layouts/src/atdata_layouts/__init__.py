"""Folders in which another program recorded which files are the data, for `load_dataset` and `convert`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import atdata

if TYPE_CHECKING:
    from atdata.kit import Layout, Listing

__all__: list[str] = []


@atdata.hookimpl(trylast=True)
def atdata_layout(listing: Listing) -> Layout | None:
    if "atdata.json" in listing.files and not listing.url.startswith("hf://") and listing.name is None:
        return None  # Its manifest decides.
    from atdata_layouts import _cards, _saved, _table_logs

    current = _table_logs.layout_of(listing)
    listing = replace(listing, files=current.splits[None]) if current else listing
    return (None if listing.name else _saved.layout_of(listing)) or _cards.layout_of(listing) or current
