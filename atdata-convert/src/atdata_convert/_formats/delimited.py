"""CSV and TSV. Every cell is read as text, and its column's spelling decides what it becomes."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

from atdata.errors import FormatError
from atdata.kit.writing import Advance, unwatched
from atdata_convert._cells import SPELLINGS, Cells
from atdata_convert._formats.dialect import Dialect, dialect_of
from atdata_convert._inputs import Input
from atdata_convert._parts import BATCH, FileRows, Part, PartedImporter, Rows
from atdata_convert._sink import Receiver, Row
from atdata_convert._survey import Survey

LONGEST_LINE = 1 << 26
"""Characters. It also bounds what a quote that is never closed can swallow."""
_COMMAS = Dialect(",")


class Delimited(PartedImporter):
    name = "csv"
    suffixes = (".csv", ".tsv")

    def parts(self, inputs: Sequence[Input], size: int | None) -> Iterator[tuple[Input, Part]]:
        return ((given, _Table(given)) for given in inputs)


class _Misquoted(FormatError):
    pass


@dataclass(frozen=True)
class _Table(FileRows):
    dialect: Dialect = _COMMAS
    names: tuple[str | None, ...] = ()
    """None for a column that has no name and no value."""

    def _start(self) -> tuple[str, Dialect]:
        _allow_long_cells()
        with self.input.stream() as file:
            try:
                start = codecs.getincrementaldecoder("utf-8-sig")().decode(file.read(1 << 18))
            except UnicodeDecodeError as error:
                raise self._not_utf8(0, error) from None
        return start, dialect_of(start, "\t" if ".tsv" in self.input.path.lower() else ",", self)

    def _not_utf8(self, before: int, error: UnicodeDecodeError) -> FormatError:
        line = before + error.object.count(b"\n", 0, error.start) + 1
        return FormatError(f"{self}, line {line:,} is not UTF-8. Save the file as CSV UTF-8.")

    def head(self) -> list[Row]:
        start, dialect = self._start()
        lines = islice(io.StringIO(start, newline=""), dialect.titles, None)
        header, *rows = list(islice(filter(None, dialect.reader(lines, strict=False)), 100)) or [[]]
        return [dict(zip(map(str.strip, header), row, strict=False)) for row in rows]

    def survey(self, advance: Advance) -> tuple[Rows, Survey]:
        start, dialect = self._start()
        try:
            return replace(self, dialect=dialect)._survey(start, advance)
        except _Misquoted as error:
            if dialect.separator != "\t":
                raise FormatError(str(error)) from None
            # Many programs write TSV with no quoting at all, so a quote is a character like any other.
            table, survey = replace(self, dialect=replace(dialect, quoted=False))._survey(start, unwatched)
            survey.notes.append(
                f"{str(error).partition(': ')[0]}: a quote is unpaired, so all stay in the text."
            )
            return table, survey

    def _survey(self, start: str, advance: Advance) -> tuple[Rows, Survey]:
        survey, batches = Survey(), self._batches(advance)
        [header], [line] = next(batches, ([[]], [1]))
        columns = [Cells() for _ in header]
        for cells in columns if self.dialect.separator != ";" else ():
            cells.spellings.remove("decimal comma")  # Elsewhere 1,2 is as likely a list.
        ends: list[tuple[int, list[str]]] = []  # The first row and the last, which are added after the rest.
        echo = None
        for rows, lines in batches:
            if not survey.count:
                echo = _echo(header, rows[:200])
            survey.count += len(rows)
            numbered = [*ends, *zip(lines, rows, strict=True)]
            ends = numbered[:1] + numbered[1:][-1:]
            for cells, column in zip(
                columns, zip(*(row for _, row in numbered[1:-1]), strict=True), strict=False
            ):
                cells.add(column)
        for number, row in ends:
            strays = [cell for cells, cell in zip(columns, row, strict=True) if cells.is_stray(cell)]
            if strays and survey.count > 3:
                survey.notes.append(
                    f"{self}, line {number:,} has {strays[0][:40]!r} among numbers or dates, which "
                    "makes text of them. If it is a row of totals or units, or a second header, remove it."
                )
            elif number > ends[0][0] and _is_total(row, columns):
                survey.notes.append(
                    f"{self}, line {number:,} is kept as a sample. If it holds totals, remove it."
                )
        for _, row in ends:
            for cells, cell in zip(columns, row, strict=True):
                cells.others += survey.count * cells.is_stray(cell)  # It has had its warning.
                cells.add([cell])
        names = [
            name.strip() or (f"column_{number}" if cells.filled or cells.mark else None)
            for number, (name, cells) in enumerate(zip(header, columns, strict=True), 1)
        ]
        survey.notes += _doubts([name for name in names if name], f"{self}, line {line:,}")
        dated = (name for name, cells in zip(header, columns, strict=True) if cells.is_like(name))
        if echo := echo or next(dated, None):
            survey.notes.append(
                f"{self}, line {line:,} is taken as the header, though {echo[:40]!r} is like the values "
                "below it. If it is data, add a header."
            )
        above = islice(io.StringIO(start, newline=""), self.dialect.titles)
        if titles := [text for title in above if (text := title.strip(f"\r\n {self.dialect.separator}"))]:
            survey.notes.append(
                f"{self}: left out the title above line {line:,}, which starts {titles[0][:60]!r}."
            )
        for name, cells in zip(names, columns, strict=True):
            if name:
                found = survey.column(name, self)
                found.count, found.cells = survey.count, cells
        return replace(self, names=tuple(names)), survey

    def write(self, sink: Receiver, advance: Advance) -> None:
        _allow_long_cells()
        readers = {number: sink.reader_of(name) for number, name in enumerate(self.names) if name}
        names = list(filter(None, self.names))
        for rows, lines in islice(self._batches(advance), 1, None):
            columns = [readers[n](cells) for n, cells in enumerate(zip(*rows, strict=True)) if n in readers]
            values = zip(*columns, strict=True)
            sink.add([dict(zip(names, row, strict=True)) for row in values], partial(self._place, lines))

    def _place(self, lines: list[int], row: int) -> str:
        return f"{self}, line {lines[row]:,}"

    def _batches(self, advance: Advance) -> Iterator[tuple[list[list[str]], list[int]]]:
        """Yield the header alone, and then rows of its width; each row with the line that it starts on."""
        read = done = 0

        def text_lines(text: io.TextIOWrapper) -> Iterator[str]:
            nonlocal read
            for text_line in iter(partial(text.readline, LONGEST_LINE + 1), ""):
                if len(text_line) > LONGEST_LINE:
                    raise csv.Error("field larger than field limit")
                read += len(text_line) + 40 * width
                yield text_line

        header: list[str] = []
        rows: list[list[str]] = []
        lines: list[int] = []
        width, line = 0, 1
        with io.TextIOWrapper(self.input.stream(advance), "utf-8-sig", newline="") as text:
            reader = self.dialect.reader(text_lines(text))
            try:
                for row in reader:
                    # In a table of one column, "" is a row with a missing value.
                    if line > self.dialect.titles and (
                        any(map(str.strip, row)) or (row == [""] and width == 1)
                    ):
                        if not header:
                            header, width = row, len(row)
                            yield [header], [line]
                        else:
                            if reader.line_num > line and self._swallows(row, width):
                                raise csv.Error("it would join lines that are each a whole row")
                            fine = len(row) == width and row != header
                            rows.append(row if fine else self._fitted(row, header, line))
                            lines.append(line)
                    line = reader.line_num + 1
                    if read - done > BATCH and rows:
                        yield rows, lines
                        rows, lines, done = [], [], read
            except UnicodeDecodeError as error:
                raise self._not_utf8(reader.line_num, error) from None
            except csv.Error as error:
                if "field limit" in str(error):
                    raise _Misquoted(
                        f"{self}, line {line:,}: a row is over {LONGEST_LINE:,} characters, "
                        "the limit for CSV. Close its quote, or use JSON Lines."
                    ) from None
                raise _Misquoted(
                    f"{self}, line {line:,}: a quote is not closed, or text follows it ({error}). "
                    'Put the whole value in quotes, and write a quote inside it as "".'
                ) from None
        if rows:
            yield rows, lines

    def _swallows(self, row: list[str], width: int) -> bool:
        """Whether the lines of a row of TSV would each be a row, if quotes were text."""
        if self.dialect.separator != "\t" or width < 2:
            return False
        lines = re.split(r"[\r\n]+", "\t".join(row))
        return len(lines) > 1 and all(text.count("\t") == width - 1 for text in lines)

    def _fitted(self, row: list[str], header: list[str], line: int) -> list[str]:
        """Let separators at the end of a line pass, and refuse any other difference in width."""
        width = len(header)
        if row == header and width > 1:
            raise FormatError(
                f"{self}, line {line:,} repeats the header. Remove it, or convert the files apart."
            )
        if any(map(str.strip, chain(row[width:], header[len(row) :]))):
            remedy = (
                f"Put values that hold {self.dialect.separator!r} in quotes, and remove any title"
                if len(row) > width
                else "Give the row all its cells, even empty ones, or remove it"
            )
            raise FormatError(
                f"{self}, line {line:,} has {len(row):,} cell{'s' * (len(row) > 1)}, but the header "
                f"({', '.join(header)[:80]!r}) has {width:,}. {remedy}."
            )
        return row[:width] + [""] * (width - len(row))


def _is_total(row: list[str], columns: list[Cells]) -> bool:
    label = next(filter(str.strip, row), "")
    return bool(re.fullmatch(r"(?i)\s*(grand )?(totals?|sum):?\s*", label)) and any(
        c.numbers for c in columns
    )


def _echo(header: list[str], rows: list[list[str]]) -> str | None:
    """Return a name that comes again as a value of its column. One letter throughout may be chance."""
    for name, cells in zip(header, map(set, zip(*rows, strict=True)), strict=True):
        if name in cells and any(map(str.isalpha, name)) and (len(name) > 1 or len(cells) > 1):
            return name
    return None


def _doubts(names: list[str], where: str) -> list[str]:
    """Refuse a header that can't be one, and return warnings about one that may not be."""
    numbers = [name for name in names if name[-1].isdigit() and SPELLINGS["float"].fits([name])]
    counting = all(map(str.isdigit, numbers)) and numbers[1:] == [str(int(n) + 1) for n in numbers[:-1]]
    odd = bool(numbers) and not (counting and (len(numbers) > 1 or names == ["0"]))
    if odd and (numbers == names or not all(map(str.isdigit, numbers))):
        raise FormatError(f"{where} holds numbers, not the names of columns. Add a header line.")
    for name, count in Counter(names).items():
        if count > 1:
            raise FormatError(
                f"{where} names the column {name!r} twice. Give each its own name in the header."
            )
    if odd:
        return [
            f"{where} is taken as the header, though {numbers[0]} is a number. If it is data, add a header."
        ]
    return []


def _allow_long_cells() -> None:
    # The limit is one for the whole process, where other threads may be reading too. So it only rises.
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
