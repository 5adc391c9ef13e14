"""Documents packed into rows of one length."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from atdata import Dataset
from atdata.errors import ArgumentError, SchemaError, UnsupportedError
from atdata.kit import Block, Composite, Plan, plan_of, view
from atdata.kit.columns import narrowed
from atdata.kit.hooks import suggest
from atdata.kit.orders import Pick
from atdata.kit.reading import read_rows, views, whole_number
from atdata.kit.samples import KEY, Decoder, as_python, counted, describe, rebuild
from atdata.kit.shards import Fields, Ints, kernel
from atdata_batching import _measures
from atdata_batching._documents import ChunkedDocuments, SplitDocuments, WholeDocuments
from atdata_batching._packed_block import PackedBlock, exactly

_IDS = ("position_ids", "segment_ids")
LONGEST_ROW = 1 << 28
_PLANNING = 16
"""The most bytes of memory that planning takes for each sample. Only memory limits their number."""
_LABELS, _IGNORED = "labels", -100
"""Losses in torch and transformers leave out this label. Any other would teach the padding."""


def pack(
    dataset: Dataset[Any], fields: Any, length: int, split: bool, pad: Any, truncate: bool, overflow: str
) -> Dataset[Any]:
    if overflow not in ("error", "truncate", "chunk") or (truncate and overflow == "chunk"):
        raise ArgumentError(
            f"overflow must be 'error', 'truncate' or, without truncate=True, 'chunk'. It is {overflow!r}."
        )
    overflow = "truncate" if truncate else overflow
    plan, waste = _packed(plan_of(dataset), fields, length, split, pad, overflow)
    options = ", split=True" * bool(split) + f", overflow={overflow!r}" * (overflow != "error")
    return view(dataset, plan, f"pack({fields!r}, {length}{options}; {waste})")


def _packed(plan: Plan, fields: Any, length: int, split: bool, pad: Any, overflow: str) -> tuple[Plan, str]:
    """Return the packed plan, and in words what its rows waste."""
    names = [fields] if isinstance(fields, str) else list(fields) if isinstance(fields, Sequence) else []
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ArgumentError(f"pack takes a field's name, or a list of different names, not {fields!r}.")
    if taken := set(names).intersection(_IDS):
        raise ArgumentError(f"pack makes {taken.pop()!r} itself. Leave it out of the fields.")
    for name in pad if isinstance(pad, Mapping) else ():
        if name not in names:
            raise ArgumentError(f"pad names {name!r}, which is not packed.{suggest(str(name), names)}")
    length = whole_number("length", length, 1, LONGEST_ROW)
    _measures.check_measurable(
        plan, "pack", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _PLANNING
    )
    plan.check_seekable("pack")
    part = narrowed(plan, names, tokens=True)
    sizes = _measures.lengths(part, names)
    dtypes = _dtypes(part, names, sizes)
    pads = [as_python(pad.get(name, 0) if isinstance(pad, Mapping) else pad) for name in names]
    as_given = _padding(pads, dtypes)
    if _LABELS in names and not (isinstance(pad, Mapping) and _LABELS in pad):
        narrow = np.dtype(dtypes[at := names.index(_LABELS)])
        pads[at], dtypes[at] = (
            _IGNORED,
            "int64" if narrow == np.uint64 else np.promote_types(narrow, np.int8).name,
        )
    padding = _padding(pads, dtypes)
    for name, value, dtype, stored in zip(names, pads, dtypes, padding["pads"], strict=True):
        if stored is None:
            raise ArgumentError(
                f"{name!r} is of {dtype}, which can't be padded with {value!r}. Pad it with another number."
            )
    options: dict[str, Any] = {"length": length, "split": bool(split), "truncate": overflow == "truncate"}
    table = Packed([part], fields=names, **padding, **options, chunk=overflow == "chunk" and not split)
    table.lengths, table.released_arguments = sizes, {**table.arguments, **as_given}
    described = [{"name": name, "type": f"array[{dtype}]"} for name, dtype in table.dtypes.items()]
    cls = rebuild({"version": 1, "types": [{"name": "Packed", "fields": described}]})
    return Plan.of([table], Decoder.of(cls)), table.waste()


def _padding(values: list[Any], dtypes: list[str]) -> dict[str, Any]:
    """A value is saved as its bytes, since JSON has no NaN. One that its type can't hold is None."""
    arrays = (
        exactly([value], np.dtype(dtype)) if type(value) in (bool, int, float) else None
        for value, dtype in zip(values, dtypes, strict=True)
    )
    return {"dtypes": list(dtypes), "pads": [None if own is None else own.tobytes().hex() for own in arrays]}


def _dtypes(plan: Plan, names: list[str], sizes: NDArray[Any]) -> list[str]:
    """Those of the first document that isn't empty."""
    if not sizes.any():
        return ["int64"] * len(names)
    block = read_rows(plan, np.array([np.argmax(sizes > 0)]))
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
    chunk: bool = False


class Packed(Composite):
    operation = "pack"
    released_arguments: Mapping[str, Any] | None = None
    """Release 1.1 padded labels like any field, and its checkpoints know the pack by that."""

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
        chunk: bool,
    ) -> None:
        given = {"fields": fields, "dtypes": dtypes, "pads": pads} | ({"chunk": True} if chunk else {})
        self._chunk = chunk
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
        return _measures.lengths(self._part, list(self._pads))

    @cached_property
    def _rows(self) -> SplitDocuments | ChunkedDocuments | WholeDocuments:
        if self._split:
            return SplitDocuments(self.lengths, self._length)
        if self._chunk:
            return ChunkedDocuments(self.lengths, self._length, kernel.native)
        if not self._truncate and len(over := np.flatnonzero(self.lengths > self._length)):
            raise ArgumentError(
                f"{views.sample_at(self._part, over[0])} has {self.lengths[over[0]]:,} tokens, and a row "
                f"holds {self._length:,} ({len(over):,} of the samples are too long). Pass "
                "overflow='chunk' to cut them into pieces, overflow='truncate' to drop the rest, or "
                "split=True to join all samples and cut them into rows."
            )
        return WholeDocuments(self.lengths, self._length, kernel.native)

    @property
    def numbering(self) -> Hashable | None:
        return id(self)

    def count(self) -> int:
        return len(self._rows)

    def waste(self) -> str:
        room, tokens = self.count() * self._length, self._rows.tokens
        dropped = int(self.lengths.sum(dtype=np.int64)) - tokens
        cut = f", {counted(dropped, 'token')} dropped" if self._truncate and not self._split else ""
        return f"{(room - tokens) / max(room, 1):.1%} padding{cut}"

    def data_size(self) -> int:
        return max(len(self.lengths) * self._part.sample_size, self.count())

    def pieces(self, rows: Ints) -> list[tuple[Any, int, int]]:
        found = self._rows.pieces(rows)
        keys = read_rows(self._part, found.documents, frozenset()).keys_at(np.arange(len(found.documents)))
        return list(zip(keys, found.starts.tolist(), (found.starts + found.lengths).tolist(), strict=True))

    def read_children(self, rows: Ints, fields: Fields, strict: bool) -> Block:
        pieces = self._rows.pieces(rows)
        documents, again = np.unique(pieces.documents, return_inverse=True)
        block: Any = read_rows(self._part, documents, None, strict).take(again)
        table = np.stack([self.lengths[pieces.documents], pieces.starts, pieces.lengths], axis=1)
        return PackedBlock(pieces.counts, block, table, self._length, self._pads, self.dtypes)
