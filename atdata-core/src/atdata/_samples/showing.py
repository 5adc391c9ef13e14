"""How samples print: as ever, but with a few words in place of a media file's bytes."""

from __future__ import annotations

import dataclasses
import reprlib
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from atdata._samples import extensions, files
from atdata._samples.markers import KEY
from atdata._samples.media import MediaType


def size_text(size: int) -> str:
    for power, unit in ((4, "TB"), (3, "GB"), (2, "MB"), (1, "kB")):
        if size >= 999.95 * 1000 ** (power - 1):
            return f"{size / 1000**power:,.1f} {unit}"
    return f"{size:,} B"


def describe_file(value: Any) -> str | None:
    """Return words such as "mp4 video, 640 x 360, 4.0 s, 1.2 MB" for the bytes of a media file."""
    known = files.format_of(value)
    if known is None or len(value) <= 32:
        return None
    size = size_text(len(value)) if len(value) >= 1000 else f"{len(value)} bytes"
    return f"{known.extensions[0]} {_about(bytes(value), known) or known.kind}, {size}"


def _about(file: bytes, known: files.Format) -> str | None:
    # A library may be missing, or the file broken. Its kind and size can be told all the same.
    for marker in extensions.current().field_types:
        with suppress(Exception):
            if (
                isinstance(marker, MediaType)
                and (marker.media == "picture") == (known.kind == "picture")
                and (words := marker.describe(file))
            ):
                return words
    return None


class _Words(str):
    def __repr__(self) -> str:
        return f"<{self}>"


def _short(value: Any, depth: int = 0) -> Any:
    """Return the value itself, unless it holds files."""
    if type(value) is bytes:
        return _Words(words) if (words := describe_file(value)) else value
    if type(value) in (list, tuple, dict) and depth < 4:
        before = list(value.values()) if type(value) is dict else value
        after = [_short(item, depth + 1) for item in before]
        if any(a is not b for a, b in zip(after, before, strict=True)):
            return dict(zip(value, after, strict=True)) if type(value) is dict else type(value)(after)
    return value


@reprlib.recursive_repr()
def dict_repr(self: Mapping[Any, Any]) -> str:
    fields = dict(self)
    short, key = _short(fields), self.get(KEY)
    media = short is not fields or not files.EXTENSIONS.isdisjoint(fields)
    return f"DictSample({({KEY: key} if media and key is not None else {}) | short!r})"


@reprlib.recursive_repr()
def _typed_repr(self: Any) -> str:
    if not dataclasses.is_dataclass(self):
        return object.__repr__(self)
    shown = (f"{f.name}={_short(getattr(self, f.name))!r}" for f in dataclasses.fields(self) if f.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def as_html(self: Any) -> str | None:
    """A notebook shows the repr where no plugin draws a page."""
    return extensions.html(self)


def prepare(cls: Any) -> None:
    """Give a sample type these ways to show itself, unless it has its own."""
    code = getattr(getattr(cls.__repr__, "__wrapped__", None), "__code__", None)
    if cls.__repr__ is object.__repr__ or (
        code and code.co_qualname.startswith(("__create_fn__.", "_typed_repr"))
    ):
        cls.__repr__ = _typed_repr
        if not hasattr(cls, "_repr_html_"):
            cls._repr_html_ = as_html


def is_pillow_image(value: Any) -> bool:
    """Whoever holds such a value has imported Pillow."""
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
