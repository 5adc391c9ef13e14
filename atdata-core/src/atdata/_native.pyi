"""The compiled kernel. Its source is in `atdata-core/native`.

A function returns None where it isn't sure, and its twin then judges. `buffers` and `table` are those of a
`Spans`.
"""

from typing import Any, final

from _typeshed import ReadableBuffer

@final
class Gather:
    """Reads records into one buffer, and verifies them.

    Each of `files` is a path, a size, a modification time or -1, whether it has checksums, and its number
    of records. A row of `table` is a record's start, its length, its place in the buffer, which this
    fills in, and its checksum.
    """

    def __new__(cls, files: tuple[tuple[bytes, int, int, bool, int], ...], table: Any, /) -> Gather: ...
    def start(self) -> None:
        """Begin on another thread."""
    def wait(self) -> bytes | None:
        """Read what is left, and return the buffer, once."""

def checksums(buffers: list[Any], table: Any, vectors: bool = True, /) -> bytes | None:
    """Return each span's XXH3, in 8 bytes."""

def headers(data: ReadableBuffer, /) -> tuple[list[bytes], bytes, bytes] | None:
    """Return the members' names, a suffix that was taken off all of them, and their spans."""

def columns(buffers: list[Any], table: Any, skip: int, names: tuple[str, ...], codes: str, /) -> Any:
    """Return a column for each name. `native/columns.c` lists the codes."""

def stack(buffers: list[Any], table: Any, header: int, out: Any, /) -> bool:
    """Copy what follows each span's header into `out`, if all have one header and one length."""
