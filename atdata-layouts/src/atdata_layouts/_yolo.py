"""YOLO: for each picture a text file of its boxes, in `labels/` beside `images/`, or beside the picture."""

from __future__ import annotations

import posixpath
import re
from functools import partial
from typing import Any

from atdata.errors import FormatError, require
from atdata.kit import Layout, Listing
from atdata.kit.files import each, some, worded_split
from atdata.kit.hooks import warn
from atdata_layouts._aliases import check_aliases
from atdata_layouts._annotated import pictures_in, refuse, stem, visible

_LINE = re.compile(r"\s*\d+(\.0*)?(\s+-?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?){4,}\s*", re.IGNORECASE)
_NAMES = ("classes.txt", ".names", "_darknet.labels")
_SPLITS = {"train": "train", "val": "validation", "test": "test"}
_MOST_PROBED, _LARGEST_SETTINGS = 200, 16 << 20
_OVERHANG = 0.05
"""Of a picture, by which rounding may push a box past its edge."""


def layout_of(listing: Listing) -> Layout | None:
    texts = set(visible(listing, (".txt",)))
    pictures = sorted(pictures_in(listing)) if texts else []
    labels = _labels(pictures, texts)
    lines = (line for label in list(labels.values())[:_MOST_PROBED] for line in _lines(listing, label))
    if not _LINE.fullmatch(next(filter(str.strip, lines), "")):
        return None
    settings = _settings(listing)
    names = _names(listing, settings)
    if not names and all(stem(label).lower() == stem(path).lower() for path, label in labels.items()):
        return None  # Nothing but their look says that these numbers are boxes.
    # A picture without a file of labels shows no object, if others of its folder have one.
    folders = set(map(posixpath.dirname, labels))
    kept = [path for path in pictures if posixpath.dirname(path) in folders]
    if len(kept) < len(pictures):
        warn(f"{listing}: left out {some(sorted(set(pictures) - set(kept)))}, whose folder has no labels.")
    spare = texts - set(labels.values())
    if lone := sorted(t for t in spare if "/labels/" in f"/{t.lower()}" and not t.lower().endswith(_NAMES)):
        warn(f"{listing}: left out {some(lone)}, which belong to no picture.")
    read = partial(_row, listing, names, "kpt_shape" in settings)
    found = list(each(read, [labels.get(path) for path in kept]))
    refuse([problem for _, problems in found for problem in problems])
    stated, classes = _stated_splits(listing, settings, kept), {"labels": names} if names else {}
    splits, rows = dict[str | None, list[str]](), dict[str, list[Any]]()
    for path, (row, _) in zip(kept, found, strict=True):
        splits.setdefault(stated.get(path) or worded_split(posixpath.dirname(path)), []).append(path)
        rows[path] = [
            {"file_name": posixpath.basename(path), **row, "__size__": "shares", "__classes__": classes}
        ]
    return Layout(splits, "YOLO's labels", records=set(listing.files), rows=rows)


def _labels(pictures: list[str], texts: set[str]) -> dict[str, str]:
    """Return each picture's file of labels. As on Windows and macOS, its letter case may be another."""
    exact = {picture: path for picture in pictures for path in _places(picture) if path in texts}
    folded: dict[str, list[str]] = {}
    for path in sorted(texts - set(exact.values())):
        folded.setdefault(path.lower(), []).append(path)
    found: dict[str, str] = {}
    for picture in pictures:
        places = () if picture in exact else _places(picture.lower())
        alike = next((folded[path] for path in reversed(places) if path in folded), [])
        if len(alike) > 1:
            raise FormatError(f"{some(alike)} may each hold the labels of {picture}. Keep one of them.")
        found |= {picture: alike[0]} if alike else {}
    return dict(sorted((exact | found).items()))


def _places(picture: str) -> list[str]:
    """Of the paths that its labels may have, the last goes first."""
    before, found, after = f"/{stem(picture)}.txt".rpartition("/images/")
    return [f"{stem(picture)}.txt"] + [f"{before}/labels/{after}"[1:]] * bool(found)


def _lines(listing: Listing, path: str) -> list[str]:
    """Text of any other kind may have any encoding."""
    try:
        return listing.lines(path)
    except FormatError:
        return ["?"]


