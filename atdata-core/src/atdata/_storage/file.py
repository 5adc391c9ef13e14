"""One file of one source, as the layers above read it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import xxhash

from atdata._storage import urls
from atdata._storage.local import DiskCopy, DiskSource, LocalSource
from atdata._storage.readahead import BUDGET, RANGE, ReadAhead
from atdata._storage.source import FileInfo, Source
from atdata.errors import FormatError, ShardError

# Small enough to stay in the processor's cache while it is checked and decoded.
_LOCAL_PIECE = 2 << 20
_PROBE = 16 << 10


class File:
    """A location whose version is fixed on first use, so that reads never mix two versions."""

    __slots__ = ("_info", "source", "url")

    def __init__(self, source: Source, url: str) -> None:
        self.source, self.url = source, url
        self._info: FileInfo | None = None

    def __str__(self) -> str:
        return urls.redact(self.url)

    def __repr__(self) -> str:
        return f"File({str(self)!r})"

    @property
    def info(self) -> FileInfo:
        if self._info is None:
            self._info = self.source.stat(self.url)
        return self._info

    @property
    def local(self) -> bool:
        """Whether the location is a local path. Orders may depend on this."""
        return isinstance(self.source, LocalSource)

    @property
    def on_disk(self) -> bool:
        """Whether reads are quick enough to need no read-ahead. Orders must not depend on this."""
        return self.local or (isinstance(self.source, DiskSource) and self.source.holds(self.info))

    @property
    def ranged(self) -> bool:
        return self.info.ranged and self.info.size is not None

    def afresh(self) -> File:
        """Return the same location, with its version not yet fixed."""
        return File(self.source, self.url)

    def offsets_file(self) -> File:
        """Return where the offsets lie, if this is a shard."""
        return File(self.source, urls.offsets_of(self.url))

    def follow(self) -> bool:
        """Go to where a writer has moved it, and tell whether there is such a place."""
        return False

    def read(self, start: int, stop: int) -> bytes:
        data = self.source.read(self.info, start, stop)
        if len(data) != stop - start:
            raise ShardError(
                f"{self}: asked for {stop - start:,} bytes at {start:,}, and "
                f"{type(self.source).__name__} gave {len(data):,}. Check the file, and load it again."
            )
        return data

    def read_many(self, starts: Sequence[int], lengths: Sequence[int]) -> list[bytes]:
        """Read several ranges, one after the other."""
        if isinstance(self.source, DiskSource):
            return self.source.read_many(self.info, starts, lengths)
        return [self.read(start, start + length) for start, length in zip(starts, lengths, strict=True)]

    def disk_copy(self) -> DiskCopy | None:
        """Return where this version lies whole on this disk, for a reader that is about to open it."""
        if isinstance(self.source, DiskSource) and self.ranged:
            return self.source.disk_copy(self.info)
        return None

    def probe(self) -> str:
        """Hash up to nine pieces spread over the file. Checkpoints and indexes keep this for good."""
        size = self.info.size or 0
        starts = range(0, size, max(_PROBE, size // 8))
        pieces = self.read_many(starts, [min(_PROBE, size - start) for start in starts])
        return xxhash.xxh3_128_hexdigest(b"".join(pieces))

    def read_all(self, limit: int) -> bytes:
        """Read a small file, refusing one of more than `limit` bytes."""
        pieces, total = [], self.info.size or 0
        if total <= limit:
            total = 0
            for piece in self.source.stream(self.info):
                pieces.append(piece)
                total += len(piece)
                if total > limit:
                    break
        if total > limit:
            raise FormatError(f"{self} is over the limit of {limit:,} bytes for such a file. Check the path.")
        return b"".join(pieces)

    def stream(self, start: int = 0, budget: int = BUDGET) -> Iterator[bytes]:
        """Return the bytes from `start` on, in pieces. A remote file starts arriving at once."""
        if not self.ranged:
            return self.source.stream(self.info, start)
        size = self.info.size or 0
        on_disk = self.on_disk
        step = min(_LOCAL_PIECE if on_disk else RANGE, max(budget, _PROBE))
        reads = (partial(self.read, at, min(at + step, size)) for at in range(start, size, step))
        if on_disk:
            return (read() for read in reads)
        return ReadAhead(((step, read) for read in reads), budget)
