"""LibriSpeech: `subset/speaker/chapter/`, each with its sounds and a list of their transcripts."""

from __future__ import annotations

import re

from atdata.kit import Layout, Listing

_TRANSCRIPTS = re.compile(r"(.*/|)(\d+)/(\d+)/\2-\3\.trans\.txt")


def layout_of(listing: Listing) -> Layout | None:
    found = [match for path in sorted(listing.files) if (match := _TRANSCRIPTS.fullmatch(path))]
    if not found:
        return None
    splits: dict[str | None, list[str]] = {}
    rows = {}
    for match in found:
        path, folder, subset = match[0], match[0].rpartition("/")[0], match[1].rstrip("/").rpartition("/")[2]
        splits.setdefault(subset or None, []).append(path)
        lines = (line.partition(" ") for line in listing.lines(path) if line.strip())
        chapter = {"speaker_id": int(match[2]), "chapter_id": int(match[3])}
        rows[path] = [
            {"file_name": f"{folder}/{name}.flac", "id": name, "text": text, **chapter}
            for name, _, text in lines
        ]
    return Layout(splits, "LibriSpeech's layout", records=set(listing.files), rows=rows)
