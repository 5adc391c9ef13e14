"""The route for plain shards on this disk: one call of the kernel reads and verifies rows across shards.

Its twin is `ranges`, which takes whatever the kernel can't read or finds wrong, for any reason.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from atdata import _kernel
from atdata._ints import Ints
from atdata._shards.grouping import Solo
from atdata._shards.records import Records
from atdata._shards.shard import Shard

_START, _LENGTH, _PLACE, _CHECKSUM = range(4)


@dataclass
class Gather:
    _call: Any
    _table: Ints
    _solo: Solo | None

    @staticmethod
    def of(groups: Sequence[tuple[Shard, slice]], rows: Ints) -> Gather | None:
        """Plan the reading of `rows`, of which each shard has a slice. Return None if this route can't."""
        if _kernel.native is None:
            return None
        files, solos, table = [], set(), np.zeros((len(rows), 4), np.int64)
        for shard, part in groups:
            offsets = shard.offsets()
            copy = None if shard.compression or offsets.problem else shard.file.disk_copy()
            if copy is None:
                return None
            table[part, _START], table[part, _LENGTH], checksums = offsets.take(rows[part])
            if checksums is not None:
                table[part, _CHECKSUM] = checksums.view(np.int64)
            path, size, modified = copy
            files.append((os.fsencode(path), size, modified, checksums is not None, part.stop - part.start))
            solos.add(offsets.solo)
        call = _kernel.native.Gather(tuple(files), table)
        return Gather(call, table, solos.pop() if len(solos) == 1 else None)

    def start(self) -> None:
        """Begin on another core, if there is one."""
        if has_spare_core():
            self._call.start()

    def records(self, shards: Ints, rows: Ints) -> Records | None:
        data, places = self._call.wait(), self._table[:, _PLACE]
        return data and Records.at(
            shards, rows, [data], 0, places, places + self._table[:, _LENGTH], self._solo
        )


def has_spare_core() -> bool:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) > 1
