"""Which of a folder's files are its data, and the splits of its tables."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from atdata.errors import ArgumentError, FormatError
from atdata.kit.files import by_numbered_names, by_words, splits
from atdata.kit.hooks import warn
from atdata_convert._folder import Folder
from atdata_convert._names import Names, partitions_of
from atdata_convert._parts import Rows, parts_of
from atdata_convert._sink import Row

Chosen = dict[str, str | None]
"""Paths, each with its split if that is known."""
CHOOSE = "To choose the files, pass data_files or give a pattern."
_SURELY_IN_A_HEAD = 20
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
    for found in (found for found in formats.values() if len(found) > 1):
        best, *others = (found[suffix][0] for suffix in sorted(found, key=_rank))
        if other := next((other for other in others if not _begin_alike(folder, best, other)), None):
            raise ArgumentError(f"{folder} holds {best} and {other}, whose rows differ. {CHOOSE}")
    folder.leave_out(sorted(copies), f"since a table of that name is there in another format. {CHOOSE}")
    return [path for path in paths if path not in copies]


def _begin_alike(folder: Folder, first: str, second: str) -> bool:
    """Formats spell values differently, so only the letters and digits of text and whole numbers count."""

    def plain(value: Any) -> str:
        return re.sub(r"\W|\.0+$", "", str(value)).lower()

    a, b = head_of(folder, first), head_of(folder, second)
    cells = (
        (value, theirs.get(name))
        for ours, theirs in zip(a, b, strict=False)
        for name, value in ours.items()
        if type(value) in (str, int)
    )
    whole = len(a) == len(b) or min(len(a), len(b)) > _SURELY_IN_A_HEAD or "-of-" in first + second
    return whole and all(plain(ours) == plain(theirs) for ours, theirs in cells)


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
    tables = all(folder.names.family(path) in ("tables", "json") for path in rest)
    verdicts = splits.detect(rest, folder.url, folder.name, searched=searched, tables=tables)
    return found | {path: split for path, (split, _) in verdicts.items()}


def tell_of_merging(folder: Folder, names: Iterable[str | None], split: str | None) -> None:
    if split and len(known := dict.fromkeys(filter(None, names))) > 1:
        warn(f"{folder} has the splits {', '.join(known)}, which all go into '{split}'.")


def head_of(folder: Folder, path: str) -> list[Row]:
    given = folder.input(path)
    with suppress(FormatError):  # It is explained when it is converted.
        for _, part in parts_of(folder.names.needed_importer(given), [given], None):
            return part.head() if isinstance(part, Rows) else []
    return []


def columns_of(folder: Folder, path: str) -> tuple[set[str], bool]:
    """Return the columns of a table's first rows, and whether later rows can have no others."""
    return set().union(*head_of(folder, path)), "json" not in folder.names.extension(path)
