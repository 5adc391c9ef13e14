"""What the first pass learns about the input. Surveys of its parts merge into one of the whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from types import NoneType
from typing import Any

from atdata import Schema
from atdata.errors import FormatError
from atdata.kit.samples import VERSION, StoredSchema
from atdata_convert._boxes import EACH_BOX, TYPES
from atdata_convert._cells import Cells
from atdata_convert._picture import Picture
from atdata_convert._problems import Problems
from atdata_convert._shape import Shape

MOST_COLUMNS = 9_999


@dataclass
class ColumnSurvey:
    count: int = 0
    """Of the rows that have it."""
    shape: Shape = field(default_factory=Shape)
    cells: Cells | None = None
    """From formats in which every value is text."""
    classes: list[str] | None = None
    """The names for which its numbers stand."""

    def name_classes(self, names: list[str] | None, first: bool = False) -> None:
        """Add classes after its own or, if `first`, before them. Parts renumber their rows in writing."""
        lists = [names or [], self.classes or []][:: 1 if first else -1]
        whole, _ = Schema.unify(*(Schema.of_labels({"": own}) for own in lists))
        self.classes = whole[""].classes or None

    def whole(self) -> Shape:
        """Return the shape of all its values, with those that its cells will be read as."""
        shape = Shape()
        shape.merge(self.shape)
        if self.cells and (self.cells.gaps or (self.cells.mark and self.cells.verdict()[0])):
            shape.types.add(NoneType)
        if self.cells and (self.cells.filled or self.cells.mark):
            spelling, _ = self.cells.verdict()
            cls = spelling.type if spelling else str
            shape.types.add(cls)
            shape.odd |= cls not in (int, float, bool, str)
            shape.inexact |= cls is int and "float" not in self.cells.spellings
        return shape


@dataclass
class Survey:
    count: int = 0
    columns: dict[str, ColumnSurvey] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Warnings, which a worker has nobody to show to."""
    stated: list[StoredSchema | None] = field(default_factory=list)
    """The types that its files say they have, each once. None stands for the files that don't say."""
    problems: Problems = field(default_factory=Problems)
    """What it left out."""
    boxed: bool = False
    """Whether a layout has given boxes that lie in the pictures."""

    def column(self, name: Any, where: object) -> ColumnSurvey:
        if name not in self.columns:
            if type(name) is not str:
                raise FormatError(f"{where} has a column named {name!r}. A column's name must be a str.")
            if len(self.columns) >= MOST_COLUMNS:
                raise FormatError(
                    f"{where} has over {MOST_COLUMNS:,} columns, the limit. Put them into one list or object."
                )
            self.columns[name] = ColumnSurvey()
        return self.columns[name]

    def add(self, rows: Sequence[Mapping[str, Any]], where: object) -> None:
        self.count += len(rows)
        names = dict.fromkeys(chain.from_iterable(rows))
        values: dict[str, list[Any]]
        if sum(map(len, rows)) == len(names) * len(rows):
            values = {name: list(map(itemgetter(name), rows)) for name in names}
        else:
            values = {name: [] for name in names}
            for row in rows:
                for name, value in row.items():
                    values[name].append(value)
        for name, found in values.items():
            column = self.column(name, where)
            column.count += len(found)
            column.shape.add(found)

    def merge(self, other: Survey) -> None:
        self.count += other.count
        self.notes += other.notes
        self.boxed |= other.boxed
        self.problems.merge(other.problems)
        self.stated += [s for s in other.stated or [None] * bool(other.count) if s not in self.stated]
        for name, theirs in other.columns.items():
            column = self.column(name, "The input")
            column.count += theirs.count
            column.shape.merge(theirs.shape)
            if theirs.classes:
                column.name_classes(theirs.classes)
            if theirs.cells:
                column.cells = column.cells or Cells()
                column.cells.merge(theirs.cells)

    def doubts(self) -> list[str]:
        found = {name: column.cells.verdict()[1] for name, column in self.columns.items() if column.cells}
        return [f"Column {name!r} is read as text: {doubt}." for name, doubt in found.items() if doubt]

    def schema(self) -> StoredSchema:
        """Return the one type of all rows."""
        fields = []
        for name, column in self.columns.items():
            shape = column.whole()
            pictures = Picture in shape.types
            absent = column.count < self.count
            shape.types |= {NoneType} if absent else set()
            entry = {"name": name, "type": shape.described()}
            if self.boxed and name in TYPES and entry["type"] != "Any":
                entry["type"] = {"optional": TYPES[name]} if NoneType in shape.types else TYPES[name]
            if pictures:
                entry["members"] = [self._member(name)]
            varies = len(shape.forms) > 1 or (self.boxed and name in EACH_BOX)
            if varies and NoneType not in shape.types and entry["type"] != "Any":
                entry["ragged"] = True
            if absent or (pictures and NoneType in shape.types):
                entry["default"] = None
            fields.append(entry)
        return {"version": VERSION, "types": [{"name": "Row", "fields": fields}]}

    def _member(self, name: str) -> str:
        """A member's name is matched in lower case, and can't hold every character."""
        plain = name.isascii() and name.isidentifier() and name.islower()
        return name if plain else f"picture-{list(self.columns).index(name)}"
