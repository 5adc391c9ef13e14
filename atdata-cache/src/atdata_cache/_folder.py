"""The cache on disk: one subfolder a location, a limit on their size, and eviction.

A subfolder holds `record.json` and at most one version of the file, `<tag>.part` or `<tag>.whole`. A file's
modification time is its last use. Records are tiny, and stay when their file is evicted. So do the
checksums of a file that has no ranges.
"""

from __future__ import annotations

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from atdata.kit.files import cache_home

PART, WHOLE = ".part", ".whole"
_TEMPORARY = ".tmp"
_ABANDONED = 3600 * 10**9

Spared = Callable[[str, int], bool]
"""Tells by a file's dataset and its last use whether it must stay."""


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a source last said of a file or a folder. It holds no secret."""

    url: str
    dataset: str = ""
    size: int | None = None
    version: str | None = None
    ranged: bool = True
    tag: str | None = None
    """Names the content of this version."""
    names: list[str] | None = None
    error: tuple[str, str] | None = None
    """The class and the message of the error that came instead."""


def read_record(entry: Path) -> Record | None:
    try:
        return msgspec.json.decode((entry / "record.json").read_bytes(), type=Record)
    except (OSError, msgspec.DecodeError):
        return None


def touch(file: int | Path) -> None:
    """Mark a file as used now. The kernel's own clock is too coarse to order two quick reads."""
    now = time.time_ns()
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(file, ns=(now, now))


@contextmanager
def temporary(entry: Path) -> Iterator[Path]:
    path = entry / f"{secrets.token_hex(8)}{_TEMPORARY}"
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


@dataclass(frozen=True)
class CacheFolder:
    root: Path

    @classmethod
    def at(cls, folder: str | os.PathLike[str] | None) -> CacheFolder:
        # The format's version is in the name, so releases that differ in it never meet.
        return cls((Path(folder).expanduser().absolute() if folder else cache_home()) / "remote-v1")

    def records(self) -> Iterator[tuple[Path, Record]]:
        for entry in self.root.glob("*/"):
            if record := read_record(entry):
                yield entry, record

    def remember(self, entry: Path, record: Record) -> None:
        """Store a record, and drop the content of any other version."""
        before = read_record(entry)
        if record == before:
            return
        entry.mkdir(parents=True, exist_ok=True)
        with temporary(entry) as path:
            path.write_bytes(msgspec.json.encode(record))
            path.replace(entry / "record.json")
        if before and before.tag not in (None, record.tag):
            with self._locked():
                for suffix in (PART, WHOLE):
                    (entry / f"{before.tag}{suffix}").unlink(missing_ok=True)
                self._set_used(None)

    def admit(
        self,
        path: Path,
        length: int,
        cap: int,
        spared: Spared,
        ready: Path | None = None,
    ) -> bool:
        """Make room for a file, and create it empty or from `ready`. Return False if there is no room."""
        with self._locked():
            if path.exists() or path.with_suffix(WHOLE).exists():
                return True
            used = self._used()
            if used is None or used + length > cap:
                used = self._evict(cap - length, cap // 50, spared)
            fits = used + length <= cap
            # Counted first: a count left too high by a kill only brings the next recount forward.
            self._set_used(used + length * fits)
            if fits:
                path.parent.mkdir(exist_ok=True)
                with temporary(path.parent) as empty:
                    if ready is None:
                        with empty.open("wb") as out:
                            out.truncate(length)
                    (ready or empty).replace(path)
                touch(path)
            return fits

    def complete(self, part: Path, descriptor: int) -> None:
        """Mark an open file as whole, unless it was evicted or completed meanwhile."""
        os.fsync(descriptor)
        with self._locked(), suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), part.stat()):
                part.replace(part.with_suffix(WHOLE))

    def remove(self, entries: list[Path]) -> None:
        with self._locked():
            self._set_used(None)
            for entry in entries:
                with suppress(FileNotFoundError):
                    shutil.rmtree(entry)

    def _evict(self, target: int, slack: int, spared: Spared) -> int:
        """Remove the least recently used files until `target` bytes are left, and return what is left."""
        files = []
        for path in self.root.glob("*/*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                if path.suffix in (PART, WHOLE):
                    files.append((status.st_mtime_ns, status.st_size, path))
                elif path.suffix == _TEMPORARY and time.time_ns() - status.st_mtime_ns > _ABANDONED:
                    path.unlink()
        used = sum(size for _, size, _ in files)
        victims = _oldest_first(files, spared) if used > target else []
        if used - sum(size for size, _ in victims) > target:
            return used
        for size, path in victims:
            # Small files go a few at a time, or each new one would cost a pass over the whole cache.
            if used <= target and used - size < target - slack:
                break
            path.unlink(missing_ok=True)
            used -= size
        return used

    def _used(self) -> int | None:
        try:
            return int((self.root / "used").read_text())
        except (OSError, ValueError):
            return None

    def _set_used(self, used: int | None) -> None:
        with temporary(self.root) as path:
            path.write_text("" if used is None else str(used))
            path.replace(self.root / "used")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / "lock").acquire(poll_interval=0.002):
            yield


def _oldest_first(files: list[tuple[int, int, Path]], spared: Spared) -> list[tuple[int, Path]]:
    """Offsets and manifests are read once, and needed offline for as long as their shards are held."""
    known = [(used, size, path, read_record(path.parent) or Record("")) for used, size, path in sorted(files)]
    latest = {record.dataset: used for used, _, _, record in known}
    ranked = []
    for used, size, path, record in known:
        if record.url.endswith((".offsets", ".columns", ".json")):
            used = latest[record.dataset] + 1
        if not spared(record.dataset, used):
            ranked.append((used, size, path))
    return [(size, path) for _, size, path in sorted(ranked)]
