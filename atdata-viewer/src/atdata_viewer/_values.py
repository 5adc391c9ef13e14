"""Values as JSON for the page. It holds only text and numbers, and the page asks for files by their path."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from typing import Any

import numpy as np

import atdata_media
from atdata.errors import ArgumentError
from atdata.kit.samples import (
    as_python,
    class_name,
    describe_file,
    fields_of,
    format_of,
    is_pillow_image,
    is_sample_type,
    size_text,
)
from atdata_cli.thumbnails import as_pixels

Json = dict[str, Any]
Path = tuple[int, ...]
"""The place of a field in its sample, and then of each item in the one before."""
_SPEAKERS = (("role", "content"), ("from", "value"), ("speaker", "text"), ("role", "text"))
_SHOWN_NUMBERS = 12


@dataclass(frozen=True)
class Limits:
    characters: int
    items: int
    depth: int

    @property
    def within(self) -> Limits:
        return Limits(max(self.characters // 4, 240), max(self.items // 2, 4), self.depth - 1)


BRIEF, WHOLE = Limits(400, 8, 2), Limits(40_000, 100, 3)


def items_of(value: Any) -> Sequence[Any] | None:
    if isinstance(value, Mapping) or is_sample_type(type(value)):
        return list(fields_of(value).values())
    return value if isinstance(value, list | tuple) else None


def value_at(values: Mapping[Any, Any], path: Sequence[int]) -> Any:
    value: Any = values
    for place in path:
        if (items := items_of(value)) is None or not 0 <= place < len(items):
            raise ArgumentError("The sample has no such value.")
        value = items[place]
    return value


def file_in(value: Any) -> Any:
    """Other libraries keep a file as a dict of its `bytes` and its `path`."""
    held = isinstance(value, Mapping) and value.keys() <= {"bytes", "path"} and value.get("bytes")
    return held if type(held) is bytes and format_of(held) else value


def is_wave(value: Any) -> bool:
    """Other libraries keep decoded sound as a dict of its `array` and its `sampling_rate`."""
    return (
        isinstance(value, Mapping)
        and value.keys() <= {"array", "sampling_rate", "path"}
        and isinstance(value.get("array"), np.ndarray | list)
        and type(rate := value.get("sampling_rate")) is int
        and rate > 0
    )


def shown(value: Any, path: Path, limits: Limits, classes: Sequence[str] = (), start: int = 0) -> Json:
    """`start` is the first character or item to give, for a value that was cut."""
    value = file_in(as_python(value))
    if classes and isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "iu":
        value = value.tolist()
    if value is None:
        return {"kind": "none"}
    if isinstance(value, Enum | dt.date):
        return {"kind": "word", "text": str(value.name) if isinstance(value, Enum) else value.isoformat()}
    if isinstance(value, bool):
        return {"kind": "word", "text": str(value)}
    if class_name(value, classes) is not None:
        return {"kind": "label", "text": classes[value], "number": value}
    if isinstance(value, int | float):  # JavaScript would round a large int, and JSON has no NaN.
        return {"kind": "number", "text": repr(value) if limits.depth >= WHOLE.depth else number_text(value)}
    if isinstance(value, str):
        text = value[start : start + limits.characters]
        return {"kind": "text", "path": path, "text": text, "stop": start + len(text), "length": len(value)}
    if isinstance(value, bytes):
        return _file(value, path, limits, start)
    if isinstance(value, np.ndarray):
        return _array(value, path)
    if is_pillow_image(value):
        return {
            "kind": "picture",
            "path": path,
            "size": value.size,
            "words": f"{value.mode} picture, {value.width} x {value.height}",
        }
    if is_wave(value):
        seconds = len(value["array"]) / value["sampling_rate"]
        return {
            "kind": "sound",
            "path": path,
            "words": f"sound, {value['sampling_rate']:,} Hz, {seconds:,.1f} s",
        }
    if (items := items_of(value)) is None:
        return {"kind": "word", "text": repr(value)[: limits.characters]}
    return _nested(value, items, path, limits, classes, start)


def number_text(number: Any) -> str:
    return f"{number:.6g}" if isinstance(number, float) else str(number)


def _file(data: bytes, path: Path, limits: Limits, start: int) -> Json:
    if (known := format_of(data)) and (words := describe_file(data)):
        found = {"kind": known.kind, "path": path, "words": words}
        if known.kind == "picture":
            with suppress(Exception):  # The request for the picture tells what is wrong with it.
                header = atdata_media.Picture().header(memoryview(data)) or {}
                found["size"] = header["width"], header["height"]
        elif known.kind == "video" and " sound, " in words:  # A container of video may hold sound alone.
            found["kind"] = "sound"
        return found
    with suppress(UnicodeDecodeError):  # Such as an SVG or HTML member, which stays text.
        if data and b"\0" not in data[:4096] and len(data) <= 1 << 24:
            return shown(data.decode(), path, limits, start=start) | {
                "words": f"bytes, {size_text(len(data))}"
            }
    return {
        "kind": "bytes",
        "path": path,
        "words": size_text(len(data)),
        "text": data[:24].hex(" ") + " …" * (len(data) > 24),
    }


def _array(array: Any, path: Path) -> Json:
    found: Json = {
        "kind": "array",
        "path": path,
        "words": f"{array.dtype}[{', '.join(map(str, array.shape))}]",
    }
    first = [str(number_text(own))[:40] for own in array.flat[:_SHOWN_NUMBERS].tolist()]
    found["text"] = ", ".join(first) + ", …" * (array.size > len(first))
    if array.size and (array.dtype.kind in "biuf" or "float" in array.dtype.name):
        numbers = array if array.dtype.kind in "biuf" else array.astype(np.float32)
        gaps = int(np.isnan(numbers).sum()) if numbers.dtype.kind == "f" else 0
        if gaps < array.size:
            ends = (number_text(end(numbers, axis=None).item()) for end in (np.fmin.reduce, np.fmax.reduce))
            found["range"] = " to ".join(ends)
        found["gaps"] = gaps
    if array.size and (pixels := as_pixels(array[0] if array.ndim == 4 else array)) is not None:
        height, width = pixels.shape[:2]
        # A table of features is drawn too, but is no reason to show the dataset as a grid.
        likely = pixels.ndim == 3 or array.dtype in (np.uint8, bool) or height == width
        found |= {"size": (width, height), "kind": "picture" if likely else "array", "array": True}
    return found


def _nested(
    value: Any, items: Sequence[Any], path: Path, limits: Limits, classes: Sequence[str], start: int
) -> Json:
    places = range(len(items))[start : start + (limits.items if limits.depth > 0 else 0)]
    found: Json = {"path": path, "length": len(items), "stop": start + len(places)}
    if items is not value:
        names = islice(fields_of(value), start, None)
        entries = [
            (str(name)[:200], shown(items[n], (*path, n), limits.within))
            for n, name in zip(places, names, strict=False)
        ]
        return found | {"kind": "map", "entries": entries}
    if items and (speaker := _speaker_in(items)):
        return found | {
            "kind": "chat",
            "items": [_turn(items[n], speaker, (*path, n), limits) for n in places],
        }
    return found | {
        "kind": "list",
        "items": [shown(items[n], (*path, n), limits.within, classes) for n in places],
    }


def _speaker_in(items: Sequence[Any]) -> tuple[str, str] | None:
    """Return the names under which each item has who speaks and what is said, if it is a chat."""
    if not all(isinstance(item, Mapping) or is_sample_type(type(item)) for item in items):
        return None
    turns = list(map(fields_of, items))
    for who, what in _SPEAKERS:
        if all(isinstance(turn.get(who), str | Enum) for turn in turns) and any(
            what in turn for turn in turns
        ):
            return who, what
    return None


def _turn(item: Any, speaker: tuple[str, str], path: Path, limits: Limits) -> Json:
    turn = fields_of(item)
    parts = {
        name: shown(value, (*path, place), limits.within)
        for place, (name, value) in enumerate(islice(turn.items(), 50))
        if value is not None
    }
    return {
        "role": parts.pop(speaker[0], {}).get("text", "")[:100],
        "content": parts.pop(speaker[1], None),
        "entries": [(str(name)[:200], value) for name, value in parts.items()],
    }
