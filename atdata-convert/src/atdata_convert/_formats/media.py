"""Pictures, sounds and videos. Each makes a sample, with the files and the row that were joined to it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any, BinaryIO

from atdata import Importer, Schema
from atdata.errors import FormatError, UnsupportedError
from atdata.kit.files import each
from atdata.kit.samples import PICTURES, Mismatch, npy
from atdata.kit.writing import Advance
from atdata_convert._boxes import CLASSES, SIZE, with_boxes
from atdata_convert._classes import in_order
from atdata_convert._inputs import Input
from atdata_convert._parts import Rows
from atdata_convert._picture import identify, picture_of
from atdata_convert._sink import LARGEST, Place, Receiver, Row, too_large
from atdata_convert._survey import Survey

KINDS = {
    **dict.fromkeys((*PICTURES, "jfif", "jpe"), "image"),
    **dict.fromkeys(("wav", "flac", "mp3", "ogg", "opus", "m4a", "aac", "aif", "aiff"), "audio"),
    **dict.fromkeys(("mp4", "mov", "mkv", "webm", "avi", "m4v", "mpg", "mpeg"), "video"),
}
"""The field for each extension."""
SIDECARS = {"txt": "text"} | {n: n for n in ("caption", "json", "cls", "npy", "xml", "lab", "srt", "vtt")}

_READERS: dict[str, Any] = {"json": json.loads, "cls": int, "npy": npy.load}
_MOST_IN_A_PART = 10_000
_ITEM = 100_000
"""What a sample counts as, in bytes. Asking for each file's size would cost a request."""


class Media(Importer):
    name = "pictures"
    suffixes = tuple(f".{extension}" for extension in KINDS)

    def rows(self, file: BinaryIO) -> Iterable[Mapping[str, Any]]:
        raise UnsupportedError(f"The importer '{self.name}' works only through convert.")


@dataclass(frozen=True)
class Item:
    """One sample, before its files are read."""

    split: str
    path: str | None
    files: Mapping[str, Input | list[Input] | None]
    group: str
    """Its class, or ""."""
    origin: str
    """The name of the folder that was given as a source, if that could be a class."""
    values: Row = field(default_factory=dict)

    @property
    def inputs(self) -> list[Input]:
        found = (value if isinstance(value, list) else [value] for value in self.files.values())
        return [given for values in found for given in values if given]


def media_parts(items: Sequence[Item], known: Sequence[str], size: int) -> Iterator[tuple[int, Rows]]:
    """Yield each part with the place of its first item. Classes that are `known` keep their numbers."""
    origins = {(item.split, item.origin) for item in items}
    # Folders that were given one by one, for one split, are classes as they would be in their parent.
    several = len(origins) > len({split for split, _ in origins}) or all(o in known for _, o in origins)
    if several and not any(item.group for item in items):
        items = [replace(item, group=item.origin) for item in items]
    classes = [*known, *in_order({item.group for item in items} - {"", *known})]
    labels = {name: number for number, name in enumerate(classes)}
    step = min(max(size // _ITEM, 1), _MOST_IN_A_PART)
    numbered = not any("label" in item.values or "label" in item.files for item in items)
    for _, run in groupby(range(len(items)), lambda n: (items[n].split, items[n].values.get(CLASSES))):
        places = list(run)
        for start in places[::step]:
            yield start, _Items(items[start : min(start + step, places[-1] + 1)], labels, numbered)


@dataclass(frozen=True, eq=False)
class _Items(Rows):
    items: Sequence[Item]
    labels: dict[str, int]
    numbered: bool
    """False if a table brings labels of its own."""

    def __str__(self) -> str:
        return _name(self.items[0]) if self.items else "No file"

    @property
    def size(self) -> int:
        return len(self.items) * _ITEM

    @property
    def _classes(self) -> dict[str, list[str]]:
        """Those that a layout has named. They are the same for all its items."""
        return self.items[0].values.get(CLASSES, {}) if self.items else {}

    def identity(self) -> Any:
        return list(self._each(lambda item: (item.group, item.values, [i.identity for i in item.inputs])))

    def _each(self, function: Callable[[Item], Any]) -> Iterator[Any]:
        local = all(given.file.local for item in self.items[:1] for given in item.inputs)
        return map(function, self.items) if local else each(function, self.items)

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        """Pictures are checked, but their data is not kept."""
        return self._rows(False, advance)

    def survey(self, advance: Advance) -> tuple[Rows, Survey]:
        survey, sound = Survey(), []
        for item, row in zip(self.items, self._each(self._row_or_problem), strict=True):
            if isinstance(row, FormatError):
                survey.problems.add(row)
            else:
                survey.add([row], self)
                sound.append(item)
            advance(_ITEM)
        if self.labels and self.numbered and sound:
            survey.columns["label"].classes = list(self.labels)
        for name in self._classes.keys() & survey.columns.keys():
            survey.columns[name].classes = list(self._classes[name])
        survey.boxed = any(SIZE in item.values for item in sound)
        return replace(self, items=sound) if survey.problems.count else self, survey

    def _row_or_problem(self, item: Item) -> Row | FormatError:
        try:
            return self._row(False, item)
        except FormatError as error:
            return error

    def write(self, sink: Receiver, advance: Advance) -> None:
        whole = Schema.of_labels({name: sink.classes_of(name) for name in self._classes})
        cast = Schema.unify(whole, Schema.of_labels(self._classes))[1][1]
        for rows, place in self._rows(True, advance):
            sink.add(list(map(dict, map(cast, rows))) if cast.numbers else rows, place)

    def _rows(self, whole: bool, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        rows = self._each(partial(self._row, whole))
        for item, row in zip(self.items, rows, strict=True):
            yield [row], partial(_name, item)
            advance(_ITEM)

    def _row(self, whole: bool, item: Item) -> Row:
        row: Row = {
            name: [_value(one, whole) for one in given] if isinstance(given, list) else _value(given, whole)
            for name, given in item.files.items()
        }
        if self.labels and self.numbered:
            row["label"] = self.labels.get(item.group)
        if self.labels:
            row.setdefault("class_name", item.group or None)
        row.setdefault("path", item.path)
        row |= item.values
        row.pop(CLASSES, None)
        return with_boxes(row, _name(item)) if SIZE in row else row


def _name(item: Item, row: int = 0) -> str:
    return str(next(iter(item.inputs), "A row without a file"))


def _value(given: Input | None, whole: bool) -> Any:
    if given is None:
        return None
    if given.size > LARGEST:
        raise too_large(str(given))
    extension = given.path.lower().split(".")[-2 if given.compression else -1]
    kind = KINDS.get(extension)
    if kind and kind != "image" and not given.size:
        raise FormatError(f"{given} is empty. Replace or remove it.")
    if kind and not whole:
        if kind != "image":
            return b""
        with given.open(1 << 15) as file:
            return identify(file, str(given), whole=True)
    data = b"".join(given.pieces())
    if kind:
        return picture_of(data, str(given)) if kind == "image" else data
    try:
        if extension in _READERS:
            return _READERS[extension](data)
        return data.decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except (ValueError, Mismatch, RecursionError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else getattr(error, "problem", error)
        raise FormatError(f"{given} can't be read as {extension}: {cause}. Correct or remove it.") from None
