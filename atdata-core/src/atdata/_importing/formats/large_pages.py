"""Parquet columns of large values, read one page at a time.

Writers put up to 1,024 values in a page whatever their size, and pyarrow holds four copies of a page: its
dictionary, the stored bytes, and the inflated ones twice as their buffer grows. This holds two.
"""

from __future__ import annotations

import io
import zlib
from collections.abc import Iterator
from itertools import islice, repeat
from typing import IO, Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa

from atdata._importing.formats import thrift

LARGE_VALUE, LARGE_COLUMN = 16 << 10, 32 << 20

_CODECS = {0: None, 1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd"}
_ENCODINGS = {0, 2, 3, 8}
"""Plain, runs, and two names for a dictionary. All such numbers are those of parquet.thrift."""
_TYPES = (pa.binary(), pa.large_binary(), pa.string(), pa.large_string())
_DICTIONARY_PAGE, _SECOND_VERSION, _PLAIN = 2, 3, 0


class _Chunk(msgspec.Struct, array_like=True):
    """One column of one row group."""

    encodings: list[int]
    codec: int
    count: int
    inflated: int
    stored: int
    first_page: Annotated[int, msgspec.Meta(ge=1, lt=1 << 62)]
    dictionary_page: Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)] | None
    path: str


def _chunks(parquet: Any, file: IO[bytes], number: int) -> list[_Chunk]:
    """pyarrow tells this too, but aborts the process if that part of the footer is damaged."""
    try:
        file.seek(-8 - parquet.metadata.serialized_size, io.SEEK_END)
        columns = thrift.struct(file)[4][number][1]
        facts = (
            [*map(column[3].get, (2, 4, 5, 6, 7, 9, 11)), leaf.path]
            for column, leaf in zip(columns, parquet.schema, strict=True)
        )
        return msgspec.convert(list(facts), list[_Chunk])
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return []  # pyarrow's reader judges it.


def batches_of(parquet: Any, file: IO[bytes], number: int, size: int) -> Iterator[Any]:
    """Yield a row group's record batches, as `iter_batches` does."""
    group, schema = parquet.metadata.row_group(number), parquet.schema_arrow
    least = max(LARGE_COLUMN, LARGE_VALUE * group.num_rows)
    chunks = _chunks(parquet, file, number) if group.total_byte_size >= least else []
    paths, large = [chunk.path for chunk in chunks], {}
    for n, chunk in enumerate(chunks):
        known = chunk.inflated >= least and chunk.codec in _CODECS and _ENCODINGS.issuperset(chunk.encodings)
        if known and _is_simple(schema, chunk.path) and paths.count(chunk.path) == 1:
            large[chunk.path] = _values(file, chunk, parquet.schema.column(n).max_definition_level)
    if not large:
        yield from parquet.iter_batches(size, [number], use_threads=False)
        return
    others = [path for path in paths if path not in large]
    rest = parquet.iter_batches(size, [number], others, use_threads=False) if others else repeat(None)
    done = 0
    while done < group.num_rows:
        if (batch := next(rest, ...)) is ...:
            return
        count = min(size, group.num_rows - done) if batch is None else len(batch)
        taken = {path: list(islice(values, count)) for path, values in large.items()}
        if any(len(values) != count for values in taken.values()):
            raise OSError("a column has fewer values than there are rows")
        yield pa.RecordBatch.from_arrays([_column(field, batch, taken) for field in schema], schema=schema)
        done += count


def _is_simple(schema: Any, path: str) -> bool:
    """Whether a leaf is a column of bytes or text, or the bytes of one of HF datasets' files."""
    name, _, child = path.partition(".")
    if any("." in other for other in schema.names) or schema.names.count(name) != 1:
        return False
    kind = schema.field(name).type
    if not child:
        return kind in _TYPES
    return child == "bytes" and kind == pa.struct({"bytes": pa.binary(), "path": pa.string()})


def _column(field: Any, batch: Any, taken: dict[str, list[bytes | None]]) -> Any:
    if field.name in taken:
        return _array(taken[field.name], field.type)
    column = batch.column(field.name)
    if (files := taken.get(f"{field.name}.bytes")) is None:
        return column
    children = [_array(files, pa.binary()), column.field("path")]
    return pa.StructArray.from_arrays(children, fields=list(field.type), mask=column.is_null())


