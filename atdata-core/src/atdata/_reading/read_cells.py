"""The cells of rows that have been read. It is the reference for `stored_cells.py`."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from atdata._reading.scan import ViewBlock
from atdata._samples import cells
from atdata._samples.cells import Cells
from atdata._samples.derived import fields_of
from atdata._samples.kinds import Kind, as_python
from atdata._samples.layout import is_sample_type, kinds_of, layout_of
from atdata._samples.markers import KEY
from atdata._samples.mismatch import Mismatch
from atdata._samples.summary import Path, cells_of
from atdata._samples.untyped import UNTYPED
from atdata._shards.field_cells import Ask
from atdata._shards.record_columns import key_cells
from atdata.errors import ArgumentError, NotInstalledError


class _Key(Kind):
    name = "str"

    def encode(self, value: Any) -> Any:
        return value

    def decode(self, stored: Any) -> Any:
        return stored if isinstance(stored, str) else f"{stored:06d}"


KEY_KIND = _Key()


def looked_up(values: Any, keys: Path, wanted: frozenset[str]) -> Cells:
    """Return the cells at some keys within stored values."""
    for key in keys:
        values = [value.get(key) if isinstance(value, dict) else None for value in values]
    return cells_of(values, wanted)


def cells_in(block: ViewBlock, ask: Ask) -> Cells:
    """Under `on_error="warn"`, a row that was left out is `LOST`."""
    samples = block.samples()
    if ask.field == KEY:
        found = replace(key_cells(block.keys).only(ask.wanted), kind=KEY_KIND)
    else:
        found = _of_samples(block, samples, ask)
    if block.plan.filtered or len(samples) == len(block.step.records):
        return found
    return Cells.blank(len(block.step.records), cells.LOST).overlaid(np.array(block.places, np.int64), found)


def _of_samples(block: ViewBlock, samples: list[Any], ask: Ask) -> Cells:
    values = [fields_of(sample).get(ask.field) for sample in samples]
    of_content = "hash" in ask.wanted or "unread" in ask.wanted
    stored = _stored(block, samples, values, ask.field) if of_content or ask.fact else values
    above = looked_up(stored, ask.keys[:-1], ask.wanted_above) if ask.fact else Cells.blank(len(values))
    files = np.flatnonzero(np.isin(above.forms, (cells.BYTES, cells.ARRAY, cells.FILE)))
    if above["unread"].any():
        raise NotInstalledError(
            f"Nothing installed reads the headers of {ask.field!r}. Install the extra images, audio or video."
        )
    for place in files.tolist():
        values[place] = None
    for key in ask.keys:
        if not all(v is None or isinstance(v, Mapping) or is_sample_type(type(v)) for v in values):
            raise ArgumentError(
                f"{'.'.join((ask.field, *ask.keys))!r} looks inside a value that has no fields, at or after "
                f"{block.where(0)}."
            )
        values = [None if value is None else fields_of(value).get(key) for value in values]
    found = looked_up(stored, ask.keys, ask.wanted) if of_content else cells_of(values, ask.wanted)
    short = "code" in ask.wanted and any(isinstance(value, dt.date | Enum) for value in values)
    if (ask.needs_values or short) and (of_content or not found.exact):
        found = replace(found, objects=list(map(as_python, values)))
    return found.overlaid(files, above.header(ask.fact).take(files)) if ask.fact else found


def _stored(block: ViewBlock, samples: list[Any], values: list[Any], name: str) -> list[Any]:
    """Return the values as a shard would hold them. A picture or a sound is its file."""
    files = block.files() if block.with_files else [{}] * len(samples)
    classes = {type(sample) for sample in samples if is_sample_type(type(sample))}
    declared = {cls: kinds_of(layout_of(cls)).get(name, UNTYPED) for cls in classes}
    stored = []
    for sample, value, own in zip(samples, values, files, strict=True):
        with suppress(Mismatch):
            value = own[name].data if name in own else declared.get(type(sample), UNTYPED).encode(value)
        stored.append(value)
    return stored
