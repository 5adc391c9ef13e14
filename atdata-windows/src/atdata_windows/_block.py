"""Decoding windows: each field of the child once, and only at the rows that some window takes it from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from atdata import DictSample, SampleBatch
from atdata.errors import SchemaError
from atdata.kit import Block, read
from atdata.kit.reading import ViewBlock
from atdata.kit.samples import (
    KEY,
    Allocate,
    Decoder,
    Draws,
    Mismatch,
    SampleLayout,
    decoded_already,
    fields_of,
)
from atdata.kit.shards import Failed, Fields, Ints, keyed
from atdata_windows._batch import assembled, by_columns, windows_of
from atdata_windows._forms import mask_of, stacked
from atdata_windows._runs import Centres
from atdata_windows._shares import CENTRE, Offsets, Shape, Share, Target, readings, shares, targets

Held = dict[Offsets, tuple[Ints, Any]]
"""For the offsets of some fields: ascending rows of the child, and their block. Several may share one."""


@dataclass(frozen=True, eq=False)
class WindowBlock(Block):
    shape: Shape
    unread: ViewBlock
    """A row of the child. It carries the child's plan to a worker without a copy of it."""
    centres: Centres
    fields: Fields
    held: Held | None = None
    """None if the rows are read when they are decoded."""

    def __len__(self) -> int:
        return len(self.centres.rows)

    def fetched(self) -> WindowBlock:
        """Return it with its rows read."""
        return replace(self, held=self._held(self.centres))

    def _held(self, centres: Centres, *, narrow: bool = False) -> Held:
        if self.held is not None and not narrow:
            return self.held
        done: dict[int, tuple[Ints, Any]] = {}
        planned = readings(self.shape, self.fields)
        for offsets, reading in planned.items():
            if id(reading) in done:
                continue
            rows = centres.needed(reading.offsets)
            if self.held is None:
                strict = self.unread.options.on_error == "raise"
                done[id(reading)] = rows, read(self.unread.plan, rows, reading.fields, strict)
            else:
                before, block = self.held[offsets]
                places = np.unique(np.searchsorted(before, rows))
                done[id(reading)] = before[places], block.take(places)
        return {offsets: done[id(reading)] for offsets, reading in planned.items()}

    def take(self, rows: Ints) -> Block:
        centres = self.centres.take(rows)
        return replace(self, centres=centres, held=self.held and self._held(centres, narrow=True))

    def keys_at(self, places: Ints) -> list[str | None]:
        rows = self.centres.rows[places]
        if self.held is None:
            return read(self.unread.plan, rows, ()).keys_at(np.arange(len(rows)))
        return _keys(self.held, rows)

    def _places(
        self, held: Held, centres: Centres, offsets: Offsets, decoder: Decoder | None, draws: Draws
    ) -> tuple[Any, Ints, Draws, Ints]:
        """Return a block, the places to decode and their draws, and which of those each window has."""
        (rows, block), plan = held[offsets], self.unread.plan
        places = centres.places(rows, np.array(offsets))
        if decoder and not (decoder.needs_draws or plan.functions or plan.depth or self.shape.linked):
            draws = None
        if offsets == CENTRE:
            return block, places[:, 0], draws, np.arange(len(places))[:, None]
        if draws is None:
            used, index = _each_once(places, len(rows))
            return block, used, None, index
        # Every row of a window takes the window's draw, so that its frames are cropped and flipped alike.
        used, index = _each_once(
            places + len(rows) * np.arange(len(places))[:, None], len(rows) * len(places)
        )
        return block, used % len(rows), draws[used // len(rows)], index

    def _columns(
        self, held: Held, centres: Centres, share: Share, allocate: Allocate, draws: Draws
    ) -> tuple[SampleBatch[Any] | None, Ints]:
        block, places, own, index = self._places(held, centres, share.offsets, share.decoder, draws)
        for decoder in filter(None, (share.as_arrays, share.decoder)):
            if (batch := block.decode_batch(places, decoder, allocate, own)) is not None:
                return batch, index
        return None, index

    def decode_batch(
        self, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        shape, layout, centres = self.shape, decoder.layout, self.centres.take(places)
        if layout is None or not by_columns(shape, layout):
            return None
        held, found = self._held(centres), dict[str, tuple[Any, Ints | None]]()
        for share in shares(shape, layout):
            names = [field.name for field in share.decoder.layout.fields]  # type: ignore[union-attr]
            if names:
                batch, index = self._columns(
                    held, centres, share, np.empty if share.windows else allocate, draws
                )
                if batch is None:
                    return None
                found |= dict.fromkeys(names, (batch, index if share.windows else None))
        return assembled(shape, layout, centres, found, allocate)

    def decode(self, places: Ints, decoder: Decoder | None, draws: Draws) -> list[Any]:
        shape, centres = self.shape, self.centres.take(places)
        decoder = decoder or Decoder.of(shape.row_type)
        held, layout = self._held(centres), decoder.layout
        keys = _keys(held, centres.rows) if decoder.needs_keys else [None] * len(places)
        rows: list[Any] = [{} for _ in places]
        for share, samples, index in self._samples(held, centres, layout, draws):
            if index is None:
                for row, own in zip(rows, samples, strict=True):
                    if type(row) is not Failed:
                        row.update(own)
                continue
            for at, own in enumerate(index.tolist()):
                if type(rows[at]) is not Failed:
                    rows[at] = self._with(rows[at], share, [samples[n] for n in own], held, centres.rows[at])
        for window in shape.windows:
            for row, mask in zip(rows, centres.padded(np.array(window.offsets)), strict=True):
                if type(row) is not Failed:
                    row[mask_of(window.name)] = mask.copy()
        wanted = targets(shape, layout) if layout else []
        given = {name: cls for name, cls in self.unread.plan.given.items() if name not in shape.new}
        for at, row in enumerate(rows):
            try:
                rows[at] = row if type(row) is Failed else _sample(row, keys[at], layout, wanted, given)
            except Mismatch as mismatch:
                rows[at] = _failed(held, centres.rows[at], mismatch.explain(decoder.sample_type.__name__))
        return rows

    def _samples(
        self, held: Held, centres: Centres, layout: SampleLayout | None, draws: Draws
    ) -> list[tuple[Share, list[Any], Ints | None]]:
        """Return for each share the fields of the child's rows, and which of those each window has.

        With None for the latter, they are the finished windows.
        """
        found: list[tuple[Share, list[Any], Ints | None]] = []
        every = shares(self.shape, layout)
        if self.shape.whole:  # One sample serves all of a window's fields, so a function runs once for it.
            offsets = tuple(sorted({offset for share in every for offset in share.offsets}))
            numbers = np.zeros(len(centres.rows), np.uint64) if draws is None else draws
            block, places, own, index = self._places({offsets: held[CENTRE]}, centres, offsets, None, numbers)
            samples = _rows(block.decode(places, None, None if draws is None else own))
            return [(share, samples, index[:, np.searchsorted(offsets, share.offsets)]) for share in every]
        for share in every:
            if share.decoder and share.decoder.layout and not share.decoder.layout.fields:
                continue
            if (finished := self._by_columns(held, centres, share, draws)) is not None:
                found.append((share, finished, None))
                continue
            block, places, own, index = self._places(held, centres, share.offsets, share.decoder, draws)
            found.append((share, _rows(block.decode(places, share.decoder, own)), index))
        return found

    def _by_columns(self, held: Held, centres: Centres, share: Share, draws: Draws) -> list[Any] | None:
        """Return each row's windows, if the child needs to make no sample for them."""
        if not share.windows or share.decoder is None or share.decoder.media:
            return None
        batch, index = self._columns(held, centres, share, np.empty, draws)
        if batch is None:
            return None
        try:
            columns = [windows_of(self.shape, window, batch, index, np.empty) for window in share.windows]
        except (Mismatch, SchemaError):
            return None
        # A sample that is kept must not keep the arrays of all others alive.
        columns = [own if isinstance(own, list) else list(map(np.array, own)) for own in columns]
        names = [window.name for window in share.windows]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def _with(self, row: dict[str, Any], share: Share, below: list[Any], held: Held, centre: int) -> Any:
        """Return the row with a share's fields, or a `Failed`."""
        for sample in below:
            if type(sample) is Failed:
                problem = f"{sample.error} It spoils each window that it is in."
                return Failed(type(sample.error)(problem)) if share.windows else sample
        if not share.windows:
            return {**below[0]}
        try:
            for window in share.windows:
                if not all(window.name in sample for sample in below):
                    raise Mismatch("is missing in a row of its window").within(f".{window.name}")
                values = [sample[window.name] for sample in below]
                row[window.name] = stacked(window, values, self.shape.below.get(window.name))
        except Mismatch as mismatch:
            return _failed(held, centre, mismatch.explain(""))
        return row


def _each_once(numbers: Ints, stop: int) -> tuple[Ints, Ints]:
    """Return the distinct numbers, which are below `stop`, and the place of each number among them."""
    if stop > 8 * numbers.size:
        used, index = np.unique(numbers, return_inverse=True)
        return used, index.reshape(numbers.shape)
    seen, table = np.zeros(stop, bool), np.empty(stop, np.int64)
    seen[numbers] = True
    used = np.flatnonzero(seen)
    table[used] = np.arange(len(used))
    return used, table[numbers]


def _rows(samples: list[Any]) -> list[Any]:
    return [sample if type(sample) is Failed else fields_of(sample) for sample in samples]


def _keys(held: Held, centres: Ints) -> list[str | None]:
    rows, block = held[CENTRE]
    return block.keys_at(np.searchsorted(rows, centres))


def _failed(held: Held, centre: int, problem: str) -> Failed:
    rows, block = held[CENTRE]
    return Failed(SchemaError(f"{block.take(np.searchsorted(rows, [centre])).where(0)}: {problem}"))


def _sample(
    row: Mapping[str, Any],
    key: str | None,
    layout: SampleLayout | None,
    wanted: list[Target],
    given: Mapping[str, type],
) -> Any:
    if layout is None:
        return keyed(DictSample(row), key)
    values, done = [], decoded_already(row, layout, given) if given else {}
    for target in wanted:
        field = target.field
        name = next((name for name in (target.source, field.name, *field.members) if name in row), None)
        if name is None:
            values.append(layout.read_field(field, dict.fromkeys(row) | {KEY: key}))
        elif target.kind is None or field.name in done:
            values.append(row[name])
        else:
            values.append(layout.read_field(field, {field.name: target.kind.encode(row[name])}))
    return layout.build(values)
