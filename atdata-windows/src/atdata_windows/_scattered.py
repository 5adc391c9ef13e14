"""Shuffled windows of small rows in tar shards, which the kernel decodes as it reads, on two cores.

It decodes every field at every offset. For a few numbers that costs less than choosing among them would.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from atdata import SampleBatch
from atdata.kit import Plan, read
from atdata.kit.samples import Borrowed, Decoder, Field, derived, kinds
from atdata.kit.shards import Ints
from atdata_windows._batch import assembled, by_columns
from atdata_windows._runs import Centres
from atdata_windows._shares import Shape, Share, shares

_LARGEST_ROW, _LARGEST_BATCH = 4 << 10, 32 << 20


@dataclass(frozen=True)
class Scattered:
    child: Plan
    shape: Shape
    steps: Any
    """The batches that are wanted."""
    shares: list[Share]
    offsets: Ints
    decoder: Decoder
    """Of the fields of all shares."""

    @staticmethod
    def of(child: Plan, shape: Shape, steps: Any) -> Scattered | None:
        layout = steps.decoder.layout
        if not (layout and by_columns(shape, layout) and child.streamable and child.only_decodes):
            return None
        if child.layout and child.layout.links:
            return None
        own = shares(shape, layout)
        columns = [(field, share) for share in own for field in _fields(share)]
        offsets = np.unique(np.concatenate([share.offsets for share in own]))
        size = child.sample_size
        if size > _LARGEST_ROW or size * len(offsets) * steps.size > _LARGEST_BATCH:
            return None
        if not columns or not all(_is_cheap(field) for field, _ in columns):
            return None
        borrowed = tuple(Borrowed(field.name, share.decoder.sample_type) for field, share in columns)  # type: ignore[union-attr]
        decoder = Decoder.of(derived(layout.name, borrowed), child.only_decodes.codec)
        return None if decoder.media else Scattered(child, shape, steps, own, offsets, decoder)

    def batches(self, plan: Plan, chunks: Iterator[Centres], read_child: Any) -> Iterator[Any]:
        """Yield batches for as long as the kernel makes them, and then the remaining rows as records."""
        waiting = deque([first] if (first := next(chunks, None)) else [])
        # Windows in stored order share nearly all their rows, and the usual way decodes those once.
        if first and (np.abs(np.diff(first.rows[:64])) >= len(self.offsets)).any():
            yield from self._fused(waiting, chunks, read_child)
        reader, size = plan.reader(strict=False), max(self.steps.size, 1 << 12)
        for centres in chain(waiting, chunks):
            for rows in np.split(centres.rows, range(size, len(centres.rows), size)):
                yield reader.read((np.zeros_like(rows), rows))

    def _fused(self, waiting: deque[Centres], chunks: Iterator[Centres], read_child: Any) -> Iterator[Any]:
        """`waiting` holds the windows that have been taken from `chunks`, and not yet been yielded."""
        steps, width = self.steps, len(self.offsets)
        at_once = max((1 << 16) // width, 1)

        def below(centres: Centres | None) -> Iterator[tuple[Ints, Ints]]:
            while centres:
                for start in range(0, len(centres.rows), at_once):
                    yield self.child.rows.resolve(
                        centres.take(slice(start, start + at_once)).at(self.offsets).ravel()
                    )
                if centres := next(chunks, None):
                    waiting.append(centres)

        places = np.arange(steps.size * width).reshape(-1, width)
        indexes = {
            field.name: places[:, np.searchsorted(self.offsets, own.offsets if own.windows else 0)].copy()
            for own in self.shares
            for field in _fields(own)
        }
        wanted = replace(
            steps, decoder=self.decoder, size=places.size, rows=steps.rows * width, allocate=np.empty
        )
        for found in read_child(self.child, below(waiting[0]), wanted):
            if not isinstance(found, SampleBatch):
                return
            while len(waiting[0].rows) < steps.size:
                waiting.appendleft(waiting.popleft().followed_by(waiting.popleft()))
            centres, columns = waiting[0].take(slice(steps.size)), {n: (found, i) for n, i in indexes.items()}
            batch = assembled(self.shape, steps.decoder.layout, centres, columns, steps.allocate)
            if batch is None:
                return
            if len((rest := waiting.popleft().take(slice(steps.size, None))).rows):
                waiting.appendleft(rest)
            batch._keys = partial(_keys, self.child, centres.rows)
            yield batch


def _fields(share: Share) -> list[Field]:
    return share.decoder.layout.fields if share.decoder and share.decoder.layout else []


def _is_cheap(field: Field) -> bool:
    scalar = isinstance(kinds.required(field.kind), kinds.Scalar)
    return not (field.batching or field.is_key) and (field.stacks or scalar)


def _keys(child: Plan, rows: Ints) -> list[str | None]:
    return read(child, rows, ()).keys_at(np.arange(len(rows)))
