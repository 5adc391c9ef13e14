"""The columns that folders such as `year=2024` give to the rows below them. Indexes store how many count."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from atdata._storage import urls

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_SPELLINGS = {
    int: re.compile(r"0|-?[1-9][0-9]{0,17}"),
    float: re.compile(r"-?(?=.{1,16}$)(0|[1-9][0-9]*)(\.[0-9]+)?"),
    bool: re.compile("true|false", re.IGNORECASE),
    dt.date: re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}"),
}


def depth_of(url: str, root: str | None) -> int:
    """Return how many folders lie between the root and a file, if one of them gives a column."""
    base, top = urls.split_query(url)[0], urls.split_query(root or url)[0].rstrip("/") + "/"
    folders = base[len(top) :].split("/")[:-1] if base.startswith(top) else []
    return len(folders) if any("=" in folder for folder in folders) else 0


def partition_texts(folders: Iterable[str]) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in folders)
    return {
        unquote(name): None if text in (_NO_VALUE, "") else unquote(text)
        for name, equals, text in pairs
        if name and equals
    }


def partition_type(texts: Iterable[str | None]) -> type:
    """Return the type that all of a column's folders spell, or else `str`."""
    known = set(filter(None, texts))
    for cls, spelling in _SPELLINGS.items():
        with suppress(ValueError):
            if all(spelling.fullmatch(text) and partition_value(cls, text) is not None for text in known):
                return cls
    return str


def partition_value(cls: type, text: str) -> Any:
    """Raises `ValueError` if the text is no such value."""
    if cls is bool:
        return ["false", "true"].index(text.lower()) == 1
    return dt.date.fromisoformat(text) if cls is dt.date else cls(text)
