"""Tables whose rows name pictures, sounds or videos."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from atdata.errors import ArgumentError, FormatError, MissingFileError
from atdata.kit.files import splits, urls, worded_split
from atdata.kit.hooks import warn
from atdata.kit.writing import unwatched
from atdata_convert._cells import Cells
from atdata_convert._classes import is_holder
from atdata_convert._declared import cell_reader
from atdata_convert._folder import Folder
from atdata_convert._parts import Rows, parts_of
from atdata_convert._sink import Place, Row
from atdata_convert._survey import Survey

FILE_NAME = re.compile(r"(?:(.+)_)?file_?names?")


class _Collector:
    """Takes a table's rows in place of the shards."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self.rows: list[tuple[Row, Place, int]] = []

    def reader_of(self, name: str) -> Callable[[Sequence[str]], list[Any]]:
        cells = self._survey.columns[name].cells or Cells()
        read = cell_reader(None, cells.verdict()[0])
        return lambda column: list(map(read, column))

    def classes_of(self, name: str) -> list[str]:
        return self._survey.columns[name].classes or []

    def add(self, rows: Sequence[Row], place: Place) -> None:
        self.rows += ((row, place, number) for number, row in enumerate(rows))


class MetadataTables:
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
        self._bare: set[tuple[str, str]] = set()
        """The tables and columns that name files without their extension."""
        self._by_name: dict[str, list[str]] = {}
        for path in media:
            self._by_name.setdefault(posixpath.basename(path), []).append(path)
        stems = set(map(folder.names.stem, media))
        self._by_stem: dict[str, list[str]] = {}
        for path in media if any(folder.names.stem(table) not in stems for table in tables) else ():
            self._by_stem.setdefault(posixpath.basename(folder.names.stem(path)), []).append(path)
        # A folder of pictures may have a JSON file for each. A table is named otherwise.
        self.tables: dict[str, list[str]] = {}
        for path in tables:
            if folder.names.stem(path) not in stems and (media or self._is_metadata(path)):
                if not (columns := self._pointers(path)):
                    continue
                if media or whole:
                    self.tables[path] = columns
                else:
                    warn(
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
        cells: dict[str, list[str]] = {}
        for name, value in (cell for row in rows for cell in row.items()):
            cells.setdefault(name, []).extend(
                filter(None, texts_in(str(value) if type(value) is int else value))
            )
        columns = []
        for name, texts in cells.items():
            named = [text for text in texts if self._folder.names.family(text) == "media"]
            promised = self._is_metadata(path) and FILE_NAME.fullmatch(str(name))
            if 2 * len(named) > len(texts) and (promised or any(self._matches(text, path) for text in named)):
                columns.append(name)
        return columns or self._stems(cells, path)

    def _stems(self, cells: dict[str, list[str]], table: str) -> list[str]:
        """Return the column whose cells are the names of files without their extension, if one is."""
        for name, texts in cells.items():
            distinct = set(texts)
            # Labels such as 0 and 1 may also be the names of two pictures.
            telling = len(distinct) == len(texts) or not all(map(str.isdigit, distinct))
            if texts and telling and 2 * len(distinct & self._by_stem.keys()) > len(distinct):
                self._bare.add((table, name))
                return [name]
        return []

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
        found = found or self._by_stem.get(text, [])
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
        theirs, ours = worded_split(posixpath.dirname(found[0])), worded_split(posixpath.dirname(table))
        if ours and theirs and ours != theirs and "/" not in text:
            raise MissingFileError(
                f"{where()} names the file {text!r}, which is not beside it. {found[0]} is of another split. "
                "Add the file, write its path, or remove the row."
            )
        return found[0]

    def rows(self) -> Iterator[tuple[str | None, Row, dict[str, str | list[str] | None]]]:
        """Yield each row with its table's split, and by column the paths of the files that it names."""
        whole, surveyed = Survey(), []
        for table in self.tables:
            for given in self._parts(table):
                part, survey = given.survey(unwatched)
                whole.merge(survey)
                surveyed.append((table, part))
        whole.problems.refuse()
        for note in [*whole.notes[:20], *whole.doubts()]:
            warn(note)
        ruled = {table: self._split(table) for table in self.tables}
        if any(ruled.values()):
            own = splits.detect(list(ruled), self._folder.url, "", searched=False, tables=True)
            ruled = {table: name or own[table][0] for table, name in ruled.items()}
        for table, part in surveyed:
            part.write(collected := _Collector(whole), unwatched)
            for row, place, number in collected.rows:

                def where(place: Place = place, number: int = number) -> str:
                    return place(number)

                files: dict[str, str | list[str] | None] = {}
                for name in self.tables[table]:
                    value = row.get(name)
                    value = str(value) if type(value) is int and (table, name) in self._bare else value
                    if type(value) is list:
                        files[name] = [self._resolved(text, table, where) for text in value]
                    else:
                        files[name] = None if value in (None, "") else self._resolved(value, table, where)
                yield ruled[table], row, files

    def _split(self, table: str) -> str | None:
        verdict = None if self._said.get(table) else splits.by_rule(table, self._folder.url)
        return verdict[0] if verdict else self._said.get(table)


class GivenRows(MetadataTables):
    """Tables that a layout has read."""

    def __init__(
        self,
        folder: Folder,
        files: list[str],
        rows: Mapping[str, Sequence[Mapping[str, Any]]],
        said: Mapping[str, str | None],
    ) -> None:
        super().__init__(
            folder, [], [path for path in files if folder.names.family(path) == "media"], said=said
        )
        self._rows, self.tables = rows, {table: ["file_name"] for table in rows}

    def rows(self) -> Iterator[tuple[str | None, Row, dict[str, str | list[str] | None]]]:
        for table, rows in self._rows.items():
            for row in map(dict, rows):
                path = self._resolved(row.pop("file_name"), table, self._folder.file(table).__str__)
                yield self._said.get(table), row, {"file_name": path}


def texts_in(value: Any) -> list[str]:
    return [text for text in (value if type(value) is list else [value]) if type(text) is str]
