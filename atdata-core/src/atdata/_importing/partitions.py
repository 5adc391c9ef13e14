"""The columns that folders such as `lang=en` give to the rows below them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from atdata._importing.cells import Cells
from atdata._importing.parts import Rows
from atdata._importing.sink import Place, Receiver, Row
from atdata._importing.survey import Survey
from atdata._publishing.progress import Advance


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
            column.cells.spellings.remove("decimal comma")
            column.cells.add([text])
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

    def add(self, rows: Sequence[Row], place: Place) -> None:
        self.sink.add([row | self.values for row in rows], place)
