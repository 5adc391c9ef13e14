"""From records to samples or a batch, whichever parts they came from."""

from __future__ import annotations

from typing import Any

import numpy as np

from atdata._ints import grouped
from atdata._reading.plan import Plan
from atdata._samples.batch import SampleBatch, woven
from atdata._samples.decoder import Decoder
from atdata._samples.media import Draws
from atdata._samples.stacking import Allocate
from atdata._shards.keys import keys_of
from atdata._shards.records import Records
from atdata._shards.tar_block import TarBlock, named

_WORTH_COLUMNS = 4
"""Rows for each of a batch's blocks, below which making samples is quicker."""


def place(plan: Plan, records: Records, number: int) -> str:
    """Name a sample, for an error."""
    return named(
        plan.shards[records.shards[number]], keys_of(records[number : number + 1])[0], records.rows[number]
    )


def batch_of(
    plan: Plan, decoder: Decoder, records: Records, allocate: Allocate, draws: Draws
) -> SampleBatch[Any] | None:
    """Return None unless the records are sound, and go straight into columns."""
    # Linked fields are decoded a sample at a time, so no block is asked for a batch of them.
    if decoder.layout and decoder.layout.links:
        return None
    match records.by_block():
        case []:
            return TarBlock(plan.shards, records).decode_batch(None, decoder, allocate, draws)
        case [(block, _, _)] if block is not None:
            return block.decode_batch(records.starts, decoder, allocate, draws)
        case blocks if len(records) >= _WORTH_COLUMNS * len(blocks):
            pieces = []
            for _, places, some in blocks:
                if (batch := batch_of(plan, decoder, some, np.empty, taken(draws, places))) is None:
                    return None
                pieces.append((places, batch))
            return woven(pieces, allocate)
    return None


def samples_of(plan: Plan, records: Records, strict: bool, draws: Draws) -> list[Any]:
    """Return a sample or a `Failed` for each record, by the decoder of its branch."""
    if len(plan.branches) == 1:
        return decode(plan, plan.branches[0].decoder, records, strict, draws)
    samples: list[Any] = [None] * len(records)
    for number, places in grouped(plan.branch_numbers(records.shards)).items():
        decoder = plan.branches[number].decoder
        decoded = decode(plan, decoder, records.take(places), strict, taken(draws, places))
        for at, sample in zip(places.tolist(), decoded, strict=True):
            samples[at] = sample
    return samples


def decode(plan: Plan, decoder: Decoder, records: Records, strict: bool, draws: Draws) -> list[Any]:
    if not (blocks := records.by_block()):
        return TarBlock(plan.shards, records, strict).decode(None, decoder, draws)
    samples: list[Any] = [None] * len(records)
    for block, places, some in blocks:
        if block is None:
            found = TarBlock(plan.shards, some, strict).decode(None, decoder, taken(draws, places))
        else:
            found = block.decode(some.starts, decoder, taken(draws, places))
        if len(blocks) == 1:
            return found
        for at, sample in zip(places.tolist(), found, strict=True):
            samples[at] = sample
    return samples


def taken(draws: Draws, places: Any) -> Draws:
    return None if draws is None else draws[places]
