"""Cached files whose source has no ranges. They are stored as they came, with checksums beside them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_digest

from atdata_cache._folder import temporary, touch

_PIECE = 256 << 10
_NAME = "checksums"


def note_checksums(download: Path, whole: Path) -> None:
    """Store those of a download that is about to become `whole`."""
    with download.open("rb") as file, temporary(whole.parent) as path:
        sums = b"".join(map(xxh3_64_digest, iter(lambda: file.read(_PIECE), b"")))
        path.write_bytes(whole.name.encode() + sums)
        path.replace(whole.with_name(_NAME))


def sound_pieces(whole: Path, start: int) -> Iterator[bytes | None]:
    """Yield a file from `start` on. None ends it early: the rest is missing or damaged, and is removed."""
    sums = None
    with suppress(OSError):
        noted, name = whole.with_name(_NAME).read_bytes(), whole.name.encode()
        sums = noted.removeprefix(name) if noted.startswith(name) else None
    with suppress(OSError), whole.open("rb") as file:
        touch(file.fileno())
        number = start // _PIECE
        file.seek(number * _PIECE)
        while sums is not None:
            piece = file.read(_PIECE)
            found = xxh3_64_digest(piece) if piece else b""
            if found != sums[8 * number : 8 * number + 8]:
                break
            if not piece:
                return
            yield piece[max(start - number * _PIECE, 0) :]
            number += 1
        whole.unlink()
    yield None
