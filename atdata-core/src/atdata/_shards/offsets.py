"""Where each sample of a shard lies, and its checksum. The format is described in docs/format.md."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata._ints import Ints
from atdata._shards import tar
from atdata._shards.grouping import Solo
from atdata._shards.tar import Bytes
from atdata.errors import FormatError, ShardError

VERSION = 1
LARGEST_FILE = 8 << 30
SEGMENT = 128 << 10
"""Bytes of tar in a segment of a compressed shard, unless one sample alone is larger."""

_MAGIC = b"atdoffs\n"
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


class _Header(msgspec.Struct):
    samples: _Count
    size: _Count
    solo: tuple[str, Annotated[int, msgspec.Meta(ge=tar.BLOCK, le=tar.MAX_SAMPLE)]] | None
    checksums: bool
    segments: _Count


@dataclass
class Offsets:
    size: int
    """Of the shard as stored."""
    starts: NDArray[np.int64]
    lengths: NDArray[np.uint32]
    """From a sample's first header to the end of its last member's data."""
    checksums: NDArray[np.uint64] | None
    solo: Solo | None
    segments: NDArray[np.int64] | None = None
    """For each segment, and for the end: its start in the file, its start in the tar, its checksum."""
    problem: str | None = None
    """What is wrong with the shard. Only `on_error="warn"` reads on."""
    lost: dict[int, str] = field(default_factory=dict)
    all_lost: bool = False

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: Ints) -> tuple[Ints, Ints, NDArray[np.uint64] | None]:
        """Return these rows' starts, lengths and checksums."""
        checksums = None if self.checksums is None else self.checksums[rows]
        return self.starts[rows], self.lengths[rows].astype(np.int64), checksums

    @cached_property
    def data_size(self) -> int:
        """Bytes that the samples take in the tar."""
        return int(self.lengths.sum(dtype=np.int64) + (-self.lengths % tar.BLOCK).sum(dtype=np.int64))

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    @cached_property
    def digest(self) -> str | None:
        """Stands for the samples, however the shard is compressed."""
        return None if self.checksums is None else xxhash.xxh3_128_hexdigest(_stored(self.checksums, "<u8"))

    def dump(self) -> bytes:
        count = 0 if self.segments is None else len(self.segments)
        header = _Header(len(self), self.size, self.solo, self.checksums is not None, count)
        text = msgspec.json.encode(header)
        text += b" " * (-len(text) % 8)
        columns = [
            (self.starts, "<i8"),
            (self.checksums, "<u8"),
            (self.segments, "<i8"),
            (self.lengths, "<u4"),
        ]
        arrays = [_stored(column, dtype) for column, dtype in columns if column is not None]
        body = b"".join([_MAGIC, struct.pack("<II", VERSION, len(text)), text, *arrays])
        return body + xxhash.xxh3_64_digest(body)


def _stored(column: NDArray[Any], dtype: str) -> memoryview:
    return np.ascontiguousarray(column, dtype).reshape(-1).view(np.uint8).data


def segment_checksum(segment: Bytes) -> int:
    return xxhash.xxh3_64_intdigest(segment) >> 1


def parse(data: bytes, name: str) -> Offsets:
    version = int.from_bytes(data[8:12], "little")
    if data.startswith(_MAGIC) and version > VERSION:
        raise FormatError(
            f"{name} has format version {version}, and this release reads up to {VERSION}. Upgrade atdata."
        )
    try:
        if not data.startswith(_MAGIC) or xxhash.xxh3_64_digest(memoryview(data)[:-8]) != data[-8:]:
            raise ValueError("it fails its checksum")
        return _checked(_parse(data))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ShardError(
            f"{name} is damaged: {error}. Copy it again, or delete it: the shard loads without it."
        ) from None


def _parse(data: bytes) -> Offsets:
    at = 16 + int.from_bytes(data[12:16], "little")
    header = msgspec.json.decode(data[16:at], type=_Header)
    count = header.samples
    if at + count * (12 + 8 * header.checksums) + 24 * header.segments + 8 != len(data):
        raise ValueError("its length is wrong")

    def take(dtype: str, length: int) -> Any:
        nonlocal at
        column = np.frombuffer(data, dtype, length, at)
        at += column.nbytes
        return column

    starts = take("<i8", count)
    checksums = take("<u8", count) if header.checksums else None
    segments = take("<i8", 3 * header.segments).reshape(-1, 3) if header.segments else None
    solo = Solo(*header.solo) if header.solo else None
    return Offsets(header.size, starts, take("<u4", count), checksums, solo, segments)


def _checked(offsets: Offsets) -> Offsets:
    """Refuse numbers that would make a reader allocate without bound, or read outside the shard."""
    starts, segments, end = offsets.starts, offsets.segments, offsets.size
    if segments is not None:
        steps, end = np.diff(segments[:, :2], axis=0), int(segments[-1, 1])
        inside = segments.min() >= 0 and segments[0, 1] == 0 and segments[-1, 0] <= offsets.size
        if not inside or not ((steps > 0) & (steps <= max(offsets.longest, SEGMENT) * 2)).all():
            raise ValueError("its segments are out of order")
    if len(starts):
        shortest = offsets.solo.skip if offsets.solo else tar.BLOCK
        sized = shortest <= offsets.lengths.min() and offsets.longest <= tar.MAX_SAMPLE
        inside = starts.min() >= 0 and int(starts.max()) + int(offsets.lengths[-1]) <= end
        if not (sized and inside and (np.diff(starts) >= offsets.lengths[:-1]).all()):
            raise ValueError("its samples are out of order")
    return offsets
