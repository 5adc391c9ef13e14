"""Arrow's own conversion to Python values, made the same whichever libraries are installed."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from typing import Any
from zoneinfo import ZoneInfo


def pylist(array: Any) -> list[Any]:
    """Return an array's values, with dicts for maps and the standard library's time zones."""
    options = {"maps_as_pydicts": "strict"} if "map<" in str(array.type) else {}
    values = array.to_pylist(**options)
    return each(_in_standard_zone, values) if ", tz=" in str(array.type) else values


def each(change: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    """Return the values changed, and so what lies in their lists, pairs and dicts."""

    def changed(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(changed, value))
        if type(value) is dict:
            return {change(key): changed(item) for key, item in value.items()}
        return change(value)

    return list(map(changed, values))


def _in_standard_zone(value: Any) -> Any:
    """Some versions of pyarrow give the zones of pytz, if it is installed. A shard would lose their names."""
    if not isinstance(value, dt.datetime) or isinstance(value.tzinfo, ZoneInfo | dt.timezone | None):
        return value
    name = getattr(value.tzinfo, "zone", None)
    return value.astimezone(ZoneInfo(name) if name else dt.timezone(value.utcoffset() or dt.timedelta()))
