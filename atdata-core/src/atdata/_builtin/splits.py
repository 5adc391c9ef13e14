"""Telling a shard's split from its path."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from atdata.errors import ArgumentError
from atdata.hookspecs import hookimpl

WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def by_words(path: str) -> tuple[str, str] | None:
    """Return the split and the reason for it."""
    *folders, name = path.split("/")
    for folder in reversed(folders):
        if folder.lower() in WORDS:
            return WORDS[folder.lower()], f"it is in the folder '{folder}'"
    words = words_of(name)
    if words and words[0] in WORDS and name.lower().startswith(words[0]):
        return WORDS[words[0]], f"its name starts with '{words[0]}'"
    found = {WORDS[word]: word for word in words if word in WORDS}
    if len(found) > 1:
        raise ArgumentError(
            f"The name '{path}' has words of two splits, {' and '.join(map(repr, found.values()))}. "
            "Rename the file, or say which it is with data_files."
        )
    return next(((split, f"its name has the word '{word}'") for split, word in found.items()), None)


@hookimpl
def atdata_detect_split(path: str) -> str | None:
    found = by_words(path)
    return found[0] if found else None


class SplitRules:
    """A plugin that gives shards a split by glob patterns. The first rule that matches wins.

    A pattern is matched against the path below the dataset's root, and against the file's name:
    `with atdata.plugins.using(atdata.SplitRules({"holdout": ["eval-*.tar"]})): ...`
    """

    def __init__(self, rules: Mapping[str, str | Iterable[str]]) -> None:
        self._rules = {
            split: [given] if isinstance(given, str) else list(given) for split, given in rules.items()
        }

    def __repr__(self) -> str:
        return f"SplitRules({self._rules!r})"

    @hookimpl
    def atdata_detect_split(self, path: str) -> str | None:
        for split, patterns in self._rules.items():
            if any(fnmatchcase(text, p) for p in patterns for text in (path, path.rpartition("/")[2])):
                return split
        return None
