"""The route for plain shards on this disk: one call of the kernel reads and verifies rows across shards.

Its twin is `ranges`, which takes whatever the kernel can't read or finds wrong, for any reason.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from atdata import _kernel
from atdata._ints import Ints
from atdata._samples.batch import SampleBatch
from atdata._samples.fused import FusedDecoder
from atdata._shards.grouping import SingleMember
from atdata._shards.offsets import Offsets
from atdata._shards.part import Part
from atdata._shards.records import Records

_START, _LENGTH, _PLACE, _CHECKSUM, _ROW = range(5)


DiskRows = tuple[tuple[str, int, int], Offsets]
"""A plain tar's path, size and time of change, and its offsets."""


class Gather:
    """A call of the kernel. It gives records or, if it was planned with a `FusedDecoder`, whole batches."""

    def __init__(
        self, files: list[Any], table: Ints, single: SingleMember | None, fused: FusedDecoder | None
    ) -> None:
        self._table, self._single = table, single
        self.fused = fused if fused and single == SingleMember("msgpack", fused.skip) else None
        recipe, self._stacks = self.fused.begin(len(table)) if self.fused else (None, {})
        self._call = _kernel.native.Gather(tuple(files), table, recipe)

    @staticmethod
    def of(
        groups: Sequence[tuple[Part, slice]], rows: Ints, order: Ints | None, fused: FusedDecoder | None
    ) -> Gather | None:
        """Plan the reading of `rows`, of which each shard has a slice. Return None if this route can't.

        `order` gives each row's place among the batches, unless they are in order.
        """
        if _kernel.native is None:
            return None
        files, singles, table = [], set(), np.empty((len(rows), 5), np.int64)
        for shard, part in groups:
            if (found := shard.on_this_disk()) is None:
                return None
            copy, offsets = found
            table[part, _START], table[part, _LENGTH], checksums = offsets.take(rows[part])
            table[part, _CHECKSUM] = 0 if checksums is None else checksums.view(np.int64)
            path, size, modified = copy
            files.append((os.fsencode(path), size, modified, checksums is not None, part.stop - part.start))
            singles.add(offsets.single)
        table[:, _ROW] = np.arange(len(rows)) if order is None else order
        return Gather(files, table, singles.pop() if len(singles) == 1 else None, fused)

    def start(self) -> None:
        """Begin on another core, if there is one."""
        if _kernel.has_spare_core():
            self._call.start()

    def wait(self) -> None:
        self._call.wait()

    def records(self, shards: Ints, rows: Ints) -> Records | None:
        data, places = self._call.result(), self._table[:, _PLACE]
        return data and Records.at(
            shards, rows, [data], 0, places, places + self._table[:, _LENGTH], self._single
        )

    def batch(self, number: int) -> SampleBatch[Any] | None:
        columns = self._call.result(number)
        return self.fused.finish(self._stacks, number, columns) if columns and self.fused else None
