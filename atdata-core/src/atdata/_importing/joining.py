"""Making one sample of a picture, sound or video, the files of its name, and the table rows that name it."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from atdata._builtin.splits import worded_split
from atdata._finding import splits
from atdata._importing.cells import Cells
from atdata._importing.classes import ANNOTATIONS, arranged, is_holder, may_be_class, plain_words
from atdata._importing.declared import cell_reader
from atdata._importing.folder import Folder
from atdata._importing.formats.media import KINDS, SIDECARS, Item
from atdata._importing.inputs import unwatched
from atdata._importing.parts import Rows, parts_of
from atdata._importing.sink import Place, Row
from atdata._importing.survey import Survey
from atdata._storage import urls
from atdata.errors import ArgumentError, FormatError, MissingFileError, _warn

_FILE_NAME = re.compile(r"(?:(.+)_)?file_?names?")


class _Collector:
    """Takes a table's rows in place of the shards."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self.rows: list[tuple[Row, Place, int]] = []

    def reader_of(self, name: str) -> Callable[[Sequence[str]], list[Any]]:
        cells = self._survey.columns[name].cells or Cells()
        read = cell_reader(None, cells.verdict()[0])
        return lambda column: list(map(read, column))

    def add(self, rows: Sequence[Row], place: Place) -> None:
        self.rows += ((row, place, number) for number, row in enumerate(rows))


class Pointing:
    """The tables, among some, that have a column of the names of media files."""

    def __init__(
        self,
        folder: Folder,
        tables: list[str],
        media: list[str],
        whole: bool = True,
        said: Mapping[str, str | None] | None = None,
    ) -> None:
        """`media` are all that the folder holds if `whole`, and else those that were named."""
        self._folder, self._media, self._said = folder, set(media), said or {}
        self._by_name: dict[str, list[str]] = {}
        for path in media:
            self._by_name.setdefault(posixpath.basename(path), []).append(path)
        stems = set(map(folder.names.stem, media))
        # A folder of pictures may have a JSON file for each. A table is named otherwise.
        self.tables: dict[str, list[str]] = {}
        for path in tables:
            if folder.names.stem(path) not in stems and (media or self._is_metadata(path)):
                if not (columns := self._pointers(path)):
                    continue
                if media or whole:
                    self.tables[path] = columns
                else:
                    _warn(
                        f"{folder.file(path)}: column {columns[0]!r} names media files, which are not "
                        "stored. To take them along, convert the folder."
                    )

    def _is_metadata(self, path: str) -> bool:
        return posixpath.basename(self._folder.names.stem(path)).lower() == "metadata"

    def _parts(self, path: str) -> list[Rows]:
        given = self._folder.input(path)
        parts = parts_of(self._folder.names.needed_importer(given), [given], None)
        return [part for _, part in parts if isinstance(part, Rows)]

    def _pointers(self, path: str) -> list[str]:
        try:
            rows = [row for part in self._parts(path) for row in part.head()]
        except FormatError:
            if self._is_metadata(path):
                raise
            return []  # It is named when it is left out, and explained when it is converted.
        columns: dict[str, None] = {}
        for row in rows:
            for name, value in row.items():
                promised = self._is_metadata(path) and _FILE_NAME.fullmatch(str(name))
                for text in _texts(value):
                    if self._folder.names.family(text) == "media" and (promised or self._matches(text, path)):
                        columns[name] = None
        return list(columns)

    def _matches(self, text: str, table: str) -> list[str]:
        """Return the files that a cell may mean: by its path from the table, else by how the paths end."""
        if urls.scheme(text):
            return []
        text = posixpath.normpath(text.replace("\\", "/"))
        for path in (posixpath.normpath(posixpath.join(posixpath.dirname(table), text)), text):
            if path in self._media:
                return [path]
        found = self._by_name.get(posixpath.basename(text), [])
        found = [path for path in found if path.endswith(f"/{text}") or text.endswith(f"/{path}")]
        if len(found) > 1:
            found = [path for path in found if worded_split(path) == worded_split(table)] or found
        return [p for p in found if is_holder(p.partition("/")[0])] or found

    def _resolved(self, text: Any, table: str, where: Callable[[], str]) -> str:
        found = self._matches(text, table) if isinstance(text, str) else []
        if not found:
            raise MissingFileError(
                f"{where()} names the file {urls.redact(str(text))!r}, which is no picture, sound or video "
                f"in {self._folder}. Add the file, or remove the row."
            )
        if len(found) > 1:
            raise ArgumentError(f"{where()}: {text!r} may be any of {splits.some(found)}. Write its path.")
        return found[0]

    def rows(self) -> Iterator[tuple[str | None, Row, dict[str, str | list[str] | None]]]:
        """Yield each row with its table's split, and by column the paths of the files that it names."""
        whole, surveyed = Survey(), []
        for table in self.tables:
            for given in self._parts(table):
                part, survey = given.survey(unwatched)
                whole.merge(survey)
                surveyed.append((table, part))
        for note in [*whole.notes[:20], *whole.doubts()]:
            _warn(note)
        ruled = {table: self._split(table) for table in self.tables}
        if any(ruled.values()) and (unruled := [table for table, name in ruled.items() if not name]):
            _warn(f"{self._folder}: no rule gives a split to {splits.some(unruled)}. Pass data_files.")
        for table, part in surveyed:
            part.write(collected := _Collector(whole), unwatched)
            for row, place, number in collected.rows:

                def where(place: Place = place, number: int = number) -> str:
                    return place(number)

                files: dict[str, str | list[str] | None] = {}
                for name in self.tables[table]:
                    value = row.get(name)
                    if type(value) is list:
                        files[name] = [self._resolved(text, table, where) for text in value]
                    else:
                        files[name] = None if value in (None, "") else self._resolved(value, table, where)
                yield ruled[table], row, files

    def _split(self, table: str) -> str | None:
        verdict = None if self._said.get(table) else splits.by_rule(table, self._folder.url)
        return verdict[0] if verdict else self._said.get(table)


def _texts(value: Any) -> list[str]:
    return [text for text in (value if type(value) is list else [value]) if type(text) is str]


def items_of(
    folder: Folder,
    paths: list[str],
    pointing: Pointing,
    split: str | None,
    said: Mapping[str, str | None] | None = None,
) -> tuple[list[Item], list[str]]:
    """Return the samples that these files and the tables make, and the files that belong to none."""
    rows = list(pointing.rows())
    named = {path: None for _, _, files in rows for value in files.values() for path in _texts(value)}
    firsts = [next((p for value in files.values() for p in _texts(value)), None) for _, _, files in rows]
    mains = dict.fromkeys(filter(None, firsts))
    loose = [path for path in paths if path not in named]
    joined, alone, left = _joined(folder, list(mains), loose)
    if rows and alone:
        _warn(f"{folder}: no row of {splits.some(list(pointing.tables))} names {splits.some(alone)}.")
    places = arranged([*mains, *alone], folder.url, folder)
    usual = splits.by_root(folder.name)[0]
    unruled = [path for path in alone if not places[path][0]]
    if not split and unruled and any(name for name, _ in places.values()):
        _warn(f"{folder}: no folder gives a split to {splits.some(unruled)}, so they count as {usual}.")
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
    prefixed = _FILE_NAME.fullmatch(column)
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
