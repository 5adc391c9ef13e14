"""The keys of records, whichever parts they are of: at once, or later if anyone asks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from atdata._ints import Ints, distinct, grouped
from atdata._samples.markers import KEY
from atdata._shards.part import Part
from atdata._shards.records import Records
from atdata._shards.tar_block import headers_of, keys_in

Keys = list[str | None]


def keys_of(records: Records) -> Keys:
    """A row without a key of its own has its number. One that is damaged has None."""
    if not (blocks := records.by_block()):
        return keys_in(records)
    keys: Keys = [None] * len(records)
    for block, places, some in blocks:
        found = keys_in(some) if block is None else _or_numbers(block.keys_at(some.starts), some.rows)
        for place, key in zip(places.tolist(), found, strict=True):
            keys[place] = key
    return keys


def _or_numbers(keys: Keys, rows: Ints) -> Keys:
    return [f"{row:06d}" if key is None else key for key, row in zip(keys, rows.tolist(), strict=True)]


def keys_later(parts: Sequence[Part], records: Records, on_demand: bool) -> Callable[[], Keys]:
    """Return what finds the keys, and keeps none of the rows' data alive.

    `on_demand` says that all parts have `keys_on_demand`.
    """
    if on_demand or not records.buffers:
        return partial(keys_again, parts, (records.shards, records.rows), 0, None)
    if not records.by_block():
        return partial(keys_in, headers_of(records))
    if all(parts[number].keys_on_demand for number in distinct(records.shards)):
        return keys_later(parts, records, True)
    return keys_of(records).copy


def keys_again(parts: Sequence[Part], chunk: tuple[Ints, Ints], start: int, stop: int | None) -> Keys:
    """Read the keys of some of a chunk's rows."""
    numbers, rows = (column[start:stop] for column in chunk)
    keys: Keys = [None] * len(rows)
    for number, places in grouped(numbers).items():
        places = places[np.argsort(rows[places], kind="stable")]
        found = parts[number].salvage(rows[places], frozenset([KEY])).keys_at(np.arange(len(places)))
        for place, key in zip(places.tolist(), _or_numbers(found, rows[places]), strict=True):
            keys[place] = key
    return keys
