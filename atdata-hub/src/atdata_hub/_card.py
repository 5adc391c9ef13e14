"""The configurations and splits that a dataset card gives."""

from __future__ import annotations

import io
import posixpath
import re
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import atdata
from atdata.errors import ArgumentError, FormatError

NAME = "README.md"
Splits = dict[str | None, list[str]]
"""Files under None get their splits from their names."""

_LARGEST = 16 << 20
_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^---", re.DOTALL | re.MULTILINE)
_TAR = re.compile(r"\.(tar(\.\w+)?|tgz|tzst)$|(^|/)atdata\.json$", re.IGNORECASE)
_NO_DATA = re.compile(r"(^|/)(\.|__|(atdata|config|_info|dataset_(infos?|dict))\.json$)|\.(md|offsets)$")


def splits_of(url: str, name: str | None, source: atdata.Source, cloned: bool) -> Splits | None:
    """Return None where the files' names are to decide, as in any folder."""
    files = sorted(source.list(url))
    if cloned and name is None and any(map(_TAR.search, files)):
        return None  # A folder of shards is those shards.
    card = f"{url.rstrip('/')}/{NAME}"
    configurations = _configurations(_text(source, card), card) if NAME in files else {}
    files = [path for path in files if not _NO_DATA.search(path)]
    if configurations:
        return _splits(configurations[_chosen(configurations, name, url)], files, card)
    if name is None:
        return None
    folders = dict.fromkeys(path.partition("/")[0] for path in files if "/" in path)
    if name in folders:
        return {None: [path for path in files if path.startswith(f"{name}/")]}
    if name == "default":
        return {None: files}
    raise ArgumentError(
        f"{url} has no configuration {name!r}: its card names none, and no folder is called so. "
        "Leave name out, or pass data_files."
    )


def _text(source: atdata.Source, card: str) -> str:
    file = source.stat(card)
    if (file.size or 0) > _LARGEST:
        raise FormatError(f"{card} is over 16 MiB, the limit for a card. Name the files with data_files.")
    return io.TextIOWrapper(io.BytesIO(b"".join(source.stream(file))), "utf-8-sig", "replace").read()


def _configurations(text: str, card: str) -> dict[str, dict[str, Any]]:
    front = _FRONT.match(text)
    if not (front and re.search(r"^[\"']?configs\b", front[1], re.MULTILINE)):
        return {}
    yaml = atdata.errors.require("yaml", extra="hub", purpose="Reading a dataset card")
    try:
        # Every scalar stays text, so that Norwegian, "no", is not False.
        entries = yaml.load(front[1], yaml.BaseLoader).get("configs") or []
        # Old cards list only the names, for a script to make sense of.
        return {entry["config_name"]: entry for entry in entries if not isinstance(entry, str)}
    except (yaml.YAMLError, RecursionError, AttributeError, KeyError, TypeError) as error:
        raise _malformed(card, " ".join(f"{type(error).__name__}: {error}".split())) from None


def _malformed(card: str, cause: str) -> FormatError:
    return FormatError(f"{card} has malformed configs ({cause}). Name the files with data_files.")


def _chosen(configurations: dict[str, dict[str, Any]], name: str | None, url: str) -> str:
    if name is None:
        marked = [n for n, entry in configurations.items() if str(entry.get("default")).lower() == "true"]
        if len(found := marked or [n for n in configurations if n == "default"] or [*configurations]) == 1:
            return found[0]
    elif name in configurations:
        return name
    problem = "no default configuration" if name is None else f"no configuration {name!r}"
    more = f" and {len(configurations) - 50:,} more" if len(configurations) > 50 else ""
    raise ArgumentError(f"{url} has {problem}. Pass name=, one of {', '.join([*configurations][:50])}{more}.")


def _splits(entry: dict[str, Any], files: list[str], card: str) -> Splits:
    folder, given = entry.get("data_dir") or "", entry.get("data_files")
    pairs: list[tuple[Any, Any]]
    if not given:
        pairs = [(None, "**")]
    elif isinstance(given, dict):
        pairs = list(given.items())
    elif isinstance(given, list) and all(isinstance(item, dict) for item in given):
        pairs = [(item.get("split", ""), item.get("path")) for item in given]
    else:
        pairs = [("train", given)]
    splits: Splits = {}
    for split, written in pairs:
        patterns = written if isinstance(written, list) else [written]
        words = [folder, *patterns, split or ""]
        if split == "" or not all(isinstance(word, str) for word in words):
            raise _malformed(card, "data_files needs a split and a path, each as text")
        found = (path for pattern in patterns for path in _glob(posixpath.join(folder, pattern), files))
        splits[split] = list(dict.fromkeys([*splits.get(split, ()), *found]))
    return splits


def _glob(pattern: str, files: list[str]) -> list[str]:
    """`*` stays within a folder, and `**` doesn't."""
    pattern = posixpath.normpath(pattern).lstrip("/")
    parts = re.sub(r"(^|/)\*\*(?=[^/*])", r"\1**/*", pattern).split("/")
    fixed = re.split(r"[*?\[]", pattern)[0]

    @cache
    def matches(names: tuple[str, ...], at: int) -> bool:
        if at == len(parts) or not names:
            return at == len(parts) and not names
        if parts[at] == "**":
            return any(matches(names[skipped:], at + 1) for skipped in range(len(names) + 1))
        return fnmatchcase(names[0], parts[at]) and matches(names[1:], at + 1)

    return [path for path in files if path.startswith(fixed) and matches(tuple(path.split("/")), 0)]
