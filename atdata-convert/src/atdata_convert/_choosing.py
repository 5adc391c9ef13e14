"""Which of a folder's files are its data, and the splits of its tables."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from atdata.kit.files import by_numbered_names, by_words, splits, worded_split
from atdata.kit.hooks import warn
from atdata_convert._folder import Folder
from atdata_convert._names import Names, partitions_of

Chosen = dict[str, str | None]
"""Paths, each with its split if that is known."""
CHOOSE = "To choose the files, pass data_files or give a pattern."
_BEST_FIRST = ("parquet", "parq", "pq", "arrow", "arrows", "feather", "ipc", "jsonl", "ndjson", "json")


def main_kind(names: Names, families: dict[str, str | None]) -> str | None:
    stems = {names.stem(p) for p, family in families.items() if family in ("shards", "media")}
    # A table named like a shard or a picture describes it, as a crawler's log does.
    counts = Counter(
        family
        for path, family in families.items()
        if family and (family in ("shards", "media") or names.stem(path) not in stems)
    )
    # Plots lie beside tables, and so do settings in JSON, and earlier results.
    classes = any(family == "media" and "/" in path for path, family in families.items())
    weak = {"json"} if classes else {"json", "media"}
    return max(counts, key=lambda f: (f != "dataset", f not in weak, counts[f], f != "media"), default=None)


def without_copies(folder: Folder, paths: list[str]) -> list[str]:
    """Of tables whose names differ only in their format, keep the format that holds most types."""
    formats: dict[str, dict[str, list[str]]] = {}
    for path in paths:
        stem, extension = folder.names.stem(path), folder.names.extension(path)
        name = re.sub(rf"(?i)(^|(?<=/)){re.escape(extension)}/|-\d+-of-\d+$", "", stem)
        formats.setdefault(name, {}).setdefault(path[len(stem) + 1 :].lower(), []).append(path)
    copies = {
        path
        for found in formats.values()
        for suffix in sorted(found, key=_rank)[1:]
        for path in found[suffix]
    }
    folder.leave_out(sorted(copies), f"since a table of that name is there in another format. {CHOOSE}")
    return [path for path in paths if path not in copies]


def _rank(suffix: str) -> tuple[int, str]:
    extension = suffix.partition(".")[0]
    return _BEST_FIRST.index(extension) if extension in _BEST_FIRST else len(_BEST_FIRST), suffix


def splits_of(folder: Folder, paths: list[str], said: Chosen, searched: bool) -> dict[str, str]:
    found = {
        path: name
        for path, name in by_numbered_names(paths).items()
        if splits.by_rule(path, folder.url) in (None, by_words(path))  # A plugin's rule comes first.
    }
    found |= {p: splits.canonical(name) for p in paths if (name := dict(partitions_of(p)).get("split"))}
    found |= {path: name for path in paths if (name := said.get(path))}
    rest = [path for path in paths if path not in found]
    return found | {
        p: v[0] for p, v in splits.detect(rest, folder.url, folder.name, searched=searched).items()
    }


def tell_of_merging(folder: Folder, names: Iterable[str | None], split: str | None) -> None:
    if split and len(known := dict.fromkeys(filter(None, names))) > 1:
        warn(f"{folder} has the splits {', '.join(known)}, which all go into '{split}'.")


def tell_of_configurations(folder: Folder, paths: list[str]) -> None:
    """Folders that each have a file for one split are a repository's subsets more often than its parts."""
    holders: dict[str, dict[str, None]] = {}
    for path in paths:
        inside, _, name = path.rpartition("/")
        if (split := worded_split(name)) and inside and "=" not in inside:
            holders.setdefault(split, {})[inside] = None
    if merged := next((list(found) for found in holders.values() if len(found) > 1), None):
        warn(
            f"{folder}: the folders {splits.some(merged)} are merged, though each has its own splits, as "
            "configurations do. To take one, convert its folder. To merge them, pass data_files."
        )
