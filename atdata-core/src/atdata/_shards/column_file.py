"""The file of a shard's columns. Each array is read and checked on its own. See docs/format.md."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Annotated, Any, Literal

import msgpack
import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata._samples import cells
from atdata._samples.cells import Cells, dtype_of
from atdata._samples.summary import Path

VERSION = 1
_MAGIC = b"atdcols\n"
_START = struct.Struct("<8sIIQ")
_FIRST_READ = 2048
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
_Whole = Annotated[int, msgspec.Meta(ge=-(1 << 63))]
_Stored = Literal["u1", "u2", "u4", "u8", "i8", "f4", "f8", "texts"]


class Unusable(Exception):
    """The file is damaged, of other samples, or of another version. It is then made again."""


class _Array(msgspec.Struct, frozen=True, omit_defaults=True):
    """Without a `type`, it has no bytes: its numbers go from `first` in steps of `step`."""

    first: _Whole = 0
    step: Literal[0, 1] = 0
    type: _Stored | None = None
    at: _Count = 0
    size: _Count = 0
    checksum: int = 0
    zlib: bool = False


class _Column(msgspec.Struct, frozen=True, omit_defaults=True):
    path: Path
    arrays: dict[str, _Array]
    whole: bool = False


class _Header(msgspec.Struct, frozen=True):
    shard: str
    samples: _Count
    patterns: list[tuple[str, ...]] | None
    columns: list[_Column]


def dump(
    shard: str,
    count: int,
    patterns: Iterable[tuple[str, ...]] | None,
    found: Iterable[tuple[Path, Cells, bool]],
) -> bytes:
    """`shard` stands for the samples. Each column says whether all within its maps has columns too."""
    pieces: list[bytes] = []
    columns, end = [], 0
    for path, column, whole in found:
        arrays, sparse = {}, len(column.present) > 1
        given: dict[str, Any] = {"form": column.forms, **dict(sorted(column.facts.items()))}
        for name, values in (given | ({"texts": column.texts} if column.texts else {})).items():
            array, data = _encoded(values)
            if sparse and len(data) > 2 * len(smaller := zlib.compress(data, 1)) and name != "texts":
                array, data = msgspec.structs.replace(array, zlib=True), smaller
            if data:
                checksum = xxhash.xxh3_64_intdigest(data)
                array = msgspec.structs.replace(array, at=end, size=len(data), checksum=checksum)
                pieces.append(data)
                end += len(data)
            if array != _Array() or name == "code":
                arrays[name] = array
        columns.append(_Column(path, arrays, whole))
    header = msgspec.json.encode(_Header(shard, count, None if patterns is None else list(patterns), columns))
    return b"".join(
        [_START.pack(_MAGIC, VERSION, len(header), xxhash.xxh3_64_intdigest(header)), header, *pieces]
    )


def _encoded(values: Any) -> tuple[_Array, bytes]:
    if isinstance(values, list):
        return _Array(type="texts"), msgpack.packb(values, unicode_errors="surrogatepass")
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            narrow = values.astype("<f4")
        exact = np.array_equal(narrow, values, equal_nan=True)
        return _Array(type="f4" if exact else "f8"), (narrow if exact else values.astype("<f8")).tobytes()
    if values.dtype == np.uint64:
        return _Array(type="u8"), values.astype("<u8").tobytes()
    lowest, highest = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    counting = highest - lowest == len(values) - 1 and bool((values[1:] > values[:-1]).all())
    if lowest == highest or counting:
        return _Array(lowest, 1 if lowest < highest else 0), b""
    width = np.min_scalar_type(highest - lowest).itemsize
    if width == 8:
        return _Array(type="i8"), values.astype("<i8").tobytes()
    name: Any = f"u{width}"
    return _Array(lowest, type=name), (values - lowest).astype(f"<{name}").tobytes()


class ColumnFile:
    """Raises `Unusable`, when it is opened or when an array is read."""

    def __init__(self, read: Callable[[int, int], bytes], size: int, shard: str) -> None:
        self._read, self._size, self._head = read, size, read(0, min(size, _FIRST_READ))
        try:
            magic, version, length, checksum = _START.unpack_from(self._head)
            if (magic, version) != (_MAGIC, VERSION):
                raise Unusable
            self._base = _START.size + length
            header = msgspec.json.decode(self._checked(_START.size, length, checksum), type=_Header)
        except (struct.error, msgspec.DecodeError, RecursionError):
            raise Unusable from None
        if header.shard != shard:
            raise Unusable
        self.count, self.patterns = header.samples, header.patterns
        self._columns = {column.path: column for column in header.columns}

    @staticmethod
    def of(data: bytes, shard: str) -> ColumnFile:
        return ColumnFile(lambda start, stop: data[start:stop], len(data), shard)

    def _checked(self, start: int, length: int, checksum: int) -> bytes:
        if (stop := start + length) > self._size:
            raise Unusable
        data = self._head[start:stop] if stop <= len(self._head) else self._read(start, stop)
        if xxhash.xxh3_64_intdigest(data) != checksum:
            raise Unusable
        return data

    def check(self) -> None:
        for array in (array for column in self._columns.values() for array in column.arrays.values()):
            if array.type:
                self._checked(self._base + array.at, array.size, array.checksum)

    def within(self, path: Path) -> list[str] | None:
        """Return the keys of a column's maps, or None if they are not all known."""
        if path in self._columns and not self._columns[path].whole:
            return None
        return [other[-1] for other in self._columns if other and other[:-1] == path]

    def cells(self, path: Path, wanted: Collection[str]) -> Cells:
        if path not in self._columns:
            return Cells.blank(self.count)
        arrays = self._columns[path].arrays
        short = "code" in arrays and not {"code", "size", "hash"}.isdisjoint(wanted)
        try:
            forms = self._array(arrays.get("form", _Array()), np.uint8)
            names = arrays.keys() & {*wanted, *["code"] * short}
            facts = {name: self._array(arrays[name], dtype_of(name)) for name in names}
            texts = self._texts(arrays["texts"]) if short else None
            if texts is not None and not 0 <= facts["code"].min() <= facts["code"].max() < len(texts):
                raise Unusable
        except (KeyError, OverflowError, TypeError, ValueError, zlib.error):
            raise Unusable from None
        found = Cells(forms, facts, texts)
        if max(found.present, default=0) > cells.LOST:
            raise Unusable
        return (found if short or cells.TEXT in found.present else Cells(forms, facts)).only(wanted)

    def _texts(self, array: _Array) -> list[str]:
        data = self._checked(self._base + array.at, array.size, array.checksum)
        texts: Sequence[Any] = msgpack.unpackb(data, unicode_errors="surrogatepass")
        if type(texts) is not list or set(map(type, texts)) != {str}:
            raise Unusable
        return texts

    def _array(self, array: _Array, dtype: Any) -> NDArray[Any]:
        if array.type is None and array.step:
            return np.arange(self.count, dtype=dtype) + dtype(array.first)
        if array.type is None and dtype is np.uint8:
            return np.broadcast_to(dtype(array.first), self.count)
        if array.type is None:
            return np.full(self.count, array.first, dtype)
        data = self._checked(self._base + array.at, array.size, array.checksum)
        data = zlib.decompressobj().decompress(data, 8 * self.count + 1) if array.zlib else data
        if len(stored := np.frombuffer(data, f"<{array.type}")) != self.count:
            raise Unusable
        return (
            np.add(stored, dtype(array.first), dtype=dtype)
            if array.first
            else stored.astype(dtype, copy=False)
        )
