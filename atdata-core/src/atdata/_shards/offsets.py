"""Where each sample of a shard lies, and its checksum. The format is described in docs/format.md."""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Protocol

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata._ints import Ints
from atdata._shards import tar
from atdata._shards.grouping import SingleMember
from atdata._shards.tar import Bytes
from atdata.errors import FormatError, ShardError

VERSION = 1
LARGEST_FILE = 8 << 30
SEGMENT = 128 << 10
"""Bytes of tar in a segment of a compressed shard, unless one sample alone is larger."""

_AT_ONCE = 1 << 16
_LONGEST_HEADER = 1 << 20
_MAGIC = b"atdoffs\n"
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


class _Header(msgspec.Struct):
    samples: _Count
    size: _Count
    solo: tuple[str, Annotated[int, msgspec.Meta(ge=tar.BLOCK, le=tar.MAX_SAMPLE)]] | None
    """The `SingleMember`, under its name in the file."""
    checksums: bool
    segments: _Count


class OffsetColumn(Protocol):
    """An array, or one that is read from disk as it is indexed."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


Columns = Callable[[int, str, int], OffsetColumn]
"""Gives the column of an offsets file that starts at a byte, and has a type and a length."""


def _pieces(column: OffsetColumn, size: int = _AT_ONCE, stop: int | None = None) -> Iterator[NDArray[Any]]:
    stop = len(column) if stop is None else stop
    return (column[at : min(at + size, stop)] for at in range(0, stop, size))


@dataclass
class Offsets:
    size: int
    """Of the shard as stored."""
    starts: OffsetColumn
    lengths: OffsetColumn
    """From a sample's first header to the end of its last member's data."""
    checksums: OffsetColumn | None
    single: SingleMember | None
    segment_words: OffsetColumn | None = None
    """The numbers of `segments`."""
    problem: str | None = None
    """What is wrong with the shard. Only `on_error="warn"` reads on."""
    lost: dict[int, str] = field(default_factory=dict)
    all_lost: bool = False
    guess: tuple[int, str] | None = None
    """The first row that stands for an unknown number of samples, and why."""

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: Ints) -> tuple[Ints, Ints, NDArray[np.uint64] | None]:
        """Return these rows' starts, lengths and checksums."""
        checksums = None if self.checksums is None else self.checksums[rows]
        return self.starts[rows], self.lengths[rows].astype(np.int64), checksums

    def row_at(self, byte: int) -> int:
        """Return the first row that starts at this byte of the tar or later."""
        return bisect_left(self.starts, byte)

    @property
    def segments(self) -> Ints | None:
        """For each segment, and for the end: its start in the file, its start in the tar, its checksum."""
        return None if self.segment_words is None else self.segment_words[:].reshape(-1, 3)

    @cached_property
    def data_size(self) -> int:
        """Bytes that the samples take in the tar."""
        blocks = ((some + (tar.BLOCK - 1)) // tar.BLOCK for some in _pieces(self.lengths))
        return tar.BLOCK * sum(int(some.sum(dtype=np.int64)) for some in blocks)

    @cached_property
    def longest(self) -> int:
        return max((int(some.max()) for some in _pieces(self.lengths)), default=0)

    @cached_property
    def digest(self) -> str | None:
        """Stands for the samples, however the shard is compressed."""
        if self.checksums is None:
            return None
        digest = xxhash.xxh3_128()
        for some in _pieces(self.checksums):
            digest.update(_stored(some, "<u8"))
        return digest.hexdigest()

    def dump(self) -> bytes:
        segments = self.segments
        count = 0 if segments is None else len(segments)
        header = _Header(len(self), self.size, self.single, self.checksums is not None, count)
        text = msgspec.json.encode(header)
        text += b" " * (-len(text) % 8)
        columns = [(self.starts, "<i8"), (self.checksums, "<u8"), (segments, "<i8"), (self.lengths, "<u4")]
        arrays = [_stored(column[:], dtype) for column, dtype in columns if column is not None]
        body = b"".join([_MAGIC, struct.pack("<II", VERSION, len(text)), text, *arrays])
        return body + xxhash.xxh3_64_digest(body)


def _stored(column: NDArray[Any], dtype: str) -> memoryview:
    return np.ascontiguousarray(column, dtype).reshape(-1).view(np.uint8).data


def segment_checksum(segment: Bytes) -> int:
    return xxhash.xxh3_64_intdigest(segment) >> 1


def parse(data: bytes, name: str) -> Offsets:
    return parse_columns(lambda at, dtype, count: np.frombuffer(data, dtype, count, at), len(data), name)


def parse_columns(columns: Columns, size: int, name: str) -> Offsets:
    """Verify a file of `size` bytes, a piece at a time."""
    data = columns(0, "u1", size)
    start = data[:12].tobytes()
    version = int.from_bytes(start[8:], "little")
    if start.startswith(_MAGIC) and version > VERSION:
        raise FormatError(
            f"{name} has format version {version}, and this release reads up to {VERSION}. Upgrade atdata."
        )
    try:
        checksum = xxhash.xxh3_64()
        for piece in _pieces(data, 1 << 20, size - 8):
            checksum.update(piece.data)
        if not start.startswith(_MAGIC) or checksum.digest() != data[-8:].tobytes():
            raise ValueError("it fails its checksum")
        return _checked(laid_out(columns, size))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ShardError(
            f"{name} is damaged: {error}. Copy it again, or delete it: the shard loads without it."
        ) from None


def laid_out(columns: Columns, size: int) -> Offsets:
    """Find the columns of a file, without verifying them."""
    data = columns(0, "u1", size)
    at = 16 + min(int.from_bytes(data[12:16].tobytes(), "little"), _LONGEST_HEADER)
    header = msgspec.json.decode(data[16:at].tobytes(), type=_Header)
    count = header.samples
    if at + count * (12 + 8 * header.checksums) + 24 * header.segments + 8 != size:
        raise ValueError("its length is wrong")

    def take(dtype: str, length: int) -> OffsetColumn:
        nonlocal at
        start, at = at, at + length * np.dtype(dtype).itemsize
        return columns(start, dtype, length)

    starts = take("<i8", count)
    checksums = take("<u8", count) if header.checksums else None
    segments = take("<i8", 3 * header.segments) if header.segments else None
    single = SingleMember(*header.solo) if header.solo else None
    return Offsets(header.size, starts, take("<u4", count), checksums, single, segments)


def _checked(offsets: Offsets) -> Offsets:
    """Refuse numbers that would make a reader allocate without bound, or read outside the shard."""
    segments, end = offsets.segments, offsets.size
    if segments is not None:
        steps, end = np.diff(segments[:, :2], axis=0), int(segments[-1, 1])
        inside = segments.min() >= 0 and segments[0, 1] == 0 and segments[-1, 0] <= offsets.size
        if not inside or not ((steps > 0) & (steps <= max(offsets.longest, SEGMENT) * 2)).all():
            raise ValueError("its segments are out of order")
    shortest, reached = offsets.single.skip if offsets.single else tar.BLOCK, 0
    for starts, lengths in zip(_pieces(offsets.starts), _pieces(offsets.lengths), strict=True):
        sized = shortest <= lengths.min() and offsets.longest <= tar.MAX_SAMPLE
        after, reached = starts.min() >= reached, int(starts.max()) + int(lengths[-1])
        if not (sized and after and reached <= end and (np.diff(starts) >= lengths[:-1]).all()):
            raise ValueError("its samples are out of order")
    return offsets
