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
    from atdata_layouts import (
        _cards,
        _coco,
        _common_voice,
        _hub_parquet,
        _kaggle,
        _lerobot,
        _librispeech,
        _ljspeech,
        _saved,
        _table_logs,
        _yolo,
    )

    current = _table_logs.layout_of(listing)
    listing = replace(listing, files=current.splits[None]) if current else listing
    unnamed = (
        [] if listing.name else [_common_voice, _lerobot, _ljspeech, _librispeech, _coco, _yolo, _kaggle]
    )
    layouts = [*([] if listing.name else [_saved]), _hub_parquet, _cards, *unnamed]
    return next(filter(None, (known.layout_of(listing) for known in layouts)), current)
