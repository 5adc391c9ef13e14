"""Making offsets by scanning a shard, once for all processes of a machine."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from atdata._shards import offsets as offsets_file
from atdata._shards.compression import Compression
from atdata._shards.forward_reader import ForwardReader
from atdata._shards.offsets import Offsets
from atdata._shards.scan import Scan
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.home import cache_home
from atdata._storage.local import LocalSource
from atdata.errors import AtdataError

_WORTH_CACHING = 128 << 10
"""Bytes of a local shard."""


def scan(file: File, compression: Compression | None, *, checksums: bool) -> Offsets:
    columns: tuple[list[Any], ...] = (
        [np.empty(0, np.int64)],
        [np.empty(0, np.uint32)],
        [np.empty(0, np.uint64)],
    )
    singles, count = set(), 0
    lost: dict[int, str] = {}
    spoiled = guess = None
    for found in Scan(ForwardReader(file, compression), headers_only=not checksums):
        columns[0].append(found.starts)
        columns[1].append((found.stops - found.starts).astype(np.uint32))
        if checksums:
            columns[2].append(found.records(0, count).checksums())
        lost |= {count + number: problem for number, problem in found.lost.items()}
        spoiled = spoiled or (found.lost[0] if found.spoils_all else None)
        singles.add(found.single)
        count += len(found.starts)
        guess = guess or ((count - 1, lost[count - 1]) if found.open_ended else None)
    if spoiled:
        return all_lost(count, spoiled, guess=(0, spoiled))
    starts, lengths, sums = map(np.concatenate, columns)
    single = singles.pop() if len(singles) == 1 else None
    problem = lost[min(lost)] if lost else None
    size = file.info.size or 0
    return Offsets(
        size, starts, lengths, sums if checksums else None, single, None, problem, lost, guess=guess
    )


def all_lost(count: int, problem: str, guess: tuple[int, str] | None = None) -> Offsets:
    starts, lengths = np.broadcast_to(np.int64(0), count), np.broadcast_to(np.uint32(0), count)
    return Offsets(0, starts, lengths, None, None, None, problem, all_lost=True, guess=guess)


def once(file: File, probe: str, scan: Callable[[], Offsets]) -> Offsets:
    """Keep the scan of a plain tar in the cache folder, under all that could show a change."""
    info = file.info
    if file.local and (info.size or 0) <= _WORTH_CACHING:
        return scan()
    changed = os.stat(info.url).st_ctime_ns if file.local else 0
    place = (urls.identity(info.url), file.source.endpoint)
    facts = (place, info.size, info.version, changed, probe, offsets_file.VERSION)
    path = cache_home() / "offsets" / xxhash.xxh3_128_hexdigest(ascii(facts).encode())
    if (found := _kept(path)) is not None:
        return found
    with _alone(path.with_suffix(".lock")):
        if (found := _kept(path)) is not None:
            return found
        found = scan()
        if not found.problem:
            with suppress(OSError), LocalSource().create(str(path)) as out:  # It only saves time.
                out.write(found.dump())
    return found


def _kept(path: Path) -> Offsets | None:
    with suppress(OSError, AtdataError):
        return offsets_file.parse(path.read_bytes(), str(path))
    return None


@contextmanager
def _alone(lock: Path) -> Iterator[None]:
    """Wait for whoever is at the same work. Where that can't be done, the work is only done twice."""
    from filelock import FileLock  # Slow to import.

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(lock))
            stack.callback(lock.unlink, missing_ok=True)
        yield
