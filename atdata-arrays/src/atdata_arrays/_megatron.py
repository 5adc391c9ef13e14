"""Megatron's token files: a `.bin` of all tokens, and an `.idx` that says where each sequence lies."""

from __future__ import annotations

import re
import struct
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from atdata import RangedFile, Schema
from atdata.errors import FormatError, MissingFileError, ShardError, UnsupportedError
from atdata.kit import Block, Part
from atdata.kit.columns import ARRAY, Ask, Cells, cells_of
from atdata.kit.files import File, urls
from atdata.kit.samples import Borrowed, Decoder, Field, derived
from atdata.kit.shards import Fields, Ints, PartFormat

_HEADER = struct.Struct("<9sQBQQ")
"""The magic bytes, the version, the tokens' type, and the numbers of sequences and of documents."""
_MAGIC = b"MMIDIDX\0\0"
_DTYPES = dict(enumerate(("u1", "i1", "<i2", "<i4", "<i8", "<f8", "<f4", "<u2"), 1))
_FIELD, _AT_ONCE = "input_ids", 1 << 20


class Megatron(PartFormat):
    name = "Megatron"
    suffixes = (".idx",)

    def part(self, file: File) -> Part:
        return Sequences(file)


def bounds_in(index: RangedFile) -> tuple[np.dtype[Any], Ints]:
    """Return the tokens' type, and the token at which each sequence starts, followed by their number."""
    head = index.read(0, min(_HEADER.size, index.size))
    if not head.startswith(_MAGIC):
        raise FormatError(
            f"{index} is no index of Megatron's: it doesn't start with MMIDIDX. Check the path."
        )
    _, version, code, count, documents = _HEADER.unpack(head.ljust(_HEADER.size, b"\xff"))
    if index.size < _HEADER.size + 12 * count + 8 * documents:
        raise ShardError(f"{index} is cut short, at {index.size:,} bytes. Copy or download it again.")
    if version != 1 or code not in _DTYPES:
        raise FormatError(
            f"{index} has version {version} and tokens of type {code}, and only version 1 with types 1 to 8 "
            "is known. Write the tokens with write_dataset."
        )
    dtype, bounds = np.dtype(_DTYPES[code]), np.zeros(count + 1, np.int64)
    for start in range(0, count, _AT_ONCE):
        stop, places = min(start + _AT_ONCE, count), _HEADER.size + 4 * count
        spans = [(_HEADER.size + 4 * start, _HEADER.size + 4 * stop), (places + 8 * start, places + 8 * stop)]
        lengths, offsets = map(np.frombuffer, index.read_many(spans), ("<i4", "<i8"))
        bounds[start + 1 : stop + 1] = bounds[start] + np.cumsum(lengths, dtype=np.int64)
        if len(odd := np.flatnonzero((lengths < 0) | (offsets != bounds[start:stop] * dtype.itemsize))):
            raise ShardError(
                f"{index} is damaged: the length or the offset of sequence {start + odd[0]:,} is impossible. "
                "Copy it again, or make it anew."
            )
    return dtype, bounds


class Sequences(Part):
    file: File
    arguments = {"format": Megatron.name}  # noqa: RUF012

    def __init__(self, file: File) -> None:
        self.file = file
        self._tokens = File(file.source, re.sub(r"(?i)\.idx(?=$|\?)", ".bin", file.url, count=1))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        return Schema.of(derived("Tokens", (Borrowed(_FIELD, "ragged"),)))

    @property
    def opened(self) -> bool:
        return "_index" in vars(self)

    @cached_property
    def _index(self) -> tuple[np.dtype[Any], Ints]:
        if not self.file.ranged:
            raise UnsupportedError(
                f"{self} is served without ranges, so it can't be read in place. Download it."
            )
        dtype, bounds = bounds_in(RangedFile(self.file))
        try:
            size = self._tokens.info.size
        except MissingFileError:
            name = urls.name(self._tokens.url)
            raise MissingFileError(
                f"{self} needs its tokens in {name}, which is not there. Put it beside it."
            ) from None
        if size != (expected := int(bounds[-1]) * dtype.itemsize):
            raise ShardError(
                f"{self._tokens} has {size or 0:,} bytes, and {self} describes {expected:,}. One of them is "
                "cut short or of other data; copy both again."
            )
        return dtype, bounds

    def count(self) -> int:
        return len(self._index[1]) - 1

    def data_size(self) -> int:
        return max(int(self._index[1][-1]) * self._index[0].itemsize, self.count())

    def sizes(self, rows: Ints) -> Ints:
        dtype, bounds = self._index
        return (bounds[rows + 1] - bounds[rows]) * dtype.itemsize + 1

    def fingerprint(self) -> str:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        return xxhash.xxh3_128_hexdigest(self._index[1].astype("<i8", copy=False).data) + self._tokens.probe()

    def cells(self, decoder: Decoder, field: Field | None, ask: Ask, build: bool) -> Cells | None:
        """The index has the lengths, so a pack is planned without reading a token."""
        count = self.count()
        if field is None:
            return cells_of(np.arange(count), ask.wanted)
        if field.name != _FIELD or ask.keys or not ask.wanted <= {"size", "axes", "int", "float"}:
            return None
        facts = {"size": np.diff(self._index[1]), "axes": np.broadcast_to(np.int64(1), count)}
        return Cells(np.broadcast_to(np.uint8(ARRAY), count), facts).only(ask.wanted)

    def read(self, rows: Ints, fields: Fields) -> Block:
        dtype, bounds = self._index
        starts, stops = bounds[rows], bounds[rows + 1]
        # Neighbours are read at once.
        firsts = np.flatnonzero(np.append(True, starts[1:] != stops[:-1]))
        spans = np.stack([starts[firsts], stops[np.append(firsts[1:], len(rows)) - 1]], 1) * dtype.itemsize
        tokens = np.frombuffer(b"".join(RangedFile(self._tokens).read_many(spans.tolist())), dtype)
        return Block.of({_FIELD: np.split(tokens, np.cumsum(stops - starts)[:-1])})
