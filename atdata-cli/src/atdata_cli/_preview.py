"""A short look at a dataset, in words, for the notebook and the terminal."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterator
from enum import Enum
from itertools import islice
from typing import Any

import numpy as np

from atdata.kit.samples import SampleLayout, describe_file, fields_of, is_pillow_image, is_sample_type

# Control codes, lone surrogates, line separators, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out, as Python would, the characters that a terminal obeys or a page hides."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def field_types(layout: SampleLayout | None, samples: list[Any]) -> dict[str, str]:
    """Return the name of each field's type: as declared, or else as these samples have it."""
    if layout is not None:
        return {field.name: field.kind.name for field in layout.fields}
    seen: dict[str, dict[str, None]] = {}
    for sample in samples:
        for name, value in cells_of(sample).items():
            seen.setdefault(name, {})[_type_name(value)] = None
    return {name: " | ".join(types) for name, types in seen.items()}


def _type_name(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"array[{value.dtype}]"
    return "None" if value is None else type(value).__name__


def cells_of(sample: Any) -> dict[str, Any]:
    named = isinstance(sample, dict) or is_sample_type(type(sample))
    return {str(name): value for name, value in fields_of(sample).items()} if named else {"value": sample}


def summary(value: Any, width: int) -> str:
    """Return one printable line of at most `width` characters. A huge value takes no longer."""
    text = value[: width + 1] if type(value) is str else ""
    for piece in () if type(value) is str else _pieces(value, width):
        text += piece
        if len(text) > width:
            break
    text = printable(text)
    return text if len(text) <= width else text[: width - 1] + "…"


def words_for(value: Any, file: bytes | None, width: int) -> str:
    """Like `summary`, for a value that may have been decoded from a media file."""
    words = describe_file(file) if not isinstance(value, bytes) else None
    return summary(f"<{words}> {summary(value, width)}" if words else value, width)


def _pieces(value: Any, width: int) -> Iterator[str]:
    if isinstance(value, Enum):
        yield str(value.name)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}[{', '.join(map(str, value.shape))}]"
        if value.ndim <= 1 and value.size:
            yield ": " + ", ".join(map(_number, value.flat[:6])) + ", …" * (value.size > 6)
    elif isinstance(value, bytes):
        yield repr(value) if len(value) <= 16 else f"<{describe_file(value) or f'{len(value):,} bytes'}>"
    elif isinstance(value, dict) or is_sample_type(type(value)):
        yield "{"
        for number, (name, item) in enumerate(fields_of(value).items()):
            yield f"{', ' * bool(number)}{str(name)[:width]}: "
            yield from _pieces(item, width)
        yield "}"
    elif isinstance(value, list | tuple):
        yield "["
        for number, item in enumerate(islice(value, width)):
            yield ", " * bool(number)
            yield from _pieces(item, width)
        yield "]"
    elif is_pillow_image(value):
        yield f"{value.mode} picture, {value.width} x {value.height}"
    elif isinstance(value, str):
        yield repr(value[:width])
    else:
        yield value.isoformat() if isinstance(value, dt.date) else str(value)


def _number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, np.floating) else str(value)
