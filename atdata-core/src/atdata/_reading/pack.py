"""Documents packed into rows of one length."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from atdata import _kernel
from atdata._ints import Ints
from atdata._orders.packing import SplitDocuments, WholeDocuments
from atdata._orders.rows import Pick
from atdata._reading import columns, measures, scan
from atdata._reading.composite import Composite
from atdata._reading.options import whole_number
from atdata._reading.packed_block import PackedBlock, exactly
from atdata._reading.plan import Plan
from atdata._samples.decoder import Decoder
from atdata._samples.kinds import as_python
from atdata._samples.markers import KEY
from atdata._samples.mismatch import describe
from atdata._samples.rebuild import rebuild
from atdata._shards.block import Block, Fields
from atdata.errors import ArgumentError, SchemaError, UnsupportedError, _suggest

_IDS = ("position_ids", "segment_ids")
LONGEST_ROW = 1 << 28


def packed(plan: Plan, fields: Any, length: int, split: bool, pad: Any, truncate: bool) -> Plan:
    names = [fields] if isinstance(fields, str) else list(fields) if isinstance(fields, Sequence) else []
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ArgumentError(f"pack takes a field's name, or a list of different names, not {fields!r}.")
    if taken := set(names).intersection(_IDS):
        raise ArgumentError(f"pack makes {taken.pop()!r} itself. Leave it out of the fields.")
    for name in pad if isinstance(pad, Mapping) else ():
        if name not in names:
            raise ArgumentError(f"pad names {name!r}, which is not packed.{_suggest(str(name), names)}")
    length = whole_number("length", length, 1, LONGEST_ROW)
    measures.check_measurable(plan, "pack")
    plan.check_seekable("pack")
    part = columns.narrowed(plan, names, tokens=True)
    sizes = measures.lengths(part, names)
    dtypes = _dtypes(part, names, sizes)
    pads = [as_python(pad.get(name, 0) if isinstance(pad, Mapping) else pad) for name in names]
    for name, value, dtype in zip(names, pads, dtypes, strict=True):
        if type(value) not in (bool, int, float) or exactly([value], np.dtype(dtype)) is None:
            raise ArgumentError(
                f"{name!r} is of {dtype}, which can't be padded with {value!r}. Pad it with another number."
            )
    pads = [
        np.array([value], dtype).tobytes().hex() for value, dtype in zip(pads, dtypes, strict=True)
    ]  # JSON has no NaN.
    options = {"length": length, "split": bool(split), "truncate": bool(truncate)}
    table = Packed([part], fields=names, dtypes=dtypes, pads=pads, **options)  # type: ignore[arg-type]
    table.lengths = sizes
    table.count()
    described = [{"name": name, "type": f"array[{dtype}]"} for name, dtype in table.dtypes.items()]
    return Plan.of(
        [table], Decoder.of(rebuild({"version": 1, "types": [{"name": "Packed", "fields": described}]}))
    )


def _dtypes(plan: Plan, names: list[str], sizes: NDArray[Any]) -> list[str]:
    """Those of the first document that isn't empty."""
    if not sizes.any():
        return ["int64"] * len(names)
    block = scan.read(plan, np.array([np.argmax(sizes > 0)]))
    [sample] = block.samples()
    for name in names:
        if exactly(sample[name], None) is None:
            problem = f"field {name!r} is {describe(sample[name])}, and only numbers are packed"
            raise SchemaError(f"{block.where(0)}: {problem}.")
    return [np.asarray(sample[name]).dtype.name for name in names]


def pieces_of(plan: Plan, row: Ints) -> list[tuple[str, int, int]]:
    """Follow a row down through views, joins and edits, to the pack that it is of."""
    plan.length("pieces")
    while True:
        numbers, row = Pick(plan.rows, "select", rows=row).resolve(np.arange(1))
        if isinstance(part := plan.shards[numbers[0]], Packed):
            return part.pieces(row)
        if not ((origin := part.origin(KEY)) and origin.child):
            raise UnsupportedError(
                f"pieces tells what a packed row holds, and {part} is not packed. Call pack first."
            )
        plan = origin.child


class _Arguments(msgspec.Struct):
    fields: list[str]
    dtypes: list[Annotated[str, msgspec.Meta(pattern=r"^(bool|(u?int|float)[0-9]+)$")]]
    pads: list[str]
    length: Annotated[int, msgspec.Meta(ge=1, le=LONGEST_ROW)]
    split: bool
    truncate: bool


class Packed(Composite):
    operation = "pack"

    def __init__(
        self,
        parts: Sequence[Plan],
        *,
        fields: list[str],
        dtypes: list[str],
        pads: list[str],
        length: int,
        split: bool,
        truncate: bool,
    ) -> None:
        given = {"fields": fields, "dtypes": dtypes, "pads": pads}
        super().__init__(parts, given | {"length": length, "split": split, "truncate": truncate})
        [self._part], self._length, self._split, self._truncate = parts, length, split, truncate
        self._pads = {
            name: np.frombuffer(bytes.fromhex(pad), dtype)[0]
            for name, pad, dtype in zip(fields, pads, dtypes, strict=True)
        }
        self.dtypes = {name: pad.dtype for name, pad in self._pads.items()} | dict.fromkeys(
            _IDS, np.dtype(np.int32)
        )

    @classmethod
    def restored(cls, children: Sequence[Plan], arguments: Mapping[str, Any]) -> Packed:
        return cls(children, **msgspec.structs.asdict(msgspec.convert(arguments, _Arguments)))

    @cached_property
    def lengths(self) -> NDArray[Any]:
        return measures.lengths(self._part, list(self._pads))

    @cached_property
    def _rows(self) -> SplitDocuments | WholeDocuments:
        if self._split:
            return SplitDocuments(self.lengths, self._length)
        if not self._truncate and len(over := np.flatnonzero(self.lengths > self._length)):
            raise ArgumentError(
                f"{measures.sample_at(self._part, over[0])} has {self.lengths[over[0]]:,} tokens, and a row "
                f"holds {self._length:,} ({len(over):,} of the samples are too long). Pass split=True to go "
                "on in the next row, or truncate=True to drop the rest."
            )
        return WholeDocuments(self.lengths, self._length, _kernel.native)

    @property
    def numbering(self) -> Hashable | None:
        return id(self)

    def count(self) -> int:
        return len(self._rows)

    def data_size(self) -> int:
        return max(len(self.lengths) * self._part.sample_size, self.count())

    def pieces(self, rows: Ints) -> list[tuple[Any, int, int]]:
        found = self._rows.pieces(rows)
        keys = scan.read(self._part, found.documents, frozenset()).keys_at(np.arange(len(found.documents)))
        return list(zip(keys, found.starts.tolist(), (found.starts + found.lengths).tolist(), strict=True))

    def read_children(self, rows: Ints, fields: Fields, strict: bool) -> Block:
        pieces = self._rows.pieces(rows)
        documents, again = np.unique(pieces.documents, return_inverse=True)
        block: Any = scan.read(self._part, documents, None, strict).take(again)
        table = np.stack([self.lengths[pieces.documents], pieces.starts, pieces.lengths], axis=1)
        return PackedBlock(pieces.counts, block, table, self._length, self._pads, self.dtypes)
