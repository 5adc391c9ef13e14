"""Zstandard (RFC 8878): each segment of a shard is one frame."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import atdata

_MAGIC = 0xFD2FB528
_SKIPPABLE = range(0x184D2A50, 0x184D2A60)
_REPEATED_BYTE = 1
_LARGEST_WINDOW = 128 << 20


class Zstd(atdata.Compression):
    name = "zstd"
    suffixes = (".tar.zst", ".tzst", ".tar.zstd")

    def compress(self, segment: bytes) -> bytes:
        return _library().ZstdCompressor(level=3, write_checksum=True).compress(segment)

    def inflate(self, segment: bytes, size: int) -> bytes:
        # Not `decompress`, which allocates whatever size the frame claims.
        return _library().ZstdDecompressor().stream_reader(segment).read(size)

    def inflate_stream(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        # The library either bounds its output or tells that a stream is cut, never both. Feeding it one
        # block at a time does both, since a block inflates to 128 KiB at most.
        stream, decompressor = _Stream(pieces), _library().ZstdDecompressor()
        while True:
            magic = stream.take(4)
            if _number(magic) in _SKIPPABLE:
                stream.skip(_number(stream.take(4)))
            elif _number(magic) == _MAGIC:
                yield from _frame(magic, stream, decompressor.decompressobj())
            else:
                raise ValueError("it is not zstd data")
            if stream.ended():
                return


def _frame(magic: bytes, stream: _Stream, inflater: Any) -> Iterator[bytes]:
    header = magic + stream.take(1)
    header += stream.take(_library().frame_header_size(header) - len(header))
    frame = _library().get_frame_parameters(header)
    if frame.window_size > _LARGEST_WINDOW:
        raise ValueError(
            f"it needs a window of {frame.window_size:,} bytes, and the limit is {_LARGEST_WINDOW:,} "
            "(if zstd made it with --long, compress it again without)"
        )
    inflater.decompress(header)
    last = False
    while not last:
        start = stream.take(3)
        last, kind, size = bool(start[0] & 1), start[0] >> 1 & 3, _number(start) >> 3
        yield inflater.decompress(start + stream.take(1 if kind == _REPEATED_BYTE else size))
    if frame.has_checksum:
        yield inflater.decompress(stream.take(4))
    if not inflater.eof:
        raise ValueError("a frame doesn't end with its last block")


class _Stream:
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._held = filter(None, pieces), memoryview(b"")

    def ended(self) -> bool:
        self._held = self._held or memoryview(next(self._pieces, b""))
        return not self._held

    def take(self, count: int) -> bytes:
        return b"".join(self._parts(count))

    def skip(self, count: int) -> None:
        for _ in self._parts(count):
            pass

    def _parts(self, count: int) -> Iterator[memoryview]:
        while count:
            if self.ended():
                raise EOFError
            part, self._held = self._held[:count], self._held[count:]
            count -= len(part)
            yield part


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _library() -> Any:
    return atdata.errors.require("zstandard", extra="codecs", purpose="The compression 'zstd'")
