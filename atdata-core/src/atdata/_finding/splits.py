"""Giving each shard a split."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from atdata import plugins
from atdata._builtin.splits import WORDS, by_numbered_names, by_words, worded_split, words_of
from atdata._storage import urls
from atdata.errors import ArgumentError, _warn

Verdict = tuple[str, str]
"""A split, and the reason for it."""

_NO_RULE = ("train", "no rule matched")
_NUMBERED = re.compile(r"(\w+(?:\.\w+)*)-[0-9]{5}-of-[0-9]{5}\b.*")
_FIRST = ("train", "validation", "test")


def canonical(split: str) -> str:
    return WORDS.get(split.lower(), split)


def in_order(splits: Iterable[str]) -> list[str]:
    return sorted(splits, key=lambda s: (_FIRST.index(canonical(s)) if canonical(s) in _FIRST else 3, s))


def some(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def by_rule(path: str, root: str, named: Verdict | None = None) -> Verdict | None:
    """`named` goes before the built-in rule, and after the plugins'."""
    answer = plugins._first("atdata_detect_split", str, path=path, root=urls.redact(root))
    if answer is None or (named and answer[0].origin == "built in"):
        return named
    plugin, split = answer
    return by_words(path) if plugin.origin == "built in" else (split, f"the plugin '{plugin.name}' says so")


def by_root(typed_name: str) -> Verdict:
    """Return the split of the shards that no rule gives one."""
    word = typed_name.lower()
    # A folder named dev or eval is more often a place to work in than a split.
    if word in WORDS and not word.startswith(("dev", "eval")):
        return WORDS[word], f"the dataset's folder is named '{typed_name}'"
    return _NO_RULE


def as_on_the_hub(paths: Sequence[str]) -> dict[str, Verdict]:
    """Return the splits of files that are named like `extra-00000-of-00002`, or lie in `split=extra`."""
    found = {path: match[1] for path in paths if (match := re.search(r"(?:^|/)split=([^/]+)/", path))}
    if len(found) < len(paths):
        found = {path: match[1] for path in paths if (match := _NUMBERED.fullmatch(urls.name(path)))}
        if len(found) < len(paths) or not any(map(worded_split, found.values())):
            found = by_numbered_names(paths)
    meant = Counter(map(canonical, set(found.values())))
    # A dataset may have both dev and validation.
    return {
        path: (name if meant[canonical(name)] > 1 else canonical(name), f"its path names the split '{name}'")
        for path, name in found.items()
    }


def _of_own_name(path: str) -> Verdict:
    name = path.partition("/")[0] if "/" in path else path.partition(".")[0]
    name = re.sub(r"[^\w.-]+", "_", re.sub(r"([-_ ][0-9]+)+(-of-[0-9]+.*)?$", "", name)).strip("_.-")
    return name[:100] or "other", "it lies beside tables that are named for other splits"


def _named_alike(strays: list[str], paths: Sequence[str]) -> list[str]:
    """Return the files in subfolders whose names differ in numbers alone from one at the top."""
    top = {re.sub("[0-9]+", "0", path) for path in paths if "/" not in path}
    return [path for path in strays if re.sub("[0-9]+", "0", urls.name(path)) in top]


def detect(
    paths: Sequence[str],
    root: str,
    typed_name: str,
    *,
    searched: bool,
    hub: bool = False,
    tables: bool = False,
) -> dict[str, Verdict]:
    """Give each path a split. In a `searched` folder, strays in subfolders are left out.

    `hub` lets the names of Hugging Face and Hive count, which for plain tars they never have. Of `tables`,
    one without a split's word is a split of its own name, if others have such words.
    """
    named = as_on_the_hub(paths) if hub else {}
    ruled = {path: by_rule(path, root, named.get(path)) for path in paths}
    if searched and any("/" not in path for path in paths):
        if strays := [path for path, verdict in ruled.items() if verdict is None and "/" in path]:
            if alike := _named_alike(strays, paths):
                raise ArgumentError(
                    f"{urls.redact(root)}: {some(alike)} may be more of the data beside it, or a copy. "
                    "Choose with data_files, such as '*' or '**/*'."
                )
            _warn(
                f"{urls.redact(root)}: left out {some(strays)}, in subfolders and of no split. "
                "To include them, pass data_files."
            )
        ruled = {path: verdict for path, verdict in ruled.items() if verdict or "/" not in path}
    if tables and any(ruled.values()):
        ruled = {path: verdict or _of_own_name(path) for path, verdict in ruled.items()}
    default = by_root(typed_name)
    if default is _NO_RULE:
        unmatched = [path for path, verdict in ruled.items() if verdict is None]
        folders = {folder for path in unmatched for folder in path.split("/")[:-1]}
        doubtful = any(WORDS.get(word, "train") != "train" for folder in folders for word in words_of(folder))
        if unmatched and (len(unmatched) < len(ruled) or doubtful):
            _warn(
                f"{urls.redact(root)}: no rule gives a split to {some(unmatched, 20)}, so they count as "
                "train. Rename them, or pass data_files."
            )
    return {path: verdict or default for path, verdict in ruled.items()}
