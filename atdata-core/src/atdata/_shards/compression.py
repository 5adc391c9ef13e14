"""What a compression of whole shards has to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator


class Compression(ABC):
    """A format in which a tar is stored as segments that can each be inflated alone.

    A file is `header`, the segments, and `trailer`. Ordinary tools must read it as one stream.
    """

    name: str
    suffixes: tuple[str, ...]
    """How such shards' names end, as in `(".tar.gz", ".tgz")`. The first is used for writing."""
    header: bytes = b""

    @abstractmethod
    def compress(self, segment: bytes) -> bytes:
        """Compress a `segment`, always to the same bytes, and to at most 1% and 128 bytes more."""

    @abstractmethod
    def inflate(self, segment: bytes, size: int) -> bytes:
        """Inflate a `segment` that `compress` made. It has `size` bytes; never produce more."""

    @abstractmethod
    def inflate_stream(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """Inflate the `pieces` of anyone's file, a few megabytes at most at a time.

        Raise `EOFError` if it is cut short. Any other exception means that it is damaged.
        """

    def trailer(self, crc32: int, size: int) -> bytes:
        """Return what ends a file whose tar has this `crc32` and `size`: at most 128 bytes."""
        return b""
