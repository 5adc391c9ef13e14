"""The configurations and splits that a dataset card gives."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from typing import Any

import atdata
from atdata.errors import ArgumentError, FormatError, UnsupportedError
from atdata.kit import Layout, Listing
from atdata.kit.files import glob_matches
from atdata_layouts._aliases import check_aliases

NAME, _SETTINGS = "README.md", ".huggingface.yaml"
_CHANGING = {"columns", "filters"}
"""Options with which HF datasets gives other rows than the files hold."""
Splits = dict[str | None, list[str]]
"""Files under None get their splits from their names."""

_NULL = ("", "~", "null", "Null", "NULL")
_LARGEST = 16 << 20
_FRONT = re.compile(rb"[^!-~]*---[ \t]*\n(.*?)^---", re.DOTALL | re.MULTILINE)
_TAR = re.compile(r"\.(tar(\.\w+)?|tgz|tzst)$|(^|/)atdata\.json$", re.IGNORECASE)
_NO_DATA = re.compile(r"(^|/)(\.|__|(atdata|config|_info|dataset_(infos?|dict))\.json$)|\.(md|offsets)$")


def layout_of(listing: Listing) -> Layout | None:
    """Return None where the files' names are to decide, as in any folder."""
    files, name, url = sorted(listing.files), listing.name, str(listing)
    on_the_hub, carded = listing.url.startswith("hf://"), NAME in files
    carded |= _SETTINGS in files
    if not on_the_hub and (not carded or (name is None and any(map(_TAR.search, files)))):
        return None  # A folder of shards is those shards.
    card = listing.at(NAME)
    configurations = _configurations(_front(listing), card) if NAME in files else {}
    if _SETTINGS in files:  # It overrules the card.
        card = listing.at(_SETTINGS)
        configurations = _configurations("\n".join(listing.lines(_SETTINGS)), card) or configurations
    files = [path for path in files if not _NO_DATA.search(path)]
    if configurations:
        name = _chosen(configurations, name, url, lambda entry: _splits(entry, files, card))
        if changes := sorted(configurations[name].keys() & _CHANGING):
            raise UnsupportedError(
                f"{card}: the configuration {name!r} has {changes[0]!r}, which atdata doesn't apply. Name "
                "its files with data_files, and use filter or select_columns."
            )
        return Layout(_splits(configurations[name], files, card), f"the configuration {name!r}")
    if name is None:
        return None
    folders = dict.fromkeys(path.partition("/")[0] for path in files if "/" in path)
    if name in folders:
        return Layout({None: [path for path in files if path.startswith(f"{name}/")]})
    if name == "default":
        return Layout({None: files})
    raise ArgumentError(
        f"{url} has no configuration {name!r}: its card names none, and no folder is called so. "
        "Leave name out, or pass data_files."
    )


def _front(listing: Listing) -> str:
    """Return the YAML at the card's top, if it has configurations. The prose may be in any encoding."""
    data, card = listing.read(NAME), listing.at(NAME)
    if len(data) > _LARGEST:
        raise FormatError(f"{card} is over 16 MiB, the limit for a card. Name the files with data_files.")
    front = _FRONT.match(b"\n".join(data.splitlines()))
    if not (front and re.search(rb"^[\"']?configs\b", front[1], re.MULTILINE)):
        return ""
    try:
        return front[1].decode("utf-8-sig")
    except UnicodeDecodeError:
        raise _malformed(card, "it is not UTF-8") from None


def _configurations(front: str, card: str) -> dict[str, dict[str, Any]]:
    if not front:
        return {}
    yaml = atdata.errors.require("yaml", extra="hub", purpose="Reading a dataset card")
    try:
        # Every scalar stays text, so that Norwegian, "no", is not False.
        entries = yaml.load(front, yaml.BaseLoader).get("configs") or []
        check_aliases(entries, len(front))
        # Old cards list only the names, for a script to make sense of.
        merged = (_merged(entry) for entry in entries if not isinstance(entry, str))
        return {entry["config_name"]: entry for entry in merged}
    except (yaml.YAMLError, RecursionError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise _malformed(card, " ".join(f"{type(error).__name__}: {error}".split())) from None


def _merged(entry: dict[str, Any]) -> dict[str, Any]:
    """Apply YAML's merge keys, and leave out the settings that are null."""
    bases = entry.get("<<", [])
    whole: dict[str, Any] = {}
    for base in reversed(bases if isinstance(bases, list) else [bases]):
        whole |= _merged(base)
    kept = (whole | entry).items()
    return {key: value for key, value in kept if key == "config_name" or (key != "<<" and value not in _NULL)}


def _malformed(card: str, cause: str) -> FormatError:
    return FormatError(f"{card} has malformed configs ({cause}). Name the files with data_files.")


def _chosen(
    configurations: dict[str, Any], name: str | None, url: str, splits: Callable[[Any], Splits]
) -> str:
    if name in configurations:
        return str(name)
    more = f" and {len(configurations) - 50:,} more" if len(configurations) > 50 else ""
    known = f"one of {', '.join([*configurations][:50])}{more}"
    if name is not None:
        raise ArgumentError(f"{url} has no configuration {name!r}. Pass name=, {known}.")
    marked = [
        n for n, entry in configurations.items() if str(entry.get("default")).lower() in ("true", "yes", "on")
    ]
    usual = marked or [n for n in configurations if n == "default"] or [*configurations]
    if len(usual) == 1 and any(splits(configurations[usual[0]]).values()):
        return usual[0]
    # A download may have taken the files of one configuration alone.
    there = {n: paths[0] for n, entry in configurations.items() for paths in splits(entry).values() if paths}
    if len(there) == 1 or len(usual) == 1:
        return next(iter(there if len(there) == 1 else usual))
    example = f", such as {next(iter(there.values()))!r}" if there else ""
    raise ArgumentError(
        f"{url} has no default configuration, and its configurations don't belong in one dataset. Pass "
        f"name=, {known}. To convert one, name its files with data_files{example}."
    )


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

    return [path for path in files if path.startswith(fixed) and glob_matches(path.split("/"), parts)]
