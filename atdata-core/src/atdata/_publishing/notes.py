"""What a job that can be resumed leaves in its stage: the work that it finished, and what it published."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from atdata._publishing import stages
from atdata._publishing.folder import Folder
from atdata._shards.manifest import LARGEST, ShardEntry, Split
from atdata._storage import urls
from atdata._storage.conditional import look
from atdata._storage.readahead import each
from atdata.errors import MissingFileError

T = TypeVar("T")
_VERSION = 1
_NOTE = re.compile(r"note-([\w-]+)\.json")


class _Note(msgspec.Struct):
    entries: list[ShardEntry]
    extra: Any
    version: int = _VERSION


class Receipt(msgspec.Struct, frozen=True):
    """Where in its split a write puts which shards."""

    position: int
    digests: list[str | None]
    version: int = _VERSION

    def is_in(self, split: Split | None) -> bool:
        there = split.shards[self.position : self.position + len(self.digests)] if split else None
        return there is not None and [entry.digest for entry in there] == self.digests


def write_note(folder: Folder, stage: str, task: str, entries: list[ShardEntry], extra: Any) -> None:
    if not _NOTE.fullmatch(name := f"note-{task}.json"):
        raise ValueError(f"{task!r} can't name a task")
    _write(folder, f"{stage}/{name}", _Note(entries, extra))


def read_notes(folder: Folder, stage: str) -> dict[str, tuple[list[ShardEntry], Any]]:
    """Return the notes whose shards are all still there, at their full size."""
    files = folder.below(stage)
    tasks = sorted(match[1] for path in files if (match := _NOTE.fullmatch(urls.name(path))))

    def is_whole(entry: ShardEntry) -> bool:
        with suppress(MissingFileError):
            listed = {entry.path, urls.offsets_of(entry.path)} <= files
            return listed and folder.source.stat(folder.at(entry.path)).size == entry.size
        return False

    def read(task: str) -> _Note | None:
        note = _read(folder, f"{stage}/note-{task}.json", _Note)
        return note if note and note.version == _VERSION and all(map(is_whole, note.entries)) else None

    found = zip(tasks, (map if folder.local else each)(read, tasks), strict=True)
    return {task: (note.entries, note.extra) for task, note in found if note}


def read_extra(folder: Folder, stage: str, task: str) -> Any:
    """Return the value of a note that lists no shards, or None."""
    note = _read(folder, f"{stage}/note-{task}.json", _Note)
    return note and note.extra


def write_receipt(folder: Folder, stage: str, receipt: Receipt) -> None:
    _write(folder, f"{stage}/{stages.RECEIPT}", receipt)


def read_receipt(folder: Folder, stage: str) -> Receipt | None:
    return _read(folder, f"{stage}/{stages.RECEIPT}", Receipt)


def _write(folder: Folder, path: str, value: msgspec.Struct) -> None:
    with folder.source.create(folder.at(path)) as out:
        out.write(msgspec.json.encode(value))


def _read(folder: Folder, path: str, kind: type[T]) -> T | None:
    seen = look(folder.source, folder.at(path), LARGEST)
    with suppress(msgspec.DecodeError):  # The work is then done again.
        return msgspec.json.decode(seen.data, type=kind) if seen else None
    return None
