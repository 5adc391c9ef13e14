"""Reading a small file, and replacing it only if it is still what was read."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from atdata._storage.file import File
from atdata._storage.source import FileInfo, Source
from atdata.errors import DatasetExistsError, MissingFileError, ShardError


@dataclass(frozen=True)
class Seen:
    data: bytes
    info: FileInfo


def look(source: Source, url: str, limit: int) -> Seen | None:
    """Return the file as it is now, or None if there is none. A refusal is raised."""

    def read() -> Seen:
        file = File(source, url)
        return Seen(file.read_all(limit), file.info)

    with suppress(MissingFileError):
        for _ in range(8):
            with suppress(ShardError):  # It was replaced just now.
                return read()
        return read()
    return None


def swap(source: Source, url: str, old: Seen | None, data: bytes, limit: int) -> Seen | None:
    """Put `data` in the place of `old`, or return None if something else is there by now."""
    with suppress(DatasetExistsError):
        if old is None:
            source.create_new(url, data)
        # Where a source has no conditions, its versions may be too coarse to show a change.
        elif source.conditional_writes or look(source, url, limit) == old:
            return Seen(data, source.create_over(old.info, data))
    # This also finds a request that was sent twice, and was refused because of its own success.
    now = look(source, url, limit)
    return now if now is not None and now.data == data else None
