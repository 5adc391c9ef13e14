"""A mixture's windowed shuffle. Checkpoints rely on these exact numbers: nothing here may ever change."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from atdata.kit import Plan
from atdata.kit.orders import Windows, key_of, shards_of, windows_of_source
from atdata.kit.shards import Ints, grouped

if TYPE_CHECKING:
    from atdata_mix._stream import Stream

_SMALL_SOURCE = 256 << 10
"""Bytes that one request brings, so that they are shuffled exactly."""


@dataclass
class WindowedPasses:
    plan: Plan
    stream: Stream
    seed: int
    window: int
    ranks: int

    def __post_init__(self) -> None:
        self._exact = self.stream.passes(self.seed)

    @cached_property
    def _windows(self) -> dict[int, Windows]:
        """A source has its share of the window, by its first weight, since later ones may yet change."""
        stream, found = self.stream, {}
        weights, keys = np.array(stream.weights), stream.keys(self.seed)
        firsts, totals = (weights > 0).argmax(0).tolist(), weights.sum(1).tolist()
        for number, shards in enumerate(shards_of(self.plan, stream.chain)):
            if weight := stream.weights[firsts[number]][number]:
                window = self.window * weight // totals[firsts[number]]
                own = windows_of_source(shards, stream.chain.parts[number], window, self.ranks, keys[number])
                if own.count * own.sample_size > _SMALL_SOURCE:
                    found[number] = own
        return found

    def places(self, sources: Ints, draws: Ints) -> Ints:
        places = self._exact.places(sources, draws)
        for number, here in grouped(sources).items():
            if (windows := self._windows.get(number)) is None:
                continue
            passes, turns = np.divmod(draws[here], windows.count)
            for count, among in grouped(passes - (least := int(passes.min()))).items():
                own = replace(windows, key=key_of(windows.key, least + count))
                places[here[among]] = self._exact.firsts[number] + own.at(turns[among])
        return places
