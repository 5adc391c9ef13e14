"""A `.json` file that is one value: an array of objects, or an object that is a table or a sample."""

from __future__ import annotations

import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from atdata.errors import AtdataError, FormatError
from atdata.kit.samples import TOO_DEEP
from atdata.kit.writing import Advance
from atdata_convert._inputs import Input
from atdata_convert._parts import FileRows, Rows, row_numbers
from atdata_convert._sink import LARGEST, Place, Row, too_large
from atdata_convert._survey import Survey

_STEP = 1 << 20
_SPACE = re.compile(r"[ \t\r\n]*")
_TABLES = ("data", "rows", "records", "items", "examples", "samples", "instances", "results")


def finite(text: str) -> Any:
    if math.isinf(value := float(text)):
        raise ValueError(text)
    return value


_DECODER = json.JSONDecoder(parse_float=finite)


def document_of(given: Input, among_many: bool) -> Rows | None:
    """Return the part of a file that is one JSON value, or None if it has one on each line."""
    with _explained(given, [0]), io.TextIOWrapper(given.stream(), "utf-8-sig", newline="\n") as file:
        while not (line := file.readline(_STEP)).strip():
            if not line:
                return None
        if (start := line.lstrip()[:1]) != "{":
            return _Array(given) if start == "[" else None
        if not line.endswith("\n"):
            line += file.readline(LARGEST)
        if line.rstrip().endswith("}") and any(map(str.strip, iter(lambda: file.read(1 << 12), ""))):
            return None
        return _Object(given, among_many)


@contextmanager
def _explained(where: object, lines_before: list[int]) -> Iterator[None]:
    try:
        yield
    except AtdataError:
        raise
    except UnicodeDecodeError:
        raise FormatError(f"{where} is not UTF-8. Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise FormatError(
            f"{where}, line {lines_before[0] + error.lineno:,} is no valid JSON: "
            f"{error.msg.removesuffix(' at')}. A file holds one array or object, or one object on each line."
        ) from None
    except RecursionError:
        raise FormatError(f"{where} {TOO_DEEP}.") from None
    except ValueError:
        raise FormatError(f"{where} has a number that is too large. Write it as a string.") from None


@dataclass(frozen=True)
class _Array(FileRows):
    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        rows: list[Row] = []
        done = held = 0
        for row, length in self._items(advance):
            if type(row) is not dict:
                raise FormatError(
                    f"{self}, row {done + len(rows) + 1:,} is no JSON object. "
                    'Give each value a name, as in {"text": ...}.'
                )
            rows.append(row)
            if (held := held + length) > _STEP:
                yield rows, row_numbers(self, done)
                rows, done, held = [], done + len(rows), 0
        yield rows, row_numbers(self, done)

    def _items(self, advance: Advance) -> Iterator[tuple[Any, int]]:
        """Yield each with the length of its text, holding little more than one of them."""
        lines, text, at = [0], "", 0

        def more() -> bool:
            nonlocal text, at
            if len(text) - at > LARGEST:
                raise too_large(f"{self}, line {lines[0] + text.count(chr(10), 0, at) + 1:,}")
            if piece := file.read(max(_STEP, len(text) - at)):
                lines[0] += text.count("\n", 0, at)
                text, at = text[at:] + piece, 0
            return bool(piece)

        def peek() -> str:
            nonlocal at
            while (at := _SPACE.match(text, at).end()) == len(text) and more():  # type: ignore[union-attr]
                pass
            return text[at : at + 1]

        with _explained(self, lines), io.TextIOWrapper(self.input.stream(advance), "utf-8-sig") as file:
            peek()
            at += 1
            mark = "]" if peek() == "]" else ","
            at += mark == "]"
            while mark == ",":
                peek()
                try:
                    row, end = _DECODER.raw_decode(text, at)
                except json.JSONDecodeError as error:
                    # Only a fault at the end of what is held may come from where it was cut.
                    if (error.msg.startswith("Unterminated") or len(text) - error.pos < 16) and more():
                        continue
                    raise
                yield row, end - at
                at = end
                if (mark := peek()) not in (",", "]"):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
                at += 1
            if peek():
                raise json.JSONDecodeError("Extra data", text, at)


@dataclass(frozen=True)
class _Object(FileRows):
    among_many: bool
    """Whether it is one of several files, so that it is more likely a sample than a table."""

    def survey(self, advance: Advance) -> tuple[Rows, Survey]:
        survey, (rows, note) = Survey(), self._table(advance)
        survey.add(rows, self)
        survey.notes += [f"{self} {note}"] if note else []
        return self, survey

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        rows = self._table(advance)[0]
        for start in range(0, len(rows), 1000):
            yield rows[start : start + 1000], row_numbers(self, start)

    def _table(self, advance: Advance) -> tuple[list[Row], str | None]:
        with _explained(self, [0]), self.input.stream(advance) as file:
            data = bytearray()
            while piece := file.read(_STEP):
                data += piece
                if len(data) > LARGEST:
                    raise too_large(str(self))
            return _rows_of(_DECODER.decode(data.decode("utf-8-sig")), self)


def _rows_of(whole: dict[str, Any], file: _Object) -> tuple[list[Row], str | None]:
    """Return the rows that an object holds, and what the user should know of that choice."""
    values = list(whole.values())
    if values and all(type(value) is dict for value in values):
        if _numbers(whole):  # pandas' orient="index".
            counting = list(whole) == list(map(str, range(len(whole))))
            return values if counting else _with_ids(whole), None
        if _numbers(values[0]) and all(value.keys() == values[0].keys() for value in values):
            return [{name: column[row] for name, column in whole.items()} for row in values[0]], None
    if whole.keys() - {"index"} == {"columns", "data"} and all(type(value) is list for value in values):
        names = list(map(str, whole["columns"]))  # pandas' orient="split".
        if all(type(row) is list and len(row) == len(set(names)) == len(names) for row in whole["data"]):
            return [dict(zip(names, row, strict=True)) for row in whole["data"]], None
    lists = [key for key, value in whole.items() if type(value) is list and _objects(value)]
    if len(lists) == 1 and (lists[0].lower() in _TABLES or (len(whole) == 1 and not file.among_many)):
        others = ", ".join(repr(key) for key in whole if key != lists[0])[:200]
        note = f"is read as the rows under {lists[0]!r}, without {others}."
        return whole[lists[0]], note if others else None
    if file.among_many:
        return [whole], None
    if len(values) > 1 and _objects(values) and set(values[0]).intersection(*values):
        return _with_ids(whole), None
    columns = bool(values) and all(type(value) is list for value in values)
    if columns and len(set(map(len, values))) == 1 and not lists:
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)], None
    if lists or (len(values) > 1 and (columns or _objects(values))):
        key = json.dumps(lists[0]) if lists else ""
        raise FormatError(
            f"{file} may be one sample, or hold many. Write one sample on each line, as jq -c '.[{key}]"
            f"{'[]' if lists else ''}' does. If it is one, name the file .jsonl, with the object on one line."
        )
    return [whole], None


def _with_ids(rows: dict[str, Row]) -> list[Row]:
    """The keys become the column `id`, or `_id` if the rows have other ids of their own."""
    name = "id"
    while any(str(row.get(name, key)) != key for key, row in rows.items()):
        name = f"_{name}"
    return [{name: key, **row} for key, row in rows.items()]


def _numbers(keys: dict[str, Any]) -> bool:
    return bool(keys) and all(key.isascii() and key.isdigit() for key in keys)


def _objects(values: list[Any]) -> bool:
    return bool(values) and all(type(value) is dict for value in values)