def _array(values: list[bytes | None], kind: Any) -> Any:
    """`pyarrow.array` would import pandas, which takes as much memory as a page."""
    valid = np.packbits([value is not None for value in values], bitorder="little")
    wide = kind in (pa.large_binary(), pa.large_string())
    offsets = np.cumsum([0, *(len(value or b"") for value in values)], dtype=np.int64 if wide else np.int32)
    buffers = map(pa.py_buffer, (valid, offsets, b"".join(filter(None, values))))
    return pa.Array.from_buffers(kind, len(values), list(buffers))


def _values(file: IO[bytes], chunk: _Chunk, present: int) -> Iterator[bytes | None]:
    """`present` is the definition level of a value that is not null."""
    at = min(filter(None, (chunk.dictionary_page, chunk.first_page)))
    end, dictionary = at + chunk.stored, list[memoryview]()
    try:
        while at < end:
            file.seek(at)
            header = thrift.struct(file)
            at = file.tell() + header[3]
            if not 0 <= header[3] <= chunk.stored or at > end:
                raise OSError("a page runs past the end of its column")
            if header[1] == _DICTIONARY_PAGE:
                dictionary = list(_plain(_page(file, header, chunk)[1], header[7][1]))
                continue
            second = header[1] == _SECOND_VERSION
            count, encoding = (header[8][1], header[8][4]) if second else (header[5][1], header[5][2])
            if not 0 <= count <= chunk.count:
                raise OSError("a page has more values than its column")
            if encoding == _PLAIN:  # A writer that has given up on the dictionary never goes back.
                dictionary.clear()
            levels, data = _page(file, header, chunk)
            if present and not second:
                length = 4 + int.from_bytes(data[:4], "little")
                levels, data = data[4:length], data[length:]
            there = [n == present for n in _numbers(levels, present.bit_length(), count)] if present else None
            filled = count if there is None else sum(there)
            values = (
                _plain(data, filled)
                if encoding == _PLAIN or not filled
                else map(dictionary.__getitem__, _numbers(data[1:], data[0], filled))
            )
            for valid in repeat(True, count) if there is None else there:
                yield bytes(next(values)) if valid else None
            del levels, data, values
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise OSError(f"a page of the column {chunk.path!r} is damaged ({error!r})") from error


def _page(file: IO[bytes], header: dict[int, Any], chunk: _Chunk) -> tuple[memoryview, memoryview]:
    """Return the levels that a page of the second version keeps apart, and the rest, inflated."""
    stored, more = memoryview(file.read(header[3])), header.get(8, {})
    if len(stored) != header[3] or (4 in header and zlib.crc32(stored) != header[4] % (1 << 32)):
        raise OSError(f"a page of the column {chunk.path!r} doesn't match its checksum or size")
    apart, codec = more.get(5, 0), _CODECS[chunk.codec]
    levels, data = memoryview(bytes(stored[:apart])), stored[apart:]
    if codec and more.get(7, True) and len(data):
        if not 0 <= header[2] - apart <= chunk.inflated:
            raise OSError("a page is larger than its column")
        data = memoryview(pa.decompress(data, header[2] - apart, codec, asbytes=True))
    return levels, data


def _plain(data: memoryview, count: int) -> Iterator[memoryview]:
    at = 0
    for _ in range(count):
        start = at + 4
        at = start + int.from_bytes(data[at:start], "little")
        if at > len(data):
            raise ValueError("a value runs past the end of its page")
        yield data[start:at]


def _numbers(data: memoryview, width: int, count: int) -> list[int]:
    """Decode runs of one number, and runs of numbers packed into `width` bits each."""
    numbers: list[int] = []
    source = pa.BufferReader(data)
    while len(numbers) < count:
        length, packed = divmod(thrift.varint(source), 2)
        if packed and width:
            bits = np.unpackbits(np.frombuffer(source.read(length * width), np.uint8), bitorder="little")
            numbers += (
                bits[: len(bits) // width * width].reshape(-1, width) @ (1 << np.arange(width))
            ).tolist()
        else:
            value = 0 if packed else int.from_bytes(source.read((width + 7) // 8), "little")
            numbers += [value] * min(length * 8 if packed else length, count)
    return numbers[:count]
