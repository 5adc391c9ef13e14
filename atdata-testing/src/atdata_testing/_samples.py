"""The samples that the kits store, and how they are compared."""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from atdata import packable


@packable
class Row:
    number: int
    values: NDArray[np.float32]


def rows(count: int, first: int = 0) -> list[Row]:
    return [Row(number, np.full(3, number, np.float32)) for number in range(first, first + count)]


class Colour(enum.Enum):
    RED = "red"
    MIXED = (1, 2)


@packable
class Everything:
    text: str
    data: bytes
    count: int
    ratio: float
    flag: bool
    maybe: int | None
    items: list[bytes]
    pair: tuple[int, str]
    by_number: dict[int, float]
    by_pair: dict[tuple[int, int], str]
    choice: Literal["a", 1]
    colour: Colour
    time: dt.datetime
    day: dt.date
    anything: Any
    nested: list[Row]
    array: NDArray[Any]


def everything() -> list[Everything]:
    time = dt.datetime(1900, 1, 1, 1, 1, 1, 1, dt.timezone(dt.timedelta(hours=5, minutes=30)))
    plain = Everything(
        "", b"", 0, 0.0, False, None, [], (0, ""), {}, {}, "a", Colour.RED, dt.datetime(2024, 2, 29),
        dt.date.min, None, [], np.zeros(0),
    )  # fmt: skip
    odd = Everything(
        "é\0\U0001f600", bytes(range(256)), 2**64 - 1, float("nan"), True, -(2**63), [b"\xff"], (1, "1"),
        {1: float("-inf"), -1: -0.0}, {(1, 2): "x"}, 1, Colour.MIXED, time, dt.date.max,
        {1: (True, 1, 1.0), "1": [dt.date.max, np.arange(3)], b"1": None}, rows(2),
        np.arange(6, dtype=">i2").reshape(2, 3).T,
    )  # fmt: skip
    return [plain, odd]


def exactly(value: Any) -> Any:
    """Return a form of the value that is equal only if all types are too: 1, 1.0 and True differ."""
    if isinstance(value, np.ndarray):
        return "array", value.dtype, value.shape, value.tobytes()
    if dataclasses.is_dataclass(value):
        return {field.name: exactly(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(exactly, value))
    return type(value).__name__, brief(value) if isinstance(value, bytes | str) else repr(value)


def brief(value: bytes | str) -> str:
    """Stand in for a value that may be long. Where CI is set, pytest would diff it for many minutes."""
    if len(value) <= 60:
        return repr(value)
    data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
    return f"{value[:20]!r}... of length {len(value):,} and hash {xxh3_64_hexdigest(data)}"
