"""Reading a Parquet file's footer, and the columns of one row group."""

from __future__ import annotations

import hashlib
import io
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import atdata
from atdata_parquet._schema import leaves_of, tightened

_MAGIC = b"PAR1"
_FIRST_GUESS = 16 << 10
"""Bytes at the end of a file that hold most footers."""
_HASHED_DATA = 4 << 10
"""Bytes before the footer. Files of the same numbers in another order may have one footer."""
_LARGEST_FOOTER = 256 << 20
_GAP = 256
_PIECE = 1 << 20
"""Bytes that are decoded at once. More would outgrow the processor's cache."""
_WIDTHS = {"BOOLEAN": 1, "INT64": 8, "INT96": 8, "DOUBLE": 8}


def _library(name: str) -> Any:
    return atdata.errors.require(name, extra="parquet", purpose="Reading Parquet")


@dataclass(frozen=True)
class _Footer:
    metadata: Any
    leaves: dict[str, range]
    """The numbers of the stored columns that make up each field."""


class Parquet(atdata.ShardFormat):
    name = "parquet"
    suffixes = (".parquet", ".parq", ".pq")

    def outline(self, file: atdata.RangedFile) -> atdata.Outline:
        pa, parquet = _library("pyarrow"), _library("pyarrow.parquet")
        end = _end_of(file)
        opened = parquet.ParquetFile(pa.BufferReader(end), arrow_extensions_enabled=True)
        metadata, schema = opened.metadata, opened.schema_arrow
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        if sum(group.num_rows for group in groups) != metadata.num_rows or any(
            g.num_rows < 0 for g in groups
        ):
            raise ValueError("its footer disagrees with itself about the number of rows")
        filled = [group for group in groups if group.num_rows]
        columns = [[group.column(number) for group in filled] for number in range(metadata.num_columns)]
        return atdata.Outline(
            schema=tightened(schema, columns),
            groups=[group.num_rows for group in groups],
            size=sum(_size(chunk) for chunks in columns for chunk in chunks),
            fingerprint=f"{file.size}-{hashlib.blake2b(end, digest_size=16).hexdigest()}",
            state=_Footer(metadata, leaves_of(schema)),
        )

    def read(
        self, file: atdata.RangedFile, outline: atdata.Outline, group: int, columns: Sequence[str]
    ) -> Any:
        pa, parquet, footer = _library("pyarrow"), _library("pyarrow.parquet"), outline.state
        stored = footer.metadata.row_group(group)
        chunks = [stored.column(number) for name in columns for number in footer.leaves[name]]
        opened = parquet.ParquetFile(
            _Fetched(file, _ranges(chunks)),
            metadata=footer.metadata,
            pre_buffer=False,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )
        rows = min(stored.num_rows, stored.num_rows * _PIECE // (sum(map(_size, chunks)) + 1) + 1)
        # Arrow's own threads would call back into Python, and atdata reads several groups at once anyway.
        return pa.Table.from_batches(list(opened.iter_batches(rows, [group], columns, use_threads=False)))


def _end_of(file: atdata.RangedFile) -> bytes:
    """Return the footer, with a little of what comes before it."""
    size = file.size
    end = file.read(max(size - _FIRST_GUESS, 0), size)
    if end.endswith(b"PARE"):
        raise atdata.errors.UnsupportedError(f"{file} is encrypted. Decrypt it first.")
    if end.startswith(b"version https://git-lfs"):
        raise atdata.ShardError(f"{file} is only Git's pointer to the data. Run `git lfs pull`.")
    if size < 12 or not end.endswith(_MAGIC):
        raise ValueError("it doesn't end as Parquet does, and may be cut short")
    length = int.from_bytes(end[-8:-4], "little") + 8
    if length > min(size - len(_MAGIC), _LARGEST_FOOTER):
        raise ValueError(f"its footer claims {length:,} bytes, more than the file has or 256 MiB")
    wanted = min(length + _HASHED_DATA, size)
    return file.read(size - wanted, size - len(end)) + end if wanted > len(end) else end[-wanted:]


def _size(chunk: Any) -> int:
    # Encodings make numbers far smaller than they are in memory.
    return max(chunk.total_uncompressed_size, chunk.num_values * _WIDTHS.get(chunk.physical_type, 4))


def _ranges(chunks: Sequence[Any]) -> list[tuple[int, int]]:
    """Return where column chunks lie, with neighbours joined."""
    spans = []
    for chunk in chunks:
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        spans.append((start, start + chunk.total_compressed_size))
    ranges: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if ranges and start <= ranges[-1][1] + _GAP:
            start, stop = ranges[-1][0], max(stop, ranges.pop()[1])
        ranges.append((start, stop))
    return ranges


class _Fetched(io.RawIOBase):
    """The file as pyarrow reads it, with the ranges that it will ask for at hand."""

    def __init__(self, file: atdata.RangedFile, ranges: list[tuple[int, int]]) -> None:
        self._file, self._ranges, self._pieces, self._at = file, ranges, file.read_many(ranges), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> Any:
        start, end = self._at, self._file.size
        self._at = stop = end if size < 0 else min(start + size, end)
        number = bisect_right(self._ranges, (start, end + 1)) - 1
        if number < 0 or stop > self._ranges[number][1]:  # Some old writers understate a chunk's size.
            return self._file.read(start, stop)
        first = self._ranges[number][0]
        return memoryview(self._pieces[number])[start - first : stop - first]
