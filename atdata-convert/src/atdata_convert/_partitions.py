"""The columns that folders such as `lang=en` give to the rows below them."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from atdata.kit.files import partition_type
from atdata.kit.writing import Advance
from atdata_convert._cells import Cells
from atdata_convert._parts import Rows
from atdata_convert._sink import Place, Receiver, Row
from atdata_convert._survey import Survey

_SPELLINGS: dict[type, set[str]] = {
    int: {"int", "float"},
    float: {"float"},
    bool: {"bool"},
    dt.date: {"year first"},
    str: set(),
}
"""A folder's name is typed as `load_dataset` types it, and not by all that a cell may spell."""


@dataclass(frozen=True)
class Partitioned(Rows):
    rows: Rows
    columns: dict[str, str]

    def __str__(self) -> str:
        return str(self.rows)

    @property
    def size(self) -> int:
        return self.rows.size

    def identity(self) -> Any:
        return self.rows.identity()

    def survey(self, advance: Advance) -> tuple[Rows, Survey]:
        rows, survey = self.rows.survey(advance)
        added = {name: text for name, text in self.columns.items() if name not in survey.columns}
        for name, text in added.items():
            column = survey.column(name, self)
            column.count, column.cells = survey.count, Cells()
            column.cells.add([text])
            column.cells.spellings &= (
                _SPELLINGS[partition_type([text])] if text else _SPELLINGS[int] | {"bool", "year first"}
            )
            column.cells.mark, column.cells.filled = None, bool(text)
            column.cells.numbers = column.cells.others = 0
            survey.stated = [None]
        return replace(self, rows=rows, columns=added), survey

    def write(self, sink: Receiver, advance: Advance) -> None:
        values = {name: sink.reader_of(name)([text])[0] for name, text in self.columns.items()}
        self.rows.write(_Adding(sink, values), advance)


@dataclass(frozen=True)
class _Adding:
    sink: Receiver
    values: Row

    def reader_of(self, name: str) -> Callable[[Sequence[str]], list[Any]]:
        return self.sink.reader_of(name)

    def classes_of(self, name: str) -> list[str]:
        return self.sink.classes_of(name)

    def add(self, rows: Sequence[Row], place: Place) -> None:
        self.sink.add([row | self.values for row in rows], place)
