"""New values of one field, for some rows or for all."""

from __future__ import annotations

import base64
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import msgpack
import msgspec
import numpy as np
import xxhash

from atdata.kit.shards import Ints

LARGEST = 256 << 20
"""Bytes of one field's values that an index takes into a record."""


class SavedPatch(msgspec.Struct, frozen=True):
    """Each text is Base64 of zlib. `rows` holds the differences between row numbers, or is null for all."""

    rows: str | None
    type: Literal["<i8", "<f8", "|b1", "msgpack"]
    values: str


@dataclass(frozen=True, eq=False)
class Patch:
    rows: Ints | None
    """They ascend. None stands for all."""
    values: Any
    """As a shard would store them: a list, or an array of int64, float64 or truth values."""

    def at(self, rows: Ints) -> tuple[Ints, Any]:
        """Return the places among `rows` that it has a value for, and those values."""
        if self.rows is None:
            return np.arange(len(rows)), taken(self.values, rows)
        found = self.rows.searchsorted(rows)
        places = (self.rows.take(found, mode="clip") == rows).nonzero()[0]
        return places, taken(self.values, found[places]) if len(places) else []

    def then(self, newer: Patch) -> Patch:
        if newer.rows is None:
            return newer
        alike = isinstance(self.values, np.ndarray) and set(map(type, newer.values)) == {
            type(self.values[0].item())
        }
        if self.rows is None and alike and np.array(newer.values).dtype == self.values.dtype:
            values = self.values.copy()
            values[newer.rows] = newer.values
            return Patch(None, values)
        mine = np.arange(len(self.values)) if self.rows is None else self.rows
        rows, first = np.unique(np.concatenate([newer.rows, mine]), return_index=True)
        return Patch(
            None if self.rows is None else rows, taken([*listed(newer.values), *listed(self.values)], first)
        )

    @cached_property
    def _stored(self) -> tuple[bytes, Any, Any]:
        rows = b"" if self.rows is None else np.diff(self.rows, prepend=0).astype("<i8").tobytes()
        if isinstance(self.values, np.ndarray):
            return rows, self.values.dtype.str, self.values.view(np.uint8).data
        return rows, "msgpack", msgpack.packb(self.values)

    @cached_property
    def digest(self) -> str:
        rows, kind, values = self._stored
        return f"{kind} {xxhash.xxh3_128_hexdigest(rows)} {xxhash.xxh3_128_hexdigest(values)}"

    @property
    def size(self) -> int:
        return len(self._stored[2])

    def __reduce__(self) -> tuple[Any, ...]:
        return Patch, (self.rows, self.values)

    def saved(self) -> SavedPatch:
        rows, kind, values = self._stored
        return SavedPatch(None if self.rows is None else _packed(rows), kind, _packed(values))

    @staticmethod
    def restored(saved: SavedPatch, count: int) -> Patch:
        data = _unpacked(saved.values, LARGEST)
        values = (
            msgpack.unpackb(data, strict_map_key=False)
            if saved.type == "msgpack"
            else np.frombuffer(data, saved.type)
        )
        rows = (
            None
            if saved.rows is None
            else np.cumsum(np.frombuffer(_unpacked(saved.rows, 8 * len(values)), "<i8"))
        )
        sound = rows is None or (len(rows) and (np.diff(rows, prepend=-1, append=count) > 0).all())
        if (
            not sound
            or type(values) not in (list, np.ndarray)
            or len(values) != (count if rows is None else len(rows))
        ):
            raise ValueError("its edits don't suit its rows")
        return Patch(rows, values)


def taken(values: Any, places: Ints) -> Any:
    return values[places] if isinstance(values, np.ndarray) else [values[n] for n in places.tolist()]


def listed(values: Any) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else values


def _packed(data: Any) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def _unpacked(text: str, most: int) -> bytes:
    inflater = zlib.decompressobj()
    data = inflater.decompress(base64.b64decode(text, validate=True), most + 1)
    if len(data) > most or not inflater.eof:
        raise ValueError(f"its edits are cut short, or take over {most:,} bytes")
    return data
