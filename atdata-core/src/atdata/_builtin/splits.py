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
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("holdout", "heldout"), "holdout"),
}
_WEAK = ("eval", "holdout")
"""These give way to another split's word in the same name, as in `test-eval`."""
_FILLERS = ("set", "sets", "data", "dataset", "split")
_COMPOUND = re.compile(rf"\b({'|'.join(WORDS)})(?=(?:{'|'.join(_FILLERS)})\b)")
_NUMBERED = re.compile(r"(.*/)?(\w[\w.]{0,99})-\d{5}-of-\d{5}[^/]*")


def words_of(name: str) -> list[str]:
    """Cut a name into words, also where it runs them together, as `TestData` and `testset` do."""
    text = " ".join(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    return _COMPOUND.sub(r"\1 ", re.sub(r"\b(hold|held) out\b", r"\1out", text)).split()


def _splits_in(words: list[str]) -> dict[str, str]:
    """Return the splits that some words name, each with its word."""
    found = {WORDS[word]: word for word in words if word in WORDS}
    return {split: word for split, word in found.items() if split not in _WEAK} or found


def by_words(path: str) -> tuple[str, str] | None:
    """Return the split and the reason for it."""
    *folders, name = path.split("/")
    weak = None
    for folder in reversed(folders):
        words = [word for word in words_of(folder) if word not in _FILLERS]
        if len(words) == 1 and words[0] in WORDS and not re.search("[0-9]", folder):
            if (verdict := (WORDS[words[0]], f"it is in the folder '{folder}'"))[0] not in _WEAK:
                return verdict
            weak = weak or verdict
    found, words = _splits_in(words_of(name)), words_of(name)
    if weak and found.keys() <= {"train", *_WEAK}:
        return weak
    if words and WORDS.get(words[0]) in found and name[:1].isalpha():
        return WORDS[words[0]], f"its name starts with '{words[0]}'"
    if len(found) > 1:
        raise ArgumentError(
            f"The name '{path}' has words of two splits, {' and '.join(map(repr, found.values()))}. "
            "Rename the file, or say which it is with data_files."
        )
    return next(((split, f"its name has the word '{word}'") for split, word in found.items()), None)


def by_numbered_names(paths: Iterable[str]) -> dict[str, str]:
    """Return the splits of the files `NAME-00000-of-00002.ext` that words alone would merge with others.

    The Hub names a split's files so. It counts where some NAME in the same folder has a split's word.
    """
    folders: dict[str, dict[str, list[str]]] = {}
    for path in paths:
        if found := _NUMBERED.fullmatch(path):
            folders.setdefault(found[1] or "", {}).setdefault(found[2], []).append(path)
    result: dict[str, str] = {}
    for names in folders.values():
        worded = {name: worded_split(name) for name in names}
        for name, split in worded.items() if any(worded.values()) else ():
            if name.lower() not in WORDS and (not split or list(worded.values()).count(split) > 1):
                result |= dict.fromkeys(names[name], name)
    return result


def worded_split(name: str) -> str | None:
    """Return the split that the words of one name give, if they give exactly one."""
    found = _splits_in(words_of(name))
    return next(iter(found)) if len(found) == 1 else None


@hookimpl
def atdata_detect_split(path: str) -> str | None:
    found = by_words(path)
    return found[0] if found else None


class SplitRules:
    """A plugin that gives shards a split by `rules`, which map splits to globs. The first match wins.

    A pattern is matched against the path below the dataset's root, and against the file's name: `with
    atdata.plugins.using(atdata.SplitRules({"extra": ["more-*.tar"]})): ...`
    """

    def __init__(self, rules: Mapping[str, str | Iterable[str]]) -> None:
        self._rules = {
            split: [given] if isinstance(given, str) else list(given) for split, given in rules.items()
        }

    def __repr__(self) -> str:
        return f"SplitRules({self._rules!r})"

    @hookimpl
    def atdata_detect_split(self, path: str) -> str | None:
        """Return the split of the first rule that matches `path`, or None."""
        for split, patterns in self._rules.items():
            if any(fnmatchcase(text, p) for p in patterns for text in (path, path.rpartition("/")[2])):
                return split
        return None