def _settings(listing: Listing) -> dict[str, Any]:
    """Return the contents of the YAML file that names the classes, if there is one."""
    found = []
    for path in visible(listing, (".yaml", ".yml")):
        if re.search(rb"(?m)^(\xef\xbb\xbf)?names\s*:", data := listing.read(path, _LARGEST_SETTINGS)):
            yaml = require("yaml", extra="convert", purpose="Reading YOLO's class names")
            try:
                # Every scalar stays text, so that a class named "no" is not False.
                found.append((path, dict(yaml.load(data, yaml.BaseLoader))))
                check_aliases(found[-1][1], len(data))
            except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
                raise FormatError(
                    f"{listing.at(path)} is no YAML: {' '.join(str(error).split())}. Correct it."
                ) from None
    for path, settings in found:
        names = settings.get("names")
        if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
            names = settings["names"] = [names[str(number)] for number in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise FormatError(
                f"{listing.at(path)}: names must list the classes, or number them from 0. Correct it."
            )
    _check_one(listing, {path: settings["names"] for path, settings in found})
    return found[0][1] if found else {}


def _names(listing: Listing, settings: dict[str, Any]) -> list[str]:
    if settings:
        return list(settings["names"])
    found = {path: "\n".join(listing.lines(path)).rstrip().split("\n") for path in visible(listing, _NAMES)}
    _check_one(listing, found)
    return [name.strip() for name in next(iter(found.values()), [])]


def _check_one(listing: Listing, names: dict[str, list[str]]) -> None:
    if len(set(map(tuple, names.values()))) > 1:
        raise FormatError(f"{listing}: {some(list(names))} name different classes. Keep one of them.")


def _stated_splits(listing: Listing, settings: dict[str, Any], pictures: list[str]) -> dict[str, str]:
    """Return the split of each picture that the settings place: in a folder, or in a list of files."""
    stated: dict[str, str] = {}
    for key, split in _SPLITS.items():
        given = settings.get(key) or []
        for entry in (str(entry) for entry in (given if isinstance(given, list) else [given])):
            # Its paths start from wherever the dataset lay on its author's machine.
            lists = [path for path in visible(listing, (".txt",)) if _ends_alike(path, entry)]
            named = {
                posixpath.basename(_slashed(line)): line for path in lists for line in listing.lines(path)
            }
            for path in pictures:
                folder, name = posixpath.split(path.lower())
                if (
                    _ends_alike(path, named[name])
                    if name in named
                    else not lists and _ends_alike(folder, entry)
                ):
                    stated.setdefault(path, split)  # Small sets give one folder for training and validating.
    return stated


def _slashed(path: str) -> str:
    return posixpath.normpath(path.strip().replace("\\", "/")).lower()


def _ends_alike(path: str, written: str) -> bool:
    path, written = path.lower(), re.sub(r"^(\.\./)+", "", _slashed(written))
    return f"/{path}".endswith(f"/{written}") or f"/{written}".endswith(f"/{path}")


def _row(
    listing: Listing, names: list[str], poses: bool, path: str | None
) -> tuple[dict[str, Any], list[str]]:
    """Return a picture's boxes and labels, and what is wrong with any line."""
    row, problems = dict[str, Any](boxes=[], labels=[]), []
    for number, line in enumerate(listing.lines(path) if path else (), 1):
        try:
            if line.strip():
                label, box = _object(line, len(names), poses)
                row["labels"].append(label)
                row["boxes"].append(box)
        except ValueError as error:
            problems.append(f"{listing.at(path or '')}, line {number:,}: {error}.")
    return row, problems


def _object(line: str, classes: int, poses: bool) -> tuple[int, list[float]]:
    if not _LINE.fullmatch(line):
        raise ValueError("it is not a class and at least four numbers")
    label, *values = map(float, line.split())
    if label >= (classes or 1 << 31):
        raise ValueError(f"class {label:g} has no name, since {classes:,} are listed")
    if poses or len(values) < 6:  # Keypoints or a confidence may follow.
        x, y, width, height = values[:4]
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif len(values) % 2:
        raise ValueError(
            "it is neither a box nor a polygon. If these are poses, give kpt_shape in the YAML file"
        )
    else:
        box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    shares = values[:4] if poses or len(values) < 6 else values
    if (
        not all(-_OVERHANG <= share <= 1 + _OVERHANG for share in shares)
        or box[0] > box[2]
        or box[1] > box[3]
    ):
        raise ValueError("its numbers must be shares of the picture, from 0 to 1")
    return int(label), box
