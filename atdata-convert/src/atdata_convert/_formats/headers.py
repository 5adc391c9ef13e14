"""Telling a CSV file's header and its totals from its data, and refusing where the file doesn't settle it."""

from __future__ import annotations

import re
from collections import Counter

from atdata.errors import FormatError
from atdata_convert._cells import SPELLINGS, Cells

_SAY_WHICH = "If it is a header, pass header=True. If it is data, pass header=False, or a list of names."


def is_total(row: list[str], columns: list[Cells]) -> bool:
    label = next(filter(str.strip, row), "")
    named = re.fullmatch(r"(?i)\s*((grand )?totals?|sum):?\s*", label)
    return bool(named) and any(cells.numbers and not cells.others for cells in columns)


def check_row(row: list[str], columns: list[Cells], where: str, line: int, header_line: int | None) -> None:
    """Refuse a first or last row that alone would make text of a typed column."""
    if strays := [cell for cells, cell in zip(columns, row, strict=True) if cells.is_stray(cell)]:
        header = f" If it is the real header, pass skip_rows=[{header_line}]." * (header_line is not None)
        raise FormatError(
            f"{where} has {strays[0][:40]!r} among numbers or dates. If it holds units or totals, pass "
            f"skip_rows=[{line}].{header} If it is data, pass header=True."
        )


def echo_of(header: list[str], rows: list[list[str]]) -> str | None:
    """Return a name that comes again as a value of its column. One letter throughout may be chance."""
    for name, cells in zip(header, map(set, zip(*rows, strict=True)), strict=True):
        if name in cells and any(map(str.isalpha, name)) and (len(name) > 1 or len(cells) > 1):
            return name
    return None


def check_header(header: list[str], columns: list[Cells], echo: str | None, prose: bool, where: str) -> None:
    """`prose` says that it lies below a title, and has a space after each separator."""
    dated = (name for name, cells in zip(header, columns, strict=True) if cells.is_like(name))
    if echo := echo or next(dated, None):
        raise FormatError(f"{where} has {echo[:40]!r}, which is like the values below it. {_SAY_WHICH}")
    if prose and not any(cells.verdict()[0] for cells in columns):
        raise FormatError(
            f"{where} may be a header below a title, or a value of one column. Put such values in quotes, "
            "or leave the title out with skip_rows."
        )


def check_names(names: list[str], where: str, guessing: bool) -> None:
    numbers = [name for name in names if name[-1].isdigit() and SPELLINGS["float"].fits([name])]
    counting = all(map(str.isdigit, numbers)) and numbers[1:] == [str(int(n) + 1) for n in numbers[:-1]]
    if guessing and numbers and not (counting and (len(numbers) > 1 or names == ["0"])):
        raise FormatError(f"{where} holds numbers, such as {numbers[0]}, in place of names. {_SAY_WHICH}")
    for name, count in Counter(names).items():
        if count > 1:
            raise FormatError(
                f"{where} names the column {name!r} twice. Give each its own name in the header."
            )
