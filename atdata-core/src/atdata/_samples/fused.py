"""Batches that the kernel fills as it reads, so that an array is copied once, from the processor's cache."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from atdata._samples import npy
from atdata._samples.batch import SampleBatch, from_columns
from atdata._samples.columns import ARRAY, DECLINED, SCALAR_CODES, Transposer, values
from atdata._samples.decoder import Decoder
from atdata._samples.layout import Field, SampleLayout
from atdata._samples.spans import Spans
from atdata._samples.stacking import Allocate

_LONGEST_REST = 2048
"""Bytes of a sample outside its arrays. Those are copied once more on this way."""


@dataclass(frozen=True)
class FusedDecoder:
    """How to make batches of records whose arrays are like those of an example."""

    layout: SampleLayout
    transposer: Transposer
    size: int
    skip: int
    arrays: dict[int, tuple[bytes, npy.Header]]
    allocate: Allocate

    @staticmethod
    def like(
        example: Spans, skip: int, decoder: Decoder, size: int, allocate: Allocate
    ) -> FusedDecoder | None:
        """Return None unless batches of such a record are plain columns."""
        layout, transposer = decoder.layout, decoder.transposer
        if not layout or not transposer or decoder.needs_keys or decoder.media:
            return None
        if decoder.batch(example, [], skip) is None:
            return None
        arrays, rest = {}, len(example.view(0)) - skip
        for number, column in enumerate(transposer.columns(example, skip)):
            if transposer.codes[number] == ARRAY:
                header = npy.header(column.view(0)) if layout.fields[number].stacks else None
                if header is None or header.fortran:
                    return None
                arrays[number] = bytes(column.view(0)[: header.length]), header
                rest -= len(column.view(0))
            elif layout.fields[number].stacks:  # A plugin's arrays, which only it can decode.
                return None
        return (
            FusedDecoder(layout, transposer, size, skip, arrays, allocate) if rest <= _LONGEST_REST else None
        )

    def begin(self, rows: int) -> tuple[Any, dict[int, list[Any]]]:
        """Return the kernel's recipe for this many rows, and the arrays that it will fill."""
        given: list[Any] = [None] * len(self.layout.fields)
        stacks = {}
        for number, (text, header) in self.arrays.items():
            shape = (self.size, *header.shape)
            stacks[number] = [self.allocate(shape, header.dtype) for _ in range(rows // self.size)]
            given[number] = text, [stack.reshape(-1).view(np.uint8) for stack in stacks[number]]
        return (self.size, self.skip, self.transposer.names, self.transposer.codes, tuple(given)), stacks

    def finish(self, stacks: dict[int, list[Any]], batch: int, stored: list[Any]) -> SampleBatch[Any] | None:
        """Make a batch of the kernel's columns."""
        try:
            for number, field in self._unfinished:
                if number in stacks:
                    stored[number] = stacks[number][batch]
                else:
                    stored[number] = values(field, self.transposer.unpacked(number, stored[number]))
        except DECLINED:
            return None
        return from_columns(self.layout, dict(zip(self._attributes, stored, strict=True)), self.size, {})

    @cached_property
    def _attributes(self) -> list[str]:
        return [field.attribute for field in self.layout.fields]

    @cached_property
    def _unfinished(self) -> list[tuple[int, Field]]:
        """The kernel's lists of scalars are columns as they are."""
        fields = enumerate(self.layout.fields)
        return [
            (number, field) for number, field in fields if self.transposer.codes[number] not in SCALAR_CODES
        ]
