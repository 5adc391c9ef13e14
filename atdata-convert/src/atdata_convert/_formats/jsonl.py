"""JSON Lines: one object a line. A plain file can be cut at any byte, and each line goes where it starts."""

from __future__ import annotations

import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import msgspec

from atdata.errors import FormatError
from atdata.kit.files import worded_split
from atdata.kit.samples import TOO_DEEP
from atdata.kit.shards import keep_freed_memory
from atdata.kit.writing import Advance
from atdata_convert._formats.documents import document_of, finite
from atdata_convert._formats.known_lines import known_line
from atdata_convert._inputs import Input
from atdata_convert._parts import FileRows, Part, PartedImporter, Rows
from atdata_convert._problems import Problems
from atdata_convert._sink import LARGEST, Place, Row, too_large
from atdata_convert._survey import Survey

_decode = msgspec.json.Decoder(dict).decode
_STEP = 256 << 10
_OPENS_ARRAY = re.compile(rb"[^!-~]*\[")


class JsonLines(PartedImporter):
    name = "jsonl"
    suffixes = (".jsonl", ".ndjson", ".jsonlines", ".json")

    def parts(self, inputs: Sequence[Input], size: int | None) -> Iterator[tuple[Input, Part]]:
        for given in inputs:
            if ".json." in f"{given.path.lower().rpartition('/')[2]}." and (
                whole := document_of(
                    given, len(inputs) > 1 and not worded_split(given.path.rpartition("/")[2])
                )
            ):
                yield given, whole
                continue
            starts = list(range(0, given.size or 1, size)) if size and given.seekable else [0]
            for start, stop in zip(starts, [*starts[1:], None], strict=True):
                yield given, _Lines(given, start, stop)


@dataclass(frozen=True)
class _Lines(FileRows):
    start: int
    stop: int | None
    skips: bool = False
    """Whether its survey has left bad lines out."""

    @property
    def size(self) -> int:
        return (self.stop or self.input.size) - self.start

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        problems = Problems()
        for at, lines in self._lines(advance):
            found = self._rows(lines, problems, partial(self._place, at, 0))
            if problems.count and not self.skips:
                raise FormatError(problems.named[0]())
            yield found

    def survey(self, advance: Advance) -> tuple[Rows, Survey]:
        survey, known, first, before = Survey(), None, None, 0
        for number, (at, lines) in enumerate(self._lines(advance)):
            first = at if first is None else first
            if known and _all_pass(known, lines):
                survey.count += len(lines)
                for column in survey.columns.values():
                    column.count += len(lines)
            else:
                survey.add(self._rows(lines, survey.problems, partial(self._place, first, before))[0], self)
                known = None if number & (number + 1) else known_line(survey)  # Ever more seldom.
            before += len(lines)
        return replace(self, skips=True) if survey.problems.count else self, survey

    def _rows(self, lines: list[bytes], problems: Problems, place: Place) -> tuple[list[Row], Place]:
        try:
            return list(map(_decode, lines)), place
        except (msgspec.DecodeError, ValueError, RecursionError):
            found = {number: _row(line) for number, line in enumerate(lines) if line.strip()}
        for number, row in found.items():
            if isinstance(row, str):
                problems.add(partial(_worded, place, number, row))
        rows = {number: row for number, row in found.items() if isinstance(row, dict)}
        return list(rows.values()), partial(_nth, place, list(rows))

    def _lines(self, advance: Advance) -> Iterator[tuple[int, list[bytes]]]:
        """Yield lists of lines, each with the byte at which it starts."""
        # Reading from the byte before shows whether a line starts exactly at `start`.
        at, foreign = max(self.start - 1, 0), self.start > 0
        begun: list[bytes] = []
        end = at
        keep_freed_memory()
        for whole in self.input.pieces(advance, at):
            for piece in (whole[n : n + _STEP] for n in range(0, len(whole), _STEP)):
                last = -1 if self.stop is None else piece.find(b"\n", max(self.stop - 1 - end, 0))
                piece = piece if last < 0 else piece[: last + 1]
                end += len(piece)
                lines = io.BytesIO(piece).readlines()  # Several times sooner than `split`.
                rest = b"" if piece.endswith(b"\n") else lines.pop()
                if lines:
                    lines[0], begun = b"".join([*begun, lines[0]]), []
                    if foreign:
                        at, foreign = end - len(piece) + len(lines.pop(0)), False
                    yield at, lines
                    at = end - len(rest)
                if last >= 0:
                    return
                if foreign and self.stop is not None and end >= self.stop:
                    return
                if not foreign:
                    if end - at > LARGEST:
                        raise too_large(self._place(at, 0))
                    begun.append(rest)
                    if at == 0 and _OPENS_ARRAY.match(begun[0]):
                        raise FormatError(f"{self._place(0, 0)} {_ARRAY}")
        if any(begun):
            yield at, [b"".join(begun)]

    def _place(self, at: int, before: int = 0, more: int = 0) -> str:
        """Name the line that comes `before + more` after the one at a byte."""
        return f"{self}, line {_lines_before(self.input, at) + before + more + 1:,}"


@lru_cache(maxsize=1)
def _lines_before(given: Input, at: int) -> int:
    """Only an error needs a line's number, so only then are they counted."""
    count = 0
    for piece in given.pieces() if at else ():
        count += piece.count(b"\n", 0, at)
        if (at := at - len(piece)) <= 0:
            break
    return count


def _nth(place: Place, numbers: Sequence[int], row: int) -> str:
    return place(numbers[row])


def _worded(place: Place, number: int, problem: str) -> str:
    return f"{place(number)} {problem}"


_ARRAY = (
    "starts a JSON array, but JSON Lines has one object on each line. "
    "If the file is one array of objects, let its name end in .json."
)


def _all_pass(decode: Callable[[bytes], object], lines: list[bytes]) -> bool:
    try:
        deque(map(decode, lines), 0)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return False
    return True


def _row(line: bytes) -> Row | str | None:
    """Read a line by itself, to take what Python's json writes (NaN, Infinity), or to say what is wrong."""
    line = line.strip()
    try:
        return _decode(line)
    except (msgspec.DecodeError, ValueError, RecursionError):
        pass
    if _OPENS_ARRAY.match(line):
        return _ARRAY
    try:
        if not (text := line.decode("utf-8-sig").strip()):
            return None
        row = json.loads(text, parse_float=finite)
        msgspec.json.encode(row)  # Refuses half a surrogate pair.
    except UnicodeDecodeError:
        problem = "is not UTF-8. Save the file as UTF-8"
    except UnicodeEncodeError as error:
        problem = f"has {error.object[error.start]!a}, half of a surrogate pair. Remove or complete it"
    except json.JSONDecodeError as error:
        problem = f"is no valid JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1:,}"
        problem += ". Each line must be one whole object, and end in a line feed"
    except RecursionError:
        problem = TOO_DEEP
    except ValueError:
        problem = "has a number that is too large. Write it as a string"
    else:
        if type(row) is dict:
            return row
        problem = 'is no JSON object. Give the value a name, as in {"text": ...}'
    return f"{problem}."
