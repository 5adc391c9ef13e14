"""CSV and TSV. Every cell is read as text, and its column's spelling decides what it becomes."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice

from atdata.errors import FormatError
from atdata.kit.writing import Advance, unwatched
from atdata_convert._cells import Cells, settle_notation
from atdata_convert._formats.dialect import Dialect, dialect_of
from atdata_convert._formats.headers import check_header, check_names, check_row, echo_of, is_total
from atdata_convert._inputs import Input
from atdata_convert._parts import BATCH, FileRows, Part, PartedImporter, Rows
from atdata_convert._problems import Problems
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
    dropped: frozenset[int] = frozenset()
    """Lines that the survey found to be no data."""

    def _start(self) -> tuple[str, Dialect]:
        _allow_long_cells()
        with self.input.stream() as file:
            try:
                start = codecs.getincrementaldecoder("utf-8-sig")().decode(file.read(1 << 18))
            except UnicodeDecodeError as error:
                raise self._not_utf8(0, error) from None
        usual, options = "\t" if ".tsv" in self.input.path.lower() else ",", self.input.table
        if not options.given:
            return start, dialect_of(start, usual, self)
        kept = (line for n, line in enumerate(io.StringIO(start, newline=""), 1) if n not in self._skipped)
        return start, dialect_of("".join(kept), usual, self, titles=False)

    @cached_property
    def _skipped(self) -> frozenset[int]:
        return self.dropped.union(self.input.table.skip_rows or ())

    def _given_header(self, first: list[str]) -> list[str] | None:
        """Return the columns' names if the first row is data."""
        header = self.input.table.header
        if header is False:
            return [f"column_{number}" for number in range(1, len(first) + 1)]
        return list(header) if isinstance(header, tuple) else None

    def _not_utf8(self, before: int, error: UnicodeDecodeError) -> FormatError:
        line = before + error.object.count(b"\n", 0, error.start) + 1
        return FormatError(f"{self}, line {line:,} is not UTF-8. Save the file as CSV UTF-8.")

    def head(self) -> list[Row]:
        start, dialect = self._start()
        numbered = islice(enumerate(io.StringIO(start, newline=""), 1), dialect.titles, None)
        lines = (line for number, line in numbered if number not in self._skipped)
        rows = list(islice(filter(None, dialect.reader(lines, strict=False)), 101)) or [[]]
        header = self._given_header(rows[0]) or rows.pop(0)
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
        survey, guessing = Survey(), not self.input.table.given
        batches = self._batches(advance, survey.problems)
        [header], [line] = next(batches, ([[]], [1]))
        columns = [Cells() for _ in header]
        ends: list[tuple[int, list[str]]] = []  # The first row and the last, which are added after the rest.
        echo = None
        for rows, lines in batches:
            if not survey.count:
                echo = echo_of(header, rows[:200])
            survey.count += len(rows)
            numbered = [*ends, *zip(lines, rows, strict=True)]
            ends = numbered[:1] + numbered[1:][-1:]
            for cells, column in zip(
                columns, zip(*(row for _, row in numbered[1:-1]), strict=True), strict=False
            ):
                cells.add(column)
        dropped: frozenset[int] = frozenset()
        if guessing and len(ends) > 1 and is_total(ends[1][1], columns):
            survey.count, dropped = survey.count - 1, frozenset([ends.pop()[0]])
            survey.notes.append(f"{self}: left out the row of totals on line {min(dropped):,}.")
        for number, row in ends if guessing and survey.count > 3 else ():
            check_row(
                row, columns, f"{self}, line {number:,}", number, line if number == ends[0][0] else None
            )
        for _, row in ends:
            for cells, cell in zip(columns, row, strict=True):
                cells.add([cell])
        settle_notation(columns, self.dialect.separator)
        names = [
            name.strip() or (f"column_{number}" if cells.filled or cells.mark else None)
            for number, (name, cells) in enumerate(zip(header, columns, strict=True), 1)
        ]
        check_names([name for name in names if name], f"{self}, line {line:,}", guessing)
        above = islice(io.StringIO(start, newline=""), self.dialect.titles)
        titles = [text for title in above if (text := title.strip(f"\r\n {self.dialect.separator}"))]
        if guessing:
            prose = bool(titles) and self.dialect.spaced
            check_header(header, columns, echo, prose, f"{self}, line {line:,}")
        if titles:
            survey.notes.append(
                f"{self}: left out the title above line {line:,}, which starts {titles[0][:60]!r}."
            )
        for name, cells in zip(names, columns, strict=True):
            if name:
                found = survey.column(name, self)
                found.count, found.cells = survey.count, cells
        return replace(self, names=tuple(names), dropped=dropped), survey

    def write(self, sink: Receiver, advance: Advance) -> None:
        _allow_long_cells()
        readers = {number: sink.reader_of(name) for number, name in enumerate(self.names) if name}
        names = list(filter(None, self.names))
        for rows, lines in islice(self._batches(advance, Problems()), 1, None):
            columns = [readers[n](cells) for n, cells in enumerate(zip(*rows, strict=True)) if n in readers]
            values = zip(*columns, strict=True)
            sink.add([dict(zip(names, row, strict=True)) for row in values], partial(self._place, lines))

    def _place(self, lines: list[int], row: int) -> str:
        return f"{self}, line {lines[row]:,}"

    def _batches(self, advance: Advance, problems: Problems) -> Iterator[tuple[list[list[str]], list[int]]]:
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
        width, line, skipped = 0, 1, self._skipped
        with io.TextIOWrapper(self.input.stream(advance), "utf-8-sig", newline="") as text:
            reader = self.dialect.reader(text_lines(text))
            try:
                for row in reader:
                    # In a table of one column, "" is a row with a missing value.
                    filled = any(map(str.strip, row)) or (row == [""] and width == 1)
                    if filled and line > self.dialect.titles and line not in skipped:
                        if not header:
                            header = self._given_header(row) or row
                            width = len(header)
                            yield [header], [line]
                        if reader.line_num > line and row is not header and self._swallows(row, width):
                            raise csv.Error("it would join lines that are each a whole row")
                        try:
                            if row is not header:
                                fine = len(row) == width and row != header
                                rows.append(row if fine else self._fitted(row, header, line))
                                lines.append(line)
                        except FormatError as error:
                            problems.add(error)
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


def _allow_long_cells() -> None:
    # The limit is one for the whole process, where other threads may be reading too. So it only rises.
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
