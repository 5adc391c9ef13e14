"""Refusing to merge files into one split unless they are the parts of one table."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping

from atdata._builtin.splits import worded_split
from atdata._finding.splits import some
from atdata.errors import ArgumentError


def check_no_copies(where: str, paths: Collection[str]) -> None:
    """Refuse a shard that lies beside its compressed copy."""
    seen: dict[str, str] = {}
    for path in paths:
        if (first := seen.setdefault(re.sub(r"(?i)\.(tar(\.\w+)?|tgz|tzst)$", ".tar", path), path)) != path:
            raise ArgumentError(
                f"{where} holds {first} and {path}, which may be the same samples twice. Remove one, or "
                f"choose with data_files, such as '**/*{path[path.rindex('.') :]}'."
            )


def check_one_table(
    where: str, splits: Mapping[str, str], columns_of: Callable[[str], tuple[Collection[str], bool]]
) -> None:
    """Refuse configurations, and tables of other columns. Files that differ in numbers alone are one table.

    `columns_of` gives a file's columns, and whether those are surely all.
    """
    families: dict[str, dict[str, str]] = {}
    for path, split in splits.items():
        families.setdefault(split, {}).setdefault(_family(path), path)
    for split, firsts in families.items():
        paths = list(firsts.values())
        if len(tops := {top: path for path in paths if (top := _configuration(path))}) > 1:
            raise ArgumentError(
                f"{where}: the folders {some(sorted(tops))} each have their own splits, as configurations "
                f"do. Take one with data_files, such as '{min(tops)}/**', or name them all there."
            )
        known = columns_of(paths[0]) if len(paths) > 1 else ((), False)
        for path in paths[1:]:
            if not _are_alike(known, other := columns_of(path)):
                raise ArgumentError(
                    f"{where}: {paths[0]} has the columns {some(sorted(known[0]))}, and {path} has "
                    f"{some(sorted(other[0]))}, so they are not one table. Choose what makes the split "
                    f"'{split}' with data_files, such as '{paths[0]}'."
                )


def _family(path: str) -> str:
    """Return a path without what differs between the parts of one table: numbers, hashes and partitions."""
    return re.sub(r"=[^/]*/|[0-9a-f]{8}[0-9a-f-]*|[0-9]+", "0", path)


def _configuration(path: str) -> str | None:
    """Return the folder above the first name in a path that tells a split."""
    names = path.split("/")
    depth = next((depth for depth, name in enumerate(names) if worded_split(name)), 0)
    return "/".join(name for name in names[:depth] if "=" not in name) or None


def _are_alike(a: tuple[Collection[str], bool], b: tuple[Collection[str], bool]) -> bool:
    first, second = set(a[0]), set(b[0])
    return (
        first == second
        or not (first and second)
        or (not a[1] and first < second)
        or (not b[1] and second < first)
    )
