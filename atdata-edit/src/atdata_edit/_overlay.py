"""A base for parts whose row i is row i of another plan, with some of its fields changed."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from atdata import SampleBatch
from atdata.kit import Block, Composite, Plan
from atdata.kit.orders import nesting
from atdata.kit.reading import Step, ViewBlock, read_rows
from atdata.kit.samples import Decoder
from atdata.kit.shards import Chunk, Fields, Ints, Read, Records, WholeSteps


class Overlay(Composite):
    """Where it is all of a dataset, its child's batches are made as quickly as ever, and then amended."""

    def count(self) -> int:
        return self.children[0].rows.count()

    def data_size(self) -> int:
        return self.count() * self.children[0].sample_size

    def fields_below(self, fields: Fields) -> Fields:
        """Return the child's fields that these are made of."""
        return fields

    @abstractmethod
    def over(self, block: Block, rows: Ints) -> Block:
        """Return some rows, given the child's."""

    @abstractmethod
    def decoder_below(self, decoder: Decoder) -> Decoder | None:
        """Return the decoder of the child's batches that `amended` takes, or None if there is none."""

    @abstractmethod
    def amended(self, batch: SampleBatch[Any], rows: Ints, decoder: Decoder) -> SampleBatch[Any] | None:
        """Return the batch of some rows, or None if they have to be decoded one by one."""

    @nesting
    def read_children(self, rows: Ints, fields: Fields, strict: bool) -> Block:
        return self.over(read_rows(self.children[0], rows, self.fields_below(fields), strict), rows)

    def batches(
        self,
        plan: Plan,
        chunks: Iterable[Chunk],
        steps: WholeSteps,
        read: Callable[[Plan, Iterable[Chunk], WholeSteps], Iterator[Read]],
    ) -> Iterator[Read] | None:
        child, decoder = self.children[0], self.decoder_below(steps.decoder)
        if decoder is None or child.only_decodes is None or not child.streamable:
            return None
        waiting: deque[Ints] = deque()

        def below() -> Iterator[Chunk]:
            for _, rows in chunks:
                waiting.append(rows)
                yield child.rows.resolve(rows)

        def amend(found: Read) -> Read:
            rows = _first(waiting, len(found))
            if isinstance(found, Records):
                block = self.over(ViewBlock(child, Step(found, 0, len(rows))), rows)
                return Records.of_block(0, rows, block, child.sample_size)
            if (batch := self.amended(found, rows, steps.decoder)) is None:
                return plan.reader(strict=False).read((np.zeros_like(rows), rows))
            batch._keys = found._keys
            return batch

        return map(amend, read(child, below(), WholeSteps(decoder, steps.size, steps.rows, steps.allocate)))


def _first(waiting: deque[Ints], count: int) -> Ints:
    rows = waiting.popleft()
    while len(rows) < count:
        rows = np.concatenate([rows, waiting.popleft()])
    if len(rows) > count:
        waiting.appendleft(rows[count:])
    return rows[:count]
