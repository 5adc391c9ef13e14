"""LJSpeech and its imitators: `wavs/`, and transcripts in a table with no header and no quoting."""

from __future__ import annotations

import re

from atdata.errors import FormatError
from atdata.kit import Layout, Listing

_TABLE = "metadata.csv"


def layout_of(listing: Listing) -> Layout | None:
    files = set(listing.files)
    if _TABLE not in files or not any(path.startswith("wavs/") for path in files):
        return None
    data = listing.read(_TABLE)
    first = re.match(rb"(?:\xef\xbb\xbf)?([ -{]+)\|", data)
    if not first or f"wavs/{first[1].decode()}.wav" not in files:
        return None
    rows = []
    for number, line in enumerate(listing.lines(_TABLE), 1):
        name, *texts = line.split("|")
        if line.strip() and len(texts) not in (1, 2):
            raise FormatError(
                f"{listing.at(_TABLE)}, line {number:,} is not id|text or id|text|normalized. Correct it."
            )
        if line.strip():
            named = dict(zip(("text", "normalized_text"), texts, strict=False))
            rows.append({"file_name": f"wavs/{name}.wav", "id": name, **named})
    return Layout({None: [_TABLE]}, "LJSpeech's layout", records=files, rows={_TABLE: rows})
