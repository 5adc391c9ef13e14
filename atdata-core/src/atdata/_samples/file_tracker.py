"""Remembering which file each array was decoded from, so that a copy or an export can keep the file.

Arrays are recognised by their content. So a file follows its array through any function, join or batch that
leaves the array as it is, and never outlives a change to it, even one made in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash


@dataclass(frozen=True)
class StoredFile:
    """What a field's value was decoded from."""

    data: Any = field(repr=False)
    """The file's bytes. For a field with markers inside a list or a class, its whole stored value."""
    marker: str | None = None
    """The name of the marker that decoded it, or None for a picture that was decoded as it is."""
    moved: bool = False
    """Whether it and the fields linked to it were cropped or turned. Then all or none keep their files."""
    chosen_by: tuple[Any, ...] = ()
    """The values of the fields that chose a part of it, such as a start and an end."""


@dataclass(frozen=True)
class Undecoded:
    """Takes the place of an array in a sample that is only being copied."""

    file: StoredFile
    decode: Callable[[], Any]


class FileTracker:
    def __init__(self, *, may_defer: bool = False) -> None:
        self.may_defer = may_defer
        """Whether the caller takes `Undecoded` values."""
        self.deferred = False
        """Whether there may be some."""
        self.storing = False
        """Whether the functions have run, so that whatever is encoded now will be stored."""
        self._files: dict[tuple[Any, ...], list[tuple[int, StoredFile]]] = {}
        self._forms: set[tuple[Any, ...]] = set()

    @property
    def empty(self) -> bool:
        return not self._files and not self.deferred

    @contextmanager
    def active(self) -> Iterator[FileTracker]:
        token = current.set(self)
        try:
            yield self
        finally:
            current.reset(token)

    def note(self, array: Any, file: StoredFile, draw: int = 0) -> None:
        """A marker may give equal arrays for different files, so its row's `draw` tells them apart."""
        if type(array) is np.ndarray:
            self._forms.add((array.shape, array.dtype))
            self._files.setdefault((_content(array), draw), []).append((id(array), file))

    def file_of(self, value: Any, draw: int) -> StoredFile | None:
        if type(value) is Undecoded:
            return value.file
        if type(value) is not np.ndarray or (value.shape, value.dtype) not in self._forms:
            return None
        content = _content(value)
        found = self._files.get((content, draw)) or self._files.get((content, 0))
        return next((file for owner, file in found if owner == id(value)), found[0][1]) if found else None


current: ContextVar[FileTracker | None] = ContextVar("tracker", default=None)


def note_picture(pixels: Any, file: bytes | memoryview) -> None:
    if tracker := current.get():
        tracker.note(pixels, StoredFile(bytes(file)))


def _content(array: Any) -> tuple[Any, ...]:
    return (
        array.shape,
        array.dtype,
        xxhash.xxh3_128_digest(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data),
    )
