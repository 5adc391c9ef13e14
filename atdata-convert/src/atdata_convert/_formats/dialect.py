"""How a CSV file is laid out: its separator, and which line is its header."""

from __future__ import annotations

import csv
import io
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from atdata.errors import FormatError

_SEPARATORS = ("\t", ";", ",", "|")  # The rarer in prose, the earlier.
_MOST_TITLES = 30


@dataclass(frozen=True)
class Dialect:
    separator: str
    titles: int = 0
    """The lines above the header, blank ones included."""
    spaced: bool = False
    """Whether a space follows each separator."""
    quoted: bool = True

    def reader(self, lines: Any, strict: bool = True) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.spaced, quoting=quoting, strict=strict
        )


def dialect_of(start: str, usual: str, where: object, *, titles: bool = True) -> Dialect:
    """Choose, from the start of a file, the separator under which most rows are as wide as the header."""
    tried = [found for separator in _SEPARATORS if (found := _try(start, separator))]
    tried = [found for found in tried if titles or found[0][1]]
    if not tried:
        return Dialect(usual)
    _, dialect = max(tried, key=lambda found: found[0])
    if not titles:
        return replace(dialect, titles=0)
    first = start.partition("\n")[0].strip()
    if dialect.titles == 1 and first.isidentifier():
        raise FormatError(
            f"{where}, line 1: {first!r} may be a title, or the name of the only column, since the lines "
            f"below it have {dialect.separator!r} in them. Remove the title, or put the values in quotes."
        )
    return dialect


def _try(start: str, separator: str) -> tuple[tuple[float, bool, int], Dialect] | None:
    reader = Dialect(separator).reader(io.StringIO(start, newline=""), strict=False)
    above, titled = 0, False
    for header in islice(reader, _MOST_TITLES):
        named = [cell for cell in header if cell.strip()]
        remark = bool(header) and header[0].startswith("# ")
        if named and not remark and named != header[:1]:
            break
        above, titled = reader.line_num, titled or bool(named)
    else:
        return None
    spaced = all(cell.startswith(" ") for cell in header[1:])
    reader = Dialect(separator, spaced=spaced).reader(io.StringIO(start, newline=""), strict=False)
    rows = [row for row in islice(reader, 200) if reader.line_num > above and any(map(str.strip, row))][1:]
    fitting = [len(row) >= len(named) and not any(row[len(header) :]) for row in rows]
    share = sum(fitting) / len(rows) if rows else float(not titled)
    if titled and share <= 0.5:
        return None
    return (share, not titled, len(named)), Dialect(separator, above, spaced)
