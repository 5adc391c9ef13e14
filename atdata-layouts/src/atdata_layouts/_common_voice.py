"""Common Voice, whose other lists of clips repeat those of the splits, or were rejected."""

from __future__ import annotations

from atdata.kit import Layout, Listing

_SPLITS = {"train": "train.tsv", "validation": "dev.tsv", "test": "test.tsv"}


def layout_of(listing: Listing) -> Layout | None:
    files = set(listing.files)
    if "validated.tsv" not in files or not any(path.startswith("clips/") for path in files):
        return None
    splits: dict[str | None, list[str]] = {name: [path] for name, path in _SPLITS.items() if path in files}
    return Layout(splits or {"train": ["validated.tsv"]}, "Common Voice's layout", records=files)
