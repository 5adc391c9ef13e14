"""Reading a Parquet file's footer, and the columns of one row group."""

from __future__ import annotations

import hashlib
import io
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

import atdata
from atdata_arrow._parquet_chunks import groups_of
from atdata_arrow._parquet_schema import leaves_of, tightened

_OLDEST_PYARROW = 21
_OPTIONS = {"arrow_extensions_enabled": True, "coerce_int96_timestamp_unit": "us"}
"""In nanoseconds, Spark's 9999-12-31 would wrap round to 1816."""
_MAGIC = b"PAR1"
_FIRST_GUESS = 16 << 10
"""Bytes at the end of a file that hold most footers."""
_HASHED_DATA = 4 << 10
"""Bytes before the footer. Files of the same numbers in another order may have one footer."""
_LARGEST_FOOTER = 256 << 20
_GAP = 256
_PIECE = 1 << 20
"""Bytes that are decoded at once. More would outgrow the processor's cache."""
_RUN = 4 << 20
"""Bytes of one column that are read in one call. Each call costs as much as decoding 100 KB."""


def _libraries() -> tuple[Any, Any]:
    pa, parquet = (
        atdata.errors.require(name, extra="parquet", purpose="Reading Parquet")
        for name in ("pyarrow", "pyarrow.parquet")
    )
    # Another package may have brought an older one, whose errors would be taken for damage.
    if int(pa.__version__.partition(".")[0]) < _OLDEST_PYARROW:
        raise atdata.errors.NotInstalledError(
            f"Reading Parquet needs pyarrow {_OLDEST_PYARROW} or later, and this is {pa.__version__}. "
            "Run pip install --upgrade pyarrow."
        )
    return pa, parquet


@dataclass(frozen=True)
class _Footer:
    metadata: Any
    leaves: dict[str, range]
    """The numbers of the stored columns that make up each field."""
    spans: NDArray[np.int64]
    """The start, stop and size of each group's chunk of each stored column."""


class Parquet(atdata.ShardFormat):
    name = "parquet"
    suffixes = (".parquet", ".parq", ".pq")

    def outline(self, file: atdata.RangedFile) -> atdata.Outline:
        pa, parquet = _libraries()
        end = _end_of(file)
        opened = parquet.ParquetFile(pa.BufferReader(end), **_OPTIONS)
        metadata, schema = opened.metadata, opened.schema_arrow
        groups = groups_of(end[-8 - int.from_bytes(end[-8:-4], "little") : -8])
        columns = [[chunks[n] for rows, chunks in groups if rows] for n in range(metadata.num_columns)]
        spans = np.array([[chunk[:3] for chunk in chunks] for _, chunks in groups], np.int64)
        return atdata.Outline(
            schema=tightened(schema, columns),
            groups=[rows for rows, _ in groups],
            size=sum(chunk.size for chunks in columns for chunk in chunks),
            fingerprint=f"{file.size}-{hashlib.blake2b(end, digest_size=16).hexdigest()}",
            state=_Footer(metadata, leaves_of(schema), spans),
        )

    def read(
        self, file: atdata.RangedFile, outline: atdata.Outline, group: int, columns: Sequence[str]
    ) -> Any:
        return self.read_run(file, outline, [group], columns)

    def runs(self, outline: atdata.Outline, column: str) -> list[list[int]]:
        """Return the groups that have rows, in runs of which one `column` is small enough to read at once."""
        sizes = outline.state.spans[:, outline.state.leaves[column], 2].sum(1) if outline.groups else ()
        filled = [group for group, count in enumerate(outline.groups) if count]
        starts = np.cumsum(sizes) - sizes
        return [list(run) for _, run in groupby(filled, lambda group: starts[group] // _RUN)]

    def read_run(
        self, file: atdata.RangedFile, outline: atdata.Outline, groups: list[int], columns: Sequence[str]
    ) -> Any:
        (pa, parquet), footer = _libraries(), outline.state
        leaves = [number for name in columns for number in footer.leaves[name]]
        spans = footer.spans[groups][:, leaves].reshape(-1, 3).tolist()
        opened = parquet.ParquetFile(
            _Fetched(file, _ranges(spans)),
            metadata=footer.metadata,
            pre_buffer=False,
            page_checksum_verification=True,
            **_OPTIONS,
        )
        rows = sum(outline.groups[group] for group in groups)
        piece = _PIECE if len(groups) == 1 else 2 * _RUN
        rows = min(rows, rows * piece // (sum(size for _, _, size in spans) + 1) + 1)
        # Arrow's own threads would call back into Python, and atdata reads several groups at once anyway.
        return pa.Table.from_batches(list(opened.iter_batches(rows, groups, columns, use_threads=False)))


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


def _ranges(spans: list[list[int]]) -> list[tuple[int, int]]:
    """Return where column chunks lie, with neighbours joined."""
    ranges: list[tuple[int, int]] = []
    for start, stop, _ in sorted(spans):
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
