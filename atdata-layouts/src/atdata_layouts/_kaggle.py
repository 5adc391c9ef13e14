"""Kaggle's competitions, whose sample submission has made-up answers for the test rows."""

from __future__ import annotations

import re

from atdata.kit import Layout, Listing

_SUBMISSION = re.compile(
    r"(?i)((sample|gender)[-_ ]?submission|submission[-_ ]?(sample|example|format))[^/]*$"
)


def layout_of(listing: Listing) -> Layout | None:
    files = [path for path in listing.files if not _SUBMISSION.search(path)]
    if not files or len(files) == len(listing.files):
        return None
    return Layout({None: files}, "Kaggle's layout", exact=False)
