"""Making one sample of a picture, sound or video, the files of its name, and the table rows that name it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from atdata.errors import ArgumentError
from atdata.kit.files import splits, urls, worded_split
from atdata.kit.hooks import warn
from atdata_convert._classes import ANNOTATIONS, arranged, is_holder, may_be_class, plain_words
from atdata_convert._folder import Folder
from atdata_convert._formats.media import KINDS, SIDECARS, Item
from atdata_convert._metadata_tables import FILE_NAME, GivenRows, MetadataTables, texts_in
from atdata_convert._sink import Row


def items_of(
    folder: Folder,
    paths: list[str],
    metadata: MetadataTables,
    split: str | None,
    said: Mapping[str, str | None] | None = None,
) -> tuple[list[Item], list[str]]:
    """Return the samples that these files and the tables make, and the files that belong to none."""
    rows = list(metadata.rows())
    named = {path: None for _, _, files in rows for value in files.values() for path in texts_in(value)}
    firsts = [next((p for value in files.values() for p in texts_in(value)), None) for _, _, files in rows]
    mains = dict.fromkeys(filter(None, firsts))
    loose = [path for path in paths if path not in named]
    joined, alone, left = _joined(folder, list(mains), loose)
    places: dict[str, tuple[str | None, str]] = dict.fromkeys(mains, (None, ""))
    if not isinstance(metadata, GivenRows):  # A layout has said what its folders mean.
        places = arranged([*mains, *alone], folder.url, folder)
    tables = splits.some(list(metadata.tables))
    if any(own for own, _, _ in rows):  # The tables give the splits, so these may be of any.
        unplaced = [path for path in alone if not places[path][0]]
        folder.leave_out(unplaced, f"which no row of {tables} names.")
        alone = [path for path in alone if places[path][0]]
    if rows and alone:
        warn(f"{folder}: no row of {tables} names {splits.some(alone)}.")
    usual = splits.by_root(folder.name)[0]
    unruled = [path for path in alone if not places[path][0]]
    if not split and not said and unruled and any(name for name, _ in places.values()):
        raise ArgumentError(
            f"{folder}: no folder gives a split to {splits.some(unruled)}, though the other files have one. "
            "Move them, or choose the files of each split with data_files."
        )
    origin = urls.name(folder.url) if may_be_class(urls.name(folder.url)) else ""

    def item(path: str | None, own: str | None) -> Item:
        placed, group = places[path] if path else (None, "")
        files = {name: folder.input(other) for name, other in joined.get(path or "", {}).items()}
        name = split or own or (said or {}).get(path or "") or placed or usual
        return Item(name, path, dict(files), group, origin)

    items = []
    fields = Counter(_kind(folder, path) for path in mains).most_common(1)
    for (own, row, files), first in zip(rows, firsts, strict=True):
        base, values = item(first, own), dict(row)
        media: dict[str, Any] = {}
        for column, value in files.items():
            name = _field(column, fields[0][0] if fields and len(files) == 1 else None, value, row)
            values.pop(name, None)
            media[name] = (
                [*map(folder.input, value)] if isinstance(value, list) else value and folder.input(value)
            )
        beside = {(f"{n}_file" if n in values or n in media else n): given for n, given in base.files.items()}
        items.append(replace(base, files=media | beside, values=values))
    for path in alone:
        base = item(path, None)
        items.append(replace(base, files={_kind(folder, path): folder.input(path), **base.files}))
    return items, left


def _kind(folder: Folder, path: str) -> str:
    return KINDS[folder.names.extension(path)]


def _field(column: str, kind: str | None, value: Any, row: Row) -> str:
    """Name the field for the files of a column. If that name is taken, they replace the column."""
    prefixed = FILE_NAME.fullmatch(column)
    name = (prefixed and prefixed[1]) or (kind and kind + "s" * isinstance(value, list)) or column
    return column if name in row else name


def _joined(
    folder: Folder, mains: list[str], loose: list[str]
) -> tuple[dict[str, dict[str, str]], list[str], list[str]]:
    """Return the files that go with each main file, by field; the further main files; and all others."""
    stem, extension = folder.names.stem, folder.names.extension
    media = [path for path in loose if folder.names.family(path) == "media"]
    counts = Counter(_kind(folder, path) for path in mains or media)
    kind = max(counts, key=lambda name: (counts[name], name != "image", name), default=None)
    candidates = [*mains, *(path for path in media if _kind(folder, path) == kind)]
    owners: dict[Any, list[str]] = {}
    for path in candidates:
        owners.setdefault(stem(path), []).append(path)
        for name, key in _places(stem(path)):
            if is_holder(name):
                owners.setdefault(key, []).append(path)
    joined: dict[str, dict[str, str]] = {}
    annotating: set[tuple[Any, ...]] = set()
    unjoined, own_kind = [], set(candidates)
    for path in loose:
        field = SIDECARS.get(extension(path)) or KINDS.get(extension(path))
        found: list[tuple[str, Any]] = [] if path in own_kind else [(field or "", stem(path))]
        shorter, _, last = stem(path).rpartition("_")
        if last.lower() in ANNOTATIONS:
            found.append((last.lower(), shorter))
        for text in (stem(path), shorter):
            found += [(n, key) for n, key in _places(text) if not (is_holder(n) and path in own_kind)]
        name, key = next(((name, key) for name, key in found if field and key in owners), ("", ()))
        column = "_".join(plain_words(name)) or field or ""
        if key == () or any(column in joined.get(owner, ()) for owner in owners[key]):
            unjoined.append(path)
            continue
        for owner in owners[key]:
            joined.setdefault(owner, {})[column if column != kind else f"{kind}_2"] = path
        if type(key) is tuple:
            annotating.add((key[0], name))
    # A mask without its picture is no sample.
    alone = [
        path
        for path in unjoined
        if path in own_kind and not any((key[0], name) in annotating for name, key in _places(stem(path)))
    ]
    used = {*alone, *(path for main in (*mains, *alone) for path in joined.get(main, {}).values())}
    return joined, alone, [path for path in loose if path not in used]


def _places(stem: str) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Yield each folder of a path, with what the same path through a folder beside it has too."""
    names = stem.split("/")
    for depth, name in enumerate(names[:-1]):
        yield name, ("/".join(names[:depth]), worded_split(name), "/".join(names[depth + 1 :]))
