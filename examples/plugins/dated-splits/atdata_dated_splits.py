"""Sends shards dated before ATDATA_CUTOFF to train, and those of that day or later to test."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from datetime import date

import atdata
from atdata.errors import ArgumentError

# The year comes first, so that day and month can't be confused: 2024-06-01, 2024/6/1, 20240601.
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)(?:([-_./])(\d\d?)\2(\d\d?)|(\d\d)(\d\d))(?!\d)")


def dates_in(text: str) -> list[date]:
    dates = []
    for year, _, month, day, short_month, short_day in _DATE.findall(text):
        with suppress(ValueError):  # A number that only looks like a date.
            dates.append(date(int(year), int(month or short_month), int(day or short_day)))
    return dates


@atdata.hookimpl
def atdata_detect_split(path: str) -> str | None:
    setting = os.environ.get("ATDATA_CUTOFF")
    if not setting:
        return None
    if len(cutoffs := dates_in(setting)) != 1:
        raise ArgumentError(f"ATDATA_CUTOFF is {setting!r}. Write one date, year first, as in 2024-06-01.")
    splits = {"train" if day < cutoffs[0] else "test" for day in dates_in(path)}
    if len(splits) > 1:
        raise ArgumentError(
            f"{path} has dates on both sides of {cutoffs[0]}. Rename it, or move the cut-off."
        )
    return splits.pop() if splits else None  # None leaves an undated shard to the other rules.
