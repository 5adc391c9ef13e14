"""Samples as they lie in a tar, headers included, on their way to being decoded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from atdata._ints import Ints
from atdata._shards.grouping import Solo
from atdata._shards.tar import Bytes


@dataclass(frozen=True)
class Lost:
    """Takes the place of a damaged sample, so that the error comes when that sample is due."""

    problem: str


@dataclass
class Records:
    data: list[Any]
    """Bytes, or `Lost`."""
    shards: Ints
    rows: Ints
    solo: Solo | None
    """None unless all are sound, and alike."""

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, part: slice) -> Records:
        return Records(self.data[part], self.shards[part], self.rows[part], self.solo)

    def take(self, places: Ints) -> Records:
        data = (
            list(itemgetter(*places.tolist())(self.data))
            if len(places) > 1
            else [self.data[p] for p in places]
        )
        return Records(data, self.shards[places], self.rows[places], self.solo)

    def __reduce__(self) -> tuple[Any, ...]:
        data = [bytes(record) if isinstance(record, memoryview) else record for record in self.data]
        return Records, (data, self.shards, self.rows, self.solo)

    @staticmethod
    def join(parts: Sequence[Records]) -> Records:
        if len(parts) == 1:
            return parts[0]
        solos = {part.solo for part in parts}
        return Records(
            list(chain.from_iterable(part.data for part in parts)),
            np.concatenate([part.shards for part in parts]),
            np.concatenate([part.rows for part in parts]),
            solos.pop() if len(solos) == 1 else None,
        )


def cut(data: Bytes, starts: Ints, stops: Ints) -> list[Any]:
    view = memoryview(data)
    return [view[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
