"""What the folders above a picture, sound or video say: its split, its class, and which files go with it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from atdata.errors import ArgumentError
from atdata.kit.files import WORDS, splits, worded_split, words_of
from atdata.kit.hooks import warn

_HOLDERS = {
    *("image", "images", "img", "imgs", "jpegimages", "pictures", "rgb"),
    *("audio", "audios", "clips", "wav", "wavs", "video", "videos"),
}
_VAGUE = {*_HOLDERS, "data", "set", "dataset", "split"}
ANNOTATIONS = {"mask", "masks", "labels", "annotations", "gt", "seg", "segmentation", "depth"}
_PAIRED = {*ANNOTATIONS, "target", "targets", "ground_truth", "groundtruth", "hr", "noisy"}


def plain_words(name: str) -> list[str]:
    return [word for word in words_of(name) if word not in WORDS]


def is_holder(name: str) -> bool:
    """Whether a folder is named for the kind of its files, as `images` is."""
    words = plain_words(name)
    return bool(words) and _HOLDERS.issuperset(words)


def may_be_class(name: str) -> bool:
    return not _VAGUE.issuperset(plain_words(name)) or not words_of(name)


def in_order(classes: Iterable[str]) -> list[str]:
    """As torchvision numbers classes, except that folders 0 to 10 keep their numbers."""
    names = set(classes)
    numbered = all(name.isascii() and name.isdigit() for name in names)
    return sorted(names, key=lambda name: (int(name) if numbered else 0, name))


def arranged(paths: Sequence[str], root: str, where: object) -> dict[str, tuple[str | None, str]]:
    """Return each file's split, if a folder gives one, and its class. A file's own name never counts."""
    steps = _without_wrappers({path.rpartition("/")[0] for path in paths})
    ruled = _split_folders(steps.values(), root)
    steps = _unwrapped(steps, ruled)
    with_split = [names for names in steps.values() if ruled.keys() & set(names)]
    # Beside `car` and `plane`, `train` is a class too.
    by_split = len(with_split) == len(steps) or any(len(names) > 1 for names in with_split)
    by_split |= len({ruled[name] for names in with_split for name in names if name in ruled}) > 1
    on_top = all(names[0] in ruled for names in with_split)
    found: dict[str, str | None] = {}
    strangers: dict[str, None] = {}
    for folder, names in steps.items():
        word = next((name for name in names if name in ruled), None) if by_split else None
        found[folder] = ruled[word] if word else None
        if by_split and on_top and not word and names and re.fullmatch(r"\w[\w.-]{0,99}", names[0]):
            word = found[folder] = names[0]
            strangers[word] = None
        if word:
            names.remove(word)
    if strangers:
        warn(
            f"{where}: the folders {splits.some(sorted(strangers))} lie beside those of splits, so each is a "
            "split too. To place them otherwise, pass data_files."
        )
    classes = _classes(_unwrapped(steps, {}), where)
    _check_not_paired({path: classes[path.rpartition("/")[0]] for path in paths}, where)
    return {path: (found[folder := path.rpartition("/")[0]], classes[folder]) for path in paths}


def _without_wrappers(folders: set[str]) -> dict[str, list[str]]:
    """Drop a folder that is alone in its parent, and repeats the parent's name or only holds the files."""
    children: dict[tuple[str, ...], set[str]] = {}
    steps = {folder: folder.split("/") if folder else [] for folder in folders}
    for names in steps.values():
        for depth, name in enumerate(names):
            children.setdefault(tuple(names[:depth]), set()).add(name)

    among_others = {name for names in children.values() if len(names) > 1 for name in names}

    def wraps(names: list[str], depth: int) -> bool:
        name, alone = names[depth], len(children[tuple(names[:depth])]) == 1
        repeats = depth > 0 and name == names[depth - 1]
        return alone and (
            repeats or (is_holder(name) and not worded_split(name) and name not in among_others)
        )

    return {
        folder: [name for depth, name in enumerate(names) if not wraps(names, depth)]
        for folder, names in steps.items()
    }


def _split_folders(steps: Iterable[list[str]], root: str) -> dict[str, str]:
    """Beside `seg_test`, `seg_train` is a split, and so is `train_set`. `test_tube` is not."""
    names = {name for found in steps for name in found}
    ruled = {name: verdict[0] for name in names if (verdict := splits.by_rule(f"{name}/_", root))}
    worded = {name: split for name in names if (split := worded_split(name))}
    twins = Counter(rest for rest, _ in {(tuple(plain_words(n)), split) for n, split in worded.items()})
    for name, split in worded.items():
        if twins[tuple(plain_words(name))] > 1 or not may_be_class(name):
            ruled.setdefault(name, split)
    return ruled


def _unwrapped(steps: dict[str, list[str]], kept: dict[str, str]) -> dict[str, list[str]]:
    """Drop the folders that all files lie in."""
    while all(len(names) > 1 for names in steps.values()):
        tops = {names[0] for names in steps.values()}
        if len(tops) != 1 or tops & kept.keys():
            break
        steps = {folder: names[1:] for folder, names in steps.items()}
    return steps


def _classes(steps: dict[str, list[str]], where: object) -> dict[str, str]:
    """Classes lie at one depth: the least at which there are files."""
    depth = min(filter(None, map(len, steps.values())), default=0)
    classes = {folder: "/".join(names[:depth]) for folder, names in steps.items()}
    if depth > 1:
        warn(
            f"{where}: classes such as {max(classes.values())!r} are named by {depth} folders. If only the "
            "outer one is the class, move the files up into it."
        )
    return classes


def _check_not_paired(classes: dict[str, str], where: object) -> None:
    """Refuse a class such as `masks` whose files all have namesakes in the other classes."""
    stems: dict[str, set[str]] = {}
    for path, name in classes.items():
        stems.setdefault(name, set()).add(path.rpartition("/")[2].rpartition(".")[0])
    for name in (name for name in stems if name.lower() in _PAIRED):
        if stems[name] <= set().union(*(own for other, own in stems.items() if other != name)):
            raise ArgumentError(
                f"{where}: the files in {name!r} are named like those beside it. If they annotate those, put "
                "those in a folder 'images'. If it is a class, give its folder another name."
            )
