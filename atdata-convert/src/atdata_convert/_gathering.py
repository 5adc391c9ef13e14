"""From whatever was given as the source to the parts of each split."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from atdata import Dataset, Importer
from atdata.errors import ArgumentError
from atdata_convert._discovery import Discovery, Located
from atdata_convert._formats import in_memory
from atdata_convert._formats.arrays import is_arrays
from atdata_convert._formats.media import Item, media_parts
from atdata_convert._formats.shards import Copy
from atdata_convert._inputs import Input
from atdata_convert._partitions import Partitioned
from atdata_convert._parts import Part, Rows, parts_of

_REMOTE_PART = 256 << 20
"""A remote file is read far ahead, so past the end of each part."""


def found_in(source: Any, split: str | None, data_files: Any, discovery: Discovery) -> list[Located]:
    of_splits = isinstance(source, Mapping) and not is_arrays(source)
    if of_splits and split is not None:
        raise ArgumentError("source is a mapping, which names its splits. Leave out split.")
    if data_files is not None:
        if not isinstance(source, str | os.PathLike):
            raise ArgumentError("With data_files, source must be one folder.")
        if not isinstance(data_files, Mapping):
            return [*discovery.choose(source, {split or "train": data_files})]
        if split is not None:
            raise ArgumentError("data_files names the splits. Leave out split.")
        found: list[Located] = [*discovery.choose(source, {str(k): v for k, v in data_files.items()})]
    else:
        named = source.items() if of_splits else [(split, source)]
        found = [one for name, given in named for one in _found(given, name and str(name), discovery, False)]
    if not found:
        raise ArgumentError("source holds nothing to convert. Give a file, a folder, a pattern or a table.")
    return found


def _found(source: Any, split: str | None, discovery: Discovery, among_others: bool) -> list[Located]:
    if isinstance(source, str | os.PathLike):
        return [*discovery.find(source, split, among_others)]
    if (part := in_memory.part_of(source)) is not None:
        return [(split or "train", part)]
    if isinstance(source, list | tuple):
        return [one for given in source for one in _found(given, split, discovery, len(source) > 1)]
    remedy = "it" if isinstance(source, Dataset) else "samples that can be read only once"
    raise ArgumentError(
        "source must be a path, a URL, a DataFrame, a datasets.Dataset, an Arrow table, a list of dicts or "
        f"a dict of arrays, not a {type(source).__name__}. To write {remedy}, use write_dataset."
    )


def split_of(found: Located) -> str:
    if isinstance(found, Item):
        return found.split
    return found[0] if isinstance(found[0], str) else found[1].split


def parts_by_split(found: Sequence[Located], classes: Sequence[str], size: int) -> dict[str, list[Part]]:
    """Return the parts of each split, of about `size` bytes where a file can be cut, in the order given."""
    parts: dict[str, list[Part]] = {}
    for number, part in sorted(_numbered(found, classes, size), key=lambda entry: entry[0]):
        parts.setdefault(split_of(found[number]), []).append(part)
    if len({isinstance(part, Copy) for listed in parts.values() for part in listed}) > 1:
        raise ArgumentError("source has tar shards, which are copied, and other formats. Convert them apart.")
    return parts


def _numbered(found: Sequence[Located], classes: Sequence[str], size: int) -> Iterator[tuple[int, Part]]:
    """Yield each part with the place in `found` at which it starts. A file named twice counts once."""
    inputs: dict[int, tuple[Importer, list[Input]]] = {}
    items: list[Item] = []
    order: dict[int, int] = {}
    seen: set[tuple[Any, ...]] = set()
    for number, one in enumerate(found):
        if isinstance(one, Item):
            key = (one.split, *(given.file.url for given in one.inputs), number if one.values else None)
            items += [one] * (key not in seen)
            order[id(one)] = number
        elif isinstance(one[0], str):
            yield number, one[1]
            continue
        else:
            importer, given = one
            key = (given.split, given.file.url)
            inputs.setdefault(id(importer), (importer, []))[1].extend([given] * (key not in seen))
            order[id(given)] = number
        seen.add(key)
    for importer, files in inputs.values():
        local = all(given.file.local for given in files)
        for given, part in parts_of(importer, files, size if local else max(size, _REMOTE_PART)):
            if given.partitions and isinstance(part, Rows):
                part = Partitioned(part, dict(given.partitions))
            yield order[id(given)], part
    # Classes are numbered across all splits and sources.
    for place, part in media_parts(items, classes, size):
        yield order[id(items[place])], part
