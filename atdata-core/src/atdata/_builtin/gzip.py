"""Gzip: one stream for any tool, with a full flush after each segment so that it can be entered there."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

from atdata._shards.compression import Compression
from atdata.hookspecs import hookimpl

_RAW, _GZIP = -15, 31
_LEVEL = 4  # The usual 6 saves 2% of a text shard, and takes four times as long on arrays of tokens.
_PIECE = 1 << 17  # Shards that are read side by side each hold a few.
_FEED = 1 << 17  # zlib copies what it leaves unconsumed, at every call.


class Gzip(Compression):
    name = "gzip"
    suffixes = (".tar.gz", ".tgz")
    header = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # No name and no time.

    def compress(self, segment: bytes) -> bytes:
        deflater = zlib.compressobj(_LEVEL, wbits=_RAW)
        return deflater.compress(segment) + deflater.flush(zlib.Z_FULL_FLUSH)

    def trailer(self, crc32: int, size: int) -> bytes:
        return b"\x03\x00" + struct.pack("<II", crc32, size % (1 << 32))  # An empty last block comes first.

    def inflate(self, segment: bytes, size: int) -> bytes:
        return zlib.decompressobj(_RAW).decompress(segment, size)

    def inflate_stream(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        inflater, begun = zlib.decompressobj(_GZIP), False
        for piece in pieces:
            if not begun and len(piece) > 1 and piece[:2] != self.header[:2]:
                raise ValueError("it is not gzip data")
            begun = True
            for at in range(0, len(piece), _FEED):
                data, out = piece[at : at + _FEED], b""
                while data or len(out) == _PIECE:
                    if inflater.eof:  # Joined files are one stream, and tapes pad it with zeros.
                        if not (data := data.lstrip(b"\0")):
                            break
                        inflater = zlib.decompressobj(_GZIP)
                    yield (out := inflater.decompress(data, _PIECE))
                    data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        if not inflater.eof:
            raise EOFError


@hookimpl
def atdata_compressions() -> list[Compression]:
    return [Gzip()]
