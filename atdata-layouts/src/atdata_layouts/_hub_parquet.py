"""The Hub's Parquet copy of a dataset: `configuration/split/0000.parquet`, with no card."""

from __future__ import annotations

import re

from atdata.errors import ArgumentError
from atdata.kit import Layout, Listing
from atdata.kit.files import some, worded_split

_FILE = re.compile(r"([^/]+)/(?:partial-)?([^/=]+?)(?:-part\d+)?/\d{4}\.parquet")


def layout_of(listing: Listing) -> Layout | None:
    files = sorted(path for path in listing.files if not path.startswith("."))
    found = [match for path in files if (match := _FILE.fullmatch(path))]
    on_the_hub = listing.url.startswith("hf://")
    if not found or len(found) < len(files) or not (on_the_hub or any(worded_split(m[2]) for m in found)):
        return None
    names = list(dict.fromkeys(match[1] for match in found))
    name = listing.name or ("default" if len(names) > 1 else names[0])
    if name not in names:
        lacking = f"no configuration {name!r}" if listing.name else "no default configuration"
        raise ArgumentError(
            f"{listing} has {lacking}. Pass name=, one of {some(names, 50)}. To convert one, name its files "
            f"with data_files, such as '{names[0]}/**'."
        )
    splits: dict[str | None, list[str]] = {}
    for match in (match for match in found if match[1] == name):
        splits.setdefault(match[2], []).append(match[0])
    return Layout(splits, f"the configuration {name!r}", records=set(files))
