"""`from_arrays`: the rows of some arrays, as a part."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata import Dataset, SampleBatch, Schema, kit
from atdata.errors import ArgumentError
from atdata.kit.columns import Ask, Cells, cells_of
from atdata.kit.samples import Allocate, Decoder, Draws, Field, from_columns, rebuild
from atdata.kit.shards import Access, Fields, Ints
from atdata_arrays._holders import as_array, portable, row_bytes, rows_of

_SCALARS = {
    "b": "bool",
    "i": "int",
    "u": "int",
    "f": "float",
    "U": "str",
    "T": "str",
    "S": "bytes",
    "O": "any",
}
_PROBES, _PROBE_BYTES = 16, 1 << 20


def from_arrays(**arrays: Any) -> Dataset[Any]:
    """Return a dataset whose row i has item i of each array, in the field of that name.

    The `arrays` are NumPy's, memmaps, h5py datasets or zarr arrays, with first axes of one length. They are
    read when their rows are needed, and are not copied, so don't change them meanwhile.

    >>> atdata.from_arrays(x=[[1, 2], [3, 4]], y=[0, 1])[1]
    Row(x=array([3, 4]), y=1)
    """
    checked = {name: as_array(name, given) for name, given in arrays.items()}
    if len({array.shape[0] for array in checked.values()}) != 1:
        lengths = ", ".join(f"{name!r} has {array.shape[0]:,} rows" for name, array in checked.items())
        raise ArgumentError(
            "from_arrays takes arrays of one length by name, as in from_arrays(x=X, y=y). "
            f"{lengths or 'It got none'}."
        )
    return kit.dataset(Arrays(checked))


def _type_of(array: Any) -> str:
    dtype = array.dtype
    if dtype.kind in "OT" and len(array.shape) > 1:
        return "any"
    if len(array.shape) == 1 and dtype.kind in _SCALARS:
        return "str" if (dtype.metadata or {}).get("vlen") is str else _SCALARS[dtype.kind]
    return f"array[{dtype.name}]" if dtype.kind in "biufc" else "array"


def _values(array: Any, rows: Ints) -> Any:
    """Return a column, which is a list unless it is of numbers or of arrays."""
    found, kind = rows_of(array, rows), _type_of(array)
    if kind.startswith("array"):
        return found if found.ndim > 1 else [found[n, ...] for n in range(len(found))]
    return found if kind in ("bool", "int", "float") else found.tolist()


class Arrays(kit.Part):
    def __init__(self, arrays: dict[str, Any]) -> None:
        self._arrays, self._types = arrays, {name: _type_of(array) for name, array in arrays.items()}
        self._count: int = next(iter(arrays.values())).shape[0]
        self._row_bytes = max(sum(map(row_bytes, arrays.values())), 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Arrays, ({name: portable(array) for name, array in self._arrays.items()},)

    def __str__(self) -> str:
        return f"from_arrays({', '.join(self._arrays)})"

    @cached_property
    def schema(self) -> Schema:  # type: ignore[override]
        fields = [{"name": name, "type": kind} for name, kind in self._types.items()]
        return Schema.of(rebuild({"version": 1, "types": [{"name": "Row", "fields": fields}]}))

    @property
    def access(self) -> Access:
        chunks = (getattr(array, "chunks", None) or [1] for array in self._arrays.values())
        return "row" if all(own[0] == 1 for own in chunks) else "block"

    def count(self) -> int:
        return self._count

    def data_size(self) -> int:
        return self._count * self._row_bytes

    def fingerprint(self) -> str:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        """Small arrays are hashed whole, and large ones at evenly spread places."""
        run, digest = (
            _PROBE_BYTES // self._row_bytes + 1,
            xxhash.xxh3_128(repr((self._count, self._types)).encode()),
        )
        for start in range(0, self._count, max(run, self._count // _PROBES)):
            for array in self._arrays.values():
                found = rows_of(array, np.arange(start, min(start + run, self._count)))
                digest.update(repr(found.tolist()).encode() if found.dtype.kind in "OT" else found.tobytes())
        return digest.hexdigest()

    def cells(self, decoder: Decoder, field: Field | None, ask: Ask, build: bool) -> Cells | None:
        if field is None:
            return cells_of(np.arange(self._count), ask.wanted)
        kind, array = self._types.get(field.name), self._arrays.get(field.name)
        if not build or ask.keys or kind != field.kind.name or array is None or array.dtype == np.uint64:
            return None
        wide = {"bool": np.bool_, "int": np.int64, "float": np.float64}.get(kind)
        return cells_of(np.array(array[:], wide), ask.wanted) if wide else None

    def read(self, rows: Ints, fields: Fields) -> kit.Block:
        wanted = {name: array for name, array in self._arrays.items() if fields is None or name in fields}
        block = _Unread(wanted, self._types, rows)
        # Those in chunks are read now, while neighbours are still together.
        return block if all(isinstance(array, np.ndarray) for array in wanted.values()) else block.loaded()


@dataclass
class _Unread(kit.Block):
    """Rows by their numbers, so that each is copied once: from its array straight into a batch."""

    arrays: dict[str, Any]
    types: dict[str, str]
    rows: Ints

    def __reduce__(self) -> tuple[Any, ...]:
        return _same, (self.loaded(),)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> _Unread:
        return _Unread(self.arrays, self.types, self.rows[rows])

    def field_names(self) -> list[str]:
        return list(self.arrays)

    def loaded(self) -> kit.Block:
        columns = {name: _values(array, self.rows) for name, array in self.arrays.items()}
        return kit.Block.of(columns or {"": self.rows})

    def decode(self, places: Ints, decoder: Decoder | None, draws: Draws) -> list[Any]:
        return self.take(places).loaded().decode(np.arange(len(places)), decoder, draws)

    def decode_batch(
        self, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        layout, rows = decoder.layout, self.rows[places]
        fields = layout.fields if layout and layout.inert and not decoder.media else ()
        if not layout or not fields or not all(map(self._is_as_held, fields)):
            return self.take(places).loaded().decode_batch(np.arange(len(places)), decoder, allocate, draws)
        columns = {field.attribute: _column(self.arrays[field.name], rows, allocate) for field in fields}
        return from_columns(layout, columns, len(rows), {})

    def _is_as_held(self, field: Field) -> bool:
        if (array := self.arrays.get(field.name)) is None or field.batching or not array.dtype.isnative:
            return False
        return field.kind.name == self.types[field.name] and array.dtype.kind in "biuf"


def _column(array: NDArray[Any], rows: Ints, allocate: Allocate) -> Any:
    if array.ndim == 1:
        return np.asarray(array)[rows].tolist()
    out = allocate((len(rows), *array.shape[1:]), array.dtype)
    if array.flags.c_contiguous and array.flags.aligned:  # Any other, `take` would first copy whole.
        return np.asarray(array).take(rows, 0, out, "clip")
    out[...] = array[rows]
    return out


def _same(block: kit.Block) -> kit.Block:
    return block
