"""A cached file: its bytes in place, with holes while it is being filled, and then a checksum a page.

A page counts only if its checksum matches. So processes fill one file at once with no lock, and neither a
kill nor a power cut can leave a page that looks whole and is not.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from dataclasses import dataclass

from xxhash import xxh3_64_digest

PAGE = 64 << 10
_MARK = 8
_EMPTY = bytes(_MARK)
_BATCH = 64


def footprint(size: int) -> int:
    """Return the length on disk of a file of `size` bytes."""
    return size + _MARK * -(-size // PAGE)


def around(start: int, stop: int, size: int) -> tuple[int, int]:
    """Widen a range to whole pages. One near the end takes the rest: no reader asks for a tar's padding."""
    stop = -(-stop // PAGE) * PAGE
    return start - start % PAGE, size if size - stop < PAGE else stop


@dataclass(frozen=True)
class Pages:
    """An open file. Every range given to it starts and ends at a page's edge, or at `size`."""

    descriptor: int
    size: int

    def read(self, start: int, stop: int) -> tuple[bytes, int, int, bytes]:
        """Return the start of the range, the bounds of one gap that covers all missing pages, and the end."""
        marks = self._marks(start, stop)
        if not any(marks):
            return b"", start, stop, b""
        data = os.pread(self.descriptor, stop - start, start).ljust(stop - start, b"\0")
        missing = [page for page, mark in enumerate(_checksums(data)) if mark != _mark(marks, page)]
        if not missing:
            return data, stop, stop, b""
        first, last = missing[0] * PAGE, min((missing[-1] + 1) * PAGE, len(data))
        return data[:first], start + first, start + last, data[last:]

    def read_sound(self, starts: Sequence[int], lengths: Sequence[int]) -> list[bytes] | None:
        """Read any ranges, or return None if one of their pages is damaged. Neighbours share their pages."""
        pieces, data, low = [], b"", 0
        for start, length in zip(starts, lengths, strict=True):
            if length and not low <= start <= start + length <= low + len(data):
                low, high = start - start % PAGE, min(-(-(start + length) // PAGE) * PAGE, self.size)
                data = os.pread(self.descriptor, high - low, low)
                if len(data) != high - low or checksums(data) != self._marks(low, high):
                    return None
            pieces.append(data[start - low : start - low + length])
        return pieces

    def write(self, start: int, data: bytes) -> None:
        marks = checksums(data)
        for content, at in ((data, start), (marks, self.size + start // PAGE * _MARK)):
            if os.pwrite(self.descriptor, content, at) != len(content):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def whole(self) -> bool:
        """Tell whether every page is there and sound. Gaps are likeliest at the end, so look there first."""
        step = _BATCH * PAGE
        starts = range(0, self.size, step)
        if any(_EMPTY in self._marks(at, min(at + step, self.size)) for at in reversed(starts)):
            return False
        return all(self._sound(at, min(at + step, self.size)) for at in starts)

    def filled(self) -> int:
        """Return about how many bytes are there."""
        marks = self._marks(0, self.size)
        return min(PAGE * sum(_mark(marks, page) != _EMPTY for page in range(len(marks) // _MARK)), self.size)

    def _sound(self, start: int, stop: int) -> bool:
        return self.read(start, stop)[1] == stop

    def _marks(self, start: int, stop: int) -> bytes:
        count = -(-(stop - start) // PAGE)
        return os.pread(self.descriptor, count * _MARK, self.size + start // PAGE * _MARK)


def _mark(marks: bytes, page: int) -> bytes:
    return marks[page * _MARK : (page + 1) * _MARK]


def checksums(data: bytes) -> bytes:
    return b"".join(_checksums(data))


def _checksums(data: bytes) -> list[bytes]:
    view = memoryview(data)
    return [xxh3_64_digest(view[at : at + PAGE]) for at in range(0, len(data), PAGE)]
