"""`describe` as bars, each with the condition that chooses its rows."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cache
from itertools import islice, pairwise
from typing import Any

import duckdb

from atdata import Dataset
from atdata.kit import plan_of
from atdata.kit.columns import HEADER
from atdata_query.api import Statistics, describe
from atdata_viewer._values import Json, number_text

_FEW, _MOST_BARS, _LONGEST_VALUE = 12, 200, 2000
_MEMORY = "120MB"


def statistics(dataset: Dataset[Any], *, copies: bool) -> Json:
    found, classes = (
        describe(dataset, copies=copies, on_error="warn", memory=_MEMORY),
        plan_of(dataset).classes,
    )
    fields = [_field(own, found.rows, quoted(name), classes.get(name, ())) for name, own in found.items()]
    fields.sort(key=lambda own: own["name"] not in classes)  # Skewed classes are what people look for first.
    return {"rows": found.rows, "fields": fields, "copies": copies}


@cache
def _keywords() -> frozenset[str]:
    with duckdb.connect() as database:
        found = database.sql(
            "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"
        )
        return frozenset(word for [word] in found.fetchall())


def quoted(name: Any) -> str:
    text = str(name)
    plain = text.isascii() and text.isidentifier() and text.lower() not in _keywords()
    return text if plain else '"' + text.replace('"', '""') + '"'


def _literal(value: Any) -> str | None:
    value = value.value if isinstance(value, Enum) else value
    value = value.isoformat() if isinstance(value, dt.date) else value
    if isinstance(value, str):
        if (
            len(value) > _LONGEST_VALUE
            or not value.replace("\n", "").replace("\r", "").replace("\t", "").isprintable()
        ):
            return None
        # A box of one line can't hold a line's end.
        text = "'" + value.replace("'", "''") + "'"
        return text.replace("\n", "' || chr(10) || '").replace("\r", "' || chr(13) || '")
    return json.dumps(value) if isinstance(value, int) else None


def _field(own: Statistics, rows: int, column: str | None, classes: Sequence[str] = ()) -> Json:
    found: Json = {"name": str(own.name), "type": own.type, "damaged": own.damaged, "copies": own.copies}
    if own.missing:
        gaps = (
            f"({column} IS NULL OR isnan({column}))" if own.type.startswith("float") else f"{column} IS NULL"
        )
        found["missing"] = {"rows": own.missing, "where": column and gaps}
    if own.min is not None and not classes:
        found["range"] = [_text(own.min), _text(own.max)]
        found["mean"] = None if own.mean is None else _text(own.mean)
    if own.counts and (own.histogram is None or len(own.counts) <= _FEW):
        found["values"], found["different"] = list(_values(own, column, classes)), len(own.counts)
        if sum(own.counts.values()) + own.missing + own.damaged >= rows:  # The bars show the copies.
            found["copies"] = None
    elif own.histogram:
        found["bins"] = list(_bins(*own.histogram, column))
    found["details"] = [
        _field(detail, rows, _within(own, column, name))
        | ({"missing": None} if detail.missing == own.missing else {})
        for name, detail in own.details.items()
        if not (classes and name == "length")
    ]
    return found


def _within(own: Statistics, column: str | None, name: str) -> str | None:
    """SQL doesn't know a picture's mode, nor the length of a value that lies inside another."""
    if column is None or (name == "mode" and any(fact in own.details for fact in HEADER)):
        return None
    if name == "length" and not own.type.startswith("dict"):
        return f"len({column})"
    return f"{column}.{quoted(name)}"


def _values(own: Statistics, column: str | None, classes: Sequence[str]) -> Iterator[Json]:
    commonest = list(islice((own.counts or {}).items(), _MOST_BARS))
    numeric = all(type(value) is int for value, _ in commonest)
    for value, rows in sorted(commonest) if numeric else commonest:
        numbers = [number for number, name in enumerate(classes) if name == value]
        literals = list(map(str, numbers)) or [_literal(value) or ""]
        several = classes and own.type.startswith(("list", "tuple", "array"))
        where = " OR ".join(
            f"list_contains({column}, {x})" if several else f"{column} = {x}" for x in literals
        )
        yield {
            "text": _text(value)[:200],
            "rows": rows,
            "number": numbers[0] if numbers else None,
            "where": (f"({where})" if numbers[1:] else where) if column and all(literals) else None,
        }


def _bins(edges: list[float], counts: list[int], column: str | None) -> Iterator[Json]:
    for number, ((low, high), rows) in enumerate(zip(pairwise(edges), counts, strict=True), 1):
        if isinstance(low, int) and isinstance(high, int):
            text = f"{low:,}" if high == low + 1 else f"{low:,} to {high - 1:,}"
            where = f"{column} BETWEEN {low} AND {high - 1}"
        else:
            text = f"{_text(low)} to {_text(high)}"
            below = "<=" if number == len(counts) else "<"
            where = f"{column} >= {_double(low)} AND {column} {below} {_double(high)}"
        yield {"text": text, "rows": rows, "where": column and where}


def _double(number: float) -> str:
    """Without an exponent SQL would take it for a decimal, and round it on the way."""
    return text if "e" in (text := repr(float(number))) or len(text) < 8 else f"{text}e0"


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 9999 < abs(value) < 1e15 else f"{value:.4g}"
    if type(value) is int:
        return f"{value:,}" if abs(value) >= 10_000 else str(value)
    return str(value.name) if isinstance(value, Enum) else number_text(value)
