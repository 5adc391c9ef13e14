"""The type of a column of text cells: the spelling that all of them share, or else text."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import filterfalse
from typing import Any


@dataclass(frozen=True)
class Spelling:
    type: type
    pattern: re.Pattern[str]
    convert: Callable[[str], Any]
    """Raises `ValueError` for what the pattern lets through wrongly."""

    def read(self, cell: str) -> Any:
        if not self.pattern.fullmatch(cell):
            raise ValueError(cell)
        return self.convert(cell)

    def fits(self, cells: Collection[str]) -> bool:
        try:
            return all(map(self.pattern.fullmatch, cells)) and None not in map(self.convert, cells)
        except ValueError:
            return False


def _int(cell: str) -> int:
    if not -(1 << 63) <= (value := int(cell)) < 1 << 64:
        raise ValueError(cell)
    return value


def _float(cell: str) -> float:
    value = float(cell)
    if len(cell) > 15 or not 0 < abs(value) < 1e300:
        digits, _, exponent = cell.lower().partition("e")
        if digits[-1].isalpha():  # NaN and infinity.
            return value
        count = len(digits.lstrip("-").replace(".", "").strip("0"))
        if digits.lstrip("-").isdigit() and not exponent:
            exact = value == int(digits)
        else:  # `numpy.savetxt` writes 19 digits of a float.
            exact = count <= (19 if exponent else 17) and (0 < abs(value) < float("inf") or not count)
        if not exact:
            raise ValueError(cell)
    return value


_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:n]: number for number, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_TIME = (
    r"(?:T|,? )(?P<time>\d{1,2}:\d\d(?::\d\d(?:\.\d{1,6}0*)?)?)"
    r"(?: ?(?P<half>[AP])M)?(?: ?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?))?"
)
_DATES = {
    "year first": r"(?P<y>\d{4})(?P<s>[-/.])(?P<m>\d\d?)(?P=s)(?P<d>\d\d?)",
    "day first": r"(?P<d>\d\d?)(?P<s>[-/.])(?P<m>\d\d?)(?P=s)(?P<y>\d{4})",
    "month first": r"(?P<m>\d\d?)(?P<s>[-/])(?P<d>\d\d?)(?P=s)(?P<y>\d{4})",
    "day, month's name": r"(?P<d>\d\d?)[- ](?P<m>[a-z]{3,9})[- ](?P<y>\d{4})",
    "month's name, day": r"(?P<m>[a-z]{3,9})\.? (?P<d>\d\d?),? (?P<y>\d{4})",
}


def _moment(cls: type[dt.date], text: str) -> Spelling:
    pattern = re.compile(text, re.ASCII | re.IGNORECASE)

    @lru_cache(maxsize=4096)
    def convert(cell: str) -> dt.date:
        if cell[4:5] == "-":
            with suppress(ValueError):
                return cls.fromisoformat(cell)
        found: Any = pattern.fullmatch(cell)
        month = _MONTH_NUMBERS.get(found["m"].lower()) or int(found["m"])
        date = dt.date(int(found["y"]), month, int(found["d"]))
        if cls is dt.date:
            return date
        hour, _, rest = (found["time"] or "0:00").partition(":")
        hours = int(hour) % 12 + 12 * (found["half"] in "Pp") if found["half"] else int(hour)
        zone = (found["zone"] or "").upper().replace("UTC", "Z")
        return dt.datetime.combine(date, dt.time.fromisoformat(f"{hours:02d}:{rest}{zone}"))

    return Spelling(cls, pattern, convert)


def _spelling(cls: type, text: str, convert: Callable[[str], Any]) -> Spelling:
    return Spelling(cls, re.compile(text, re.ASCII | re.IGNORECASE), convert)


# No leading zero or plus sign: those are postcodes, ids and telephone numbers.
_WHOLE = r"(?:0|[1-9]\d*)"
_EXPONENT = r"(?:e[+-]?\d{1,3})?"
_PLAIN = re.compile(r"[-+]?[0-9]+(?:\.[0-9]+)?")
_NUMBER_FOR_PEOPLE = re.compile(
    r"[-+(\u2212\uff0d]?[$€£]? ?-?\d+(?:[.,'\s]\d{3})*(?:[.,\uff0e]\d+)?\s?[%$€£)-]?"
)
_SPECIAL = r"nan|-?inf(?:inity)?"
_FLOAT = rf"-?(?:{_WHOLE}(?:\.\d*)?|\.\d+){_EXPONENT}|{_SPECIAL}"
_COMMAS, _POINTS = (rf"(?:[1-9]\d{{0,2}}(?:{mark}\d{{3}})+|{_WHOLE})" for mark in (",", r"\."))
_DECIMAL_POINT = {"float", "int, commas", "float, commas"}
_DECIMAL_COMMA = {"int, points", "decimal comma", "decimal comma, points"}

SPELLINGS = {
    "int": _spelling(int, r"0|-?[1-9]\d{0,19}", _int),
    "special": _spelling(str, _SPECIAL, str),  # With no number among them, Nan and Inf are names.
    "float": _spelling(float, _FLOAT, _float),
    "bool": _spelling(bool, "true|false", lambda cell: cell.lower() == "true"),
    "int, commas": _spelling(int, rf"-?{_COMMAS}", lambda cell: _int(cell.replace(",", ""))),
    "float, commas": _spelling(
        float, rf"-?{_COMMAS}(?:\.\d+)?|{_FLOAT}", lambda cell: _float(cell.replace(",", ""))
    ),
    "int, points": _spelling(int, rf"-?{_POINTS}", lambda cell: _int(cell.replace(".", ""))),
    "decimal comma": _spelling(
        float, rf"-?{_WHOLE}(?:,\d+)?{_EXPONENT}", lambda cell: _float(cell.replace(",", "."))
    ),
    "decimal comma, points": _spelling(
        float,
        rf"-?{_POINTS}(?:,\d+)?{_EXPONENT}",
        lambda cell: _float(cell.replace(".", "").replace(",", ".")),
    ),
    "code": Spelling(str, _PLAIN, str),  # Such as 007, or more digits than a number holds.
    "thousands": _spelling(str, r"-?(?:\d{1,3}(?:,\d{3})*|\d+)", str),
    **{name: _moment(dt.date, text) for name, text in _DATES.items()},
    **{f"{name}, time": _moment(dt.datetime, f"{text}(?:{_TIME})?") for name, text in _DATES.items()},
    # These two only tell which columns of text deserve a warning.
    "like a date": _spelling(
        str,
        r"(?:\w{1,9}[-/. ] ?\w{1,9}(?:[-/.]|,? )\d\d(?:\d\d)?|\d{4}[-/]\d\d?[-/]\d\d?)(?:[T ,].*)?",
        str,
    ),
    "like a number": Spelling(str, _NUMBER_FOR_PEOPLE, str),
}
_SMALL_INTS = re.compile(r"(?:(?:0|-?[1-9][0-9]{0,14})(?:\n|$))++")
_FIT_SMALL_INTS = {name for name, spelling in SPELLINGS.items() if spelling.fits(["-1"])}
_WORDS_FOR_GAPS = ("na", "n/a", "n.a.", "#n/a", "<na>", "null", "none", "missing", "?", "-", "--", ".", "\\n")
MARKS = {spell(word) for word in _WORDS_FOR_GAPS for spell in (str.lower, str.upper, str.title)} - {"\\n"}
MARKS |= {"#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
"""What programs and people write for a missing value."""
_DOUBTS = (
    ("day first", "month first", "the day or the month may come first. Write dates as YYYY-MM-DD"),
    (
        "day first, time",
        "month first, time",
        "the day or the month may come first. Write dates as YYYY-MM-DD",
    ),
    ("decimal comma", "thousands", "the comma may mark decimals or thousands. Write numbers as 1234.5"),
)


@dataclass
class Cells:
    """Summarises a column's cells."""

    spellings: set[str] = field(default_factory=lambda: set(SPELLINGS))
    """Those that all cells fit."""
    example: str | None = None
    """Of the cells that are more than a plain number, if there are any."""
    filled: bool = False
    gaps: bool = False
    mark: str | None = None
    """One of its `MARKS`, which don't count for its spellings."""
    numbers: int = 0
    others: int = 0
    """Roughly how many different cells are numbers, and are not. Counting stops once it is clearly text."""
    other: str = ""

    def add(self, column: Collection[str]) -> None:
        if not self.spellings and self.others > self.numbers + 3:
            self.gaps |= "" in column
            return
        cells = set(map(str.strip, set(column)))
        self.gaps |= "" in cells
        cells.discard("")
        self.mark = self.mark or min(cells & MARKS, default=None)
        cells -= MARKS
        self.filled |= bool(cells)
        # Most columns are of small ints, and one match says all about them.
        if cells and _SMALL_INTS.fullmatch(joined := "\n".join(cells)) and joined.count("\n") < len(cells):
            self.spellings &= _FIT_SMALL_INTS
            self.numbers += len(cells)
            return
        self.example = self.example or min(filterfalse(_PLAIN.fullmatch, cells), default=None)
        kept = set()
        for name, spelling in SPELLINGS.items():
            implied = name.endswith((", time", ", commas")) and name.rpartition(", ")[0] in kept
            if name in self.spellings and (implied or spelling.fits(cells)):
                kept.add(name)
        others = [] if "float" in kept else list(filterfalse(SPELLINGS["float"].pattern.fullmatch, cells))
        self.numbers += len(cells) - len(others)
        self.others += len(others)
        self.other = self.other or min(others, default="")
        self.spellings = kept

    def is_stray(self, cell: str) -> bool:
        """Whether a cell would make text of a typed column, and is no code, number or word for a gap."""
        text, alone = cell.strip(), Cells()
        if self.verdict()[0] is None or not text or text in MARKS:
            return False
        alone.add([text])
        return not alone.spellings and not any(map(str.isdigit, text))

    def is_like(self, cell: str) -> bool:
        """Whether a cell is a date or a truth value, as the column's are. A number may be a name."""
        spelling = self.verdict()[0]
        return spelling is not None and spelling.type not in (int, float) and spelling.fits([cell.strip()])

    def merge(self, other: Cells) -> None:
        self.spellings &= other.spellings
        self.example = self.example or other.example
        self.mark = self.mark or other.mark
        self.numbers += other.numbers
        self.others += other.others
        self.other = self.other or other.other
        self.filled |= other.filled
        self.gaps |= other.gaps

    def verdict(self) -> tuple[Spelling | None, str | None]:
        """Return the spelling, or None for text; and why it is text, if that may come as a surprise."""
        name = next((name for name in SPELLINGS if name in self.spellings), None)
        if name is None and self.numbers >= 3 * self.others > 0:
            return None, f"it has {self.other[:40]!r} among numbers. If that is a mistake, correct the cell"
        if name is None or not self.filled:
            return None, None
        for one, other, doubt in _DOUBTS:
            if name == one and other in self.spellings:
                return None, f"in values such as {self.example!r} {doubt}"
        if SPELLINGS[name].type is not str:
            return SPELLINGS[name], None
        if name == "like a date" and len(re.findall(r"\d+", self.example or "")) > 1:
            return (
                None,
                f"values such as {self.example!r} are no dates of one known spelling. Write YYYY-MM-DD",
            )
        if name in ("thousands", "like a number"):
            return None, f"values such as {self.example!r} are no plain numbers. Write numbers as 1234.5"
        return None, None


def settle_notation(columns: list[Cells], separator: str) -> None:
    """Read 1.234 and 1,234 as the other numbers of their file say, where those agree."""
    numbers = [cells for cells in columns if cells.filled and not {"int", "special"} & cells.spellings]
    fits = {
        (bool(cells.spellings & _DECIMAL_POINT), bool(cells.spellings & _DECIMAL_COMMA)) for cells in numbers
    }
    point, comma = (True, False) in fits, (False, True) in fits
    for cells in numbers:
        if comma and not point and separator == ";":
            cells.spellings -= {*_DECIMAL_POINT, "thousands"}
        elif not cells.spellings & _DECIMAL_COMMA or (point and not comma):
            cells.spellings -= _DECIMAL_COMMA
        else:
            unsettled = {"int, commas", "int, points"} | (
                set() if "float" in cells.spellings else {"float, commas"}
            )
            cells.spellings -= unsettled
            if "float" not in cells.spellings and "decimal comma" in cells.spellings:
                cells.spellings.discard("decimal comma, points")
    for cells in columns if separator != ";" else ():
        cells.spellings -= _DECIMAL_COMMA  # Elsewhere 1,2 is as likely a list.
