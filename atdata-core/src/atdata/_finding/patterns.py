"""Braces and globs, on any source. An existing path always wins over a pattern."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from braceexpand import braceexpand

from atdata._storage import urls
from atdata._storage.local import LocalSource
from atdata._storage.source import Source
from atdata.errors import AccessError, ArgumentError, MissingFileError, UnsupportedError, _suggest

Location = str | os.PathLike[str]

MOST_SHARDS = 1_000_000
_MAGIC = re.compile(r"[*?\[{]")
_ODD = re.compile(r"^\s*pipe:|://")
_GLOB = re.compile(r"[*?]|\[[^/]+\]")

_BRACE_TOKEN = re.compile(r"\{(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?\}|[{},]")


def location_of(path: Any, argument: str = "path") -> str:
    """Return a URL as it is, and a local path absolute, so that it survives a change of folder."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise ArgumentError(f"{argument} must be a path or a URL, as a str or a Path, not {path!r}.")
    if urls.scheme(text) == "file":
        text = unquote(text[len("file://") :].removeprefix("localhost"))
    if not urls.scheme(text) and _ODD.search(text) and not os.path.exists(text):
        raise ArgumentError(  # It is not quoted, since nothing tells which part of it is secret.
            f"{argument} is neither a path nor a plain URL: it is a command, or has something before its "
            "scheme. Give the URL alone, with any headers in storage_options. For a cache, pass cache=True."
        )
    return text if urls.scheme(text) else str(Path(os.path.expanduser(text)).absolute())


def folder_name(typed: str) -> str:
    """Return the last name in a folder's path, as it was typed. A host or a bucket is no folder."""
    base = urls.split_query(typed)[0]
    return urls.name(base.partition("://")[2].partition("/")[2] if urls.scheme(base) else base)


def natural(path: str) -> list[Any]:
    """Sorts 2 before 10."""
    parts = re.split(r"([0-9]+)", path)
    return [[int(part) if number % 2 else part for number, part in enumerate(parts)], path]


def visible(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not path.startswith(".") and "/." not in path]


def has_magic(location: str) -> bool:
    return bool(_MAGIC.search(_parts(location)[1]))


def _parts(location: str) -> tuple[str, str, str]:
    """Return what comes before the path (an HTTP host may be in brackets), the path, and the query."""
    base, query = urls.split_query(location)
    head = re.match(r"[^/]+//[^/]*/?" if urls.is_http(base) else r"[^/]+://|/?", base)
    return head[0] if head else "", base[head.end() if head else 0 :], query


def split_root(location: str) -> tuple[str, str]:
    """Return the last folder before any wildcard or brace, and the pattern below it."""
    head, path, query = _parts(location)
    parts = path.split("/")
    for number, part in enumerate(parts):
        last = number == len(parts) - 1
        if last or (_MAGIC.search(part) and not os.path.isdir(head + "/".join(parts[: number + 1]))):
            break
    return head + "/".join(parts[:number]) + query, "/".join(parts[number:])


def expand(
    source: Source,
    root: str,
    pattern: str,
    wanted: Callable[[str], bool],
    listings: dict[Any, list[str]] | None = None,
) -> list[str]:
    """Return the files, relative to `root`, that a pattern names: in the order written, each once.

    A glob finds only the files that are `wanted`. A local file that is named must exist.
    """
    local = isinstance(source, LocalSource)
    if _MAGIC.search(pattern) and _exists(source, urls.join(root, pattern)):
        return [pattern]
    found: list[str] = []
    listings = {} if listings is None else listings
    for name in _braces(pattern):
        url = urls.join(root, name)
        if local and os.path.isfile(url):
            found.append(name)
        elif _GLOB.search(name) or (local and os.path.isdir(url)):
            found += _glob(
                source, root, f"{name}/**" if local and os.path.isdir(url) else name, wanted, listings
            )
        elif local:
            folder = os.path.dirname(url)
            near = _suggest(os.path.basename(url), os.listdir(folder) if os.path.isdir(folder) else ())
            raise MissingFileError(f"No data files: {url} does not exist.{near or ' Check the path.'}")
        else:
            found.append(name)
    return list(dict.fromkeys(found))


def _exists(source: Source, url: str) -> bool:
    if isinstance(source, LocalSource):
        return os.path.isfile(url)
    if re.search(r"\*|\{[0-9]+\.\.[0-9]+\}", url):  # Not worth a request.
        return False
    try:
        source.stat(url)
    except (MissingFileError, AccessError):
        return False
    return True


def _braces(pattern: str) -> Iterable[str]:
    if re.search(r"\d{100}", pattern) or _count(pattern) > MOST_SHARDS:
        raise ArgumentError(
            f"The braces in '{pattern}' name over {MOST_SHARDS:,} shards, the limit. Narrow them."
        )
    try:
        return braceexpand(pattern, escape=False)
    except (ValueError, RecursionError):
        raise ArgumentError(f"The braces in '{pattern}' don't pair up, and no file has that name.") from None


def _count(pattern: str) -> int:
    """Return how many names the braces give, without making them."""
    groups = [[1]]  # For each brace that is open, the names in each of its alternatives so far.
    for token in _BRACE_TOKEN.finditer(pattern):
        first, last, step = token.groups()
        if first:
            ends = [ord(end) if end.isalpha() else int(end) for end in (first, last)]
            groups[-1][-1] *= abs(ends[1] - ends[0]) // max(int(step or 1), 1) + 1
        elif token[0] == "{":
            groups.append([1])
        elif len(groups) > 1 and token[0] == ",":
            groups[-1].append(1)
        elif len(groups) > 1:
            closed = groups.pop()
            groups[-1][-1] *= sum(closed)
    return groups[0][0]


def _glob(
    source: Source, root: str, pattern: str, wanted: Callable[[str], bool], listings: dict[Any, list[str]]
) -> list[str]:
    parts = pattern.split("/")
    first = next(number for number, part in enumerate(parts) if _GLOB.search(part))
    for fixed in range(first, len(parts)):  # A folder's name may only look like a pattern.
        prefix, rest = "".join(f"{part}/" for part in parts[:fixed]), parts[fixed:]
        key = (prefix, None if "**" in rest else len(rest))
        if key not in listings:
            listings[key] = visible(source.list(urls.join(root, prefix), depth=key[1]))
        names = [name for name in listings[key] if wanted(name) and glob_matches(name.split("/"), rest)]
        if names or "[" not in parts[fixed]:
            return [prefix + name for name in sorted(names, key=natural)]
    return []


def glob_matches(names: Sequence[str], parts: Sequence[str]) -> bool:
    """Match a path against a pattern, both cut at each `/`. `*` stays within a folder, and `**` doesn't."""
    reached = {0}
    for part in parts:
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
    return len(names) in reached


def listing(source: Source, folder: str) -> list[str] | None:
    """Return all files below a folder, or None if the source won't say."""
    try:
        return list(source.list(folder))
    except (UnsupportedError, AccessError):
        return None
