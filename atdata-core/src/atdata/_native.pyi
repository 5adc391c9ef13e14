"""The compiled kernel. Its source is in `atdata-core/native`.

A function returns None where it isn't sure, and its twin then judges. `buffers` and `table` are those of a
`Spans`.
"""

from typing import Any, final

from _typeshed import ReadableBuffer

@final
class Gather:
    """Reads and verifies records: into one buffer or, with a `recipe`, on into batches.

    Each of `files` is a path, a size, a modification time or -1, whether it has checksums, and its number
    of records. A row of `table` is a record's start, its length, its place in the buffer, which this
    fills in, its checksum, and its row among the batches.

    `recipe` is the batch size, then `skip`, `names` and `codes` as for `columns`, and then for each array
    field the header that all must have, and a list of a buffer for each batch.

    `notes` is a zeroed column with a row for each block of the buffer. It is filled in for `headers`.
    """

    def __new__(
        cls,
        files: tuple[tuple[bytes, int, int, bool, int], ...],
        table: Any,
        recipe: Any = None,
        notes: Any = None,
        /,
    ) -> Gather: ...
    def start(self) -> None:
        """Begin on another thread."""
    def wait(self) -> None:
        """Read what is left."""
    def result(self, batch: int = 0, /) -> Any:
        """Return the buffer, or a batch's columns, with None for those of arrays."""

def characters(buffers: list[Any], table: Any, /) -> bytes:
    """Return the number of characters in each span of UTF-8, in 8 bytes."""

def checksums(buffers: list[Any], table: Any, widest: int = 512, /) -> bytes | None:
    """Return each span's XXH3, in 8 bytes. `widest` limits the bits of the vectors that compute it."""

def headers(data: ReadableBuffer, notes: Any = None, /) -> tuple[list[bytes], bytes, bytes] | None:
    """Return the members' names, a suffix that was taken off all of them, and their spans."""

def columns(buffers: list[Any], table: Any, skip: int, names: tuple[str, ...], codes: str, /) -> Any:
    """Return a column for each name. `native/columns.c` lists the codes."""

def fill_rows(keys: Any, room: int, size_bits: int, /) -> tuple[bytes, bytes]:
    """Return a column of ascending keys in the order in which rows take them, and where each row ends."""

def join(buffers: list[Any], table: Any, out: Any, /) -> bool:
    """Copy the spans into `out`, one after the other. Return whether they fill it exactly."""

def lists_of_numbers(values: Any, /) -> bool:
    """Whether this is a list of lists of ints and floats, none of them of a subclass."""

def stack(buffers: list[Any], table: Any, header: int, out: Any, /) -> bool:
    """Copy what follows each span's header into `out`, if all have one header and one length."""

def members(buffers: list[Any], table: Any, /) -> list[tuple[bytes, bytes]] | None:
    """Return each extension, with a start and a stop in each record: 0 and 0 where it has no such member.

    The first pair has no extension, and gives the places of the keys.
    """

def resize(
    pixels: Any, out: Any, box: tuple[float, float, float, float], flip: bool, widest: int = 512, /
) -> bool:
    """Fill `out` from a part of `pixels`, if both are (height, width, 1 or 3) bytes and the box fits."""

def jpeg(file: ReadableBuffer, shrink: int, left: int, top: int, out: Any, widest: int = 512, /) -> bool:
    """Fill `out` with a JPEG's pixels from a place on, at 1 / `shrink` of its size. Return if it was sure."""

def png(deflated: ReadableBuffer, width: int, out: Any, /) -> bool:
    """Fill `out` from a PNG's data after zlib's header, at one byte a pixel. Return if it was sure."""

def words(text: ReadableBuffer, bounds: Any, fold: Any, sums: Any, ends: Any, /) -> bool:
    """Fill in the running hashes of some texts' words, and where each text ends. Return if they fit."""

def min_hashes(sums: Any, ends: Any, factors: Any, out: Any, widest: int = 512, /) -> bool:
    """Fill in 128 least hashes, of 32 bits, over each text's runs of five words. Return if they fit."""

def find_runs(sums: Any, ends: Any, widths: Any, sieve: Any, wanted: Any, found: Any, /) -> bool:
    """Set a byte for each text that has a wanted run of one of the widths. Return if the sizes fit."""
