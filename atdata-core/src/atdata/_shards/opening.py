"""Finding the members of many records at once: by the kernel, or with `open_record` as its twin."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata import _kernel
from atdata._samples.decoder import Decoder
from atdata._samples.member_columns import Opened
from atdata._samples.spans import START, STOP, Spans
from atdata._shards import tar
from atdata._shards.block import Block
from atdata._shards.grouping import key_of, open_record, text
from atdata._shards.records import Lost, Records

Found = tuple[Spans, dict[str, Spans], NDArray[np.bool_]]


def open_records(records: Records, decoder: Decoder) -> Opened | None:
    """Return what the decoder needs to make columns of ordinary members, or None if it can't."""
    single, count = records.single, len(records)
    if not decoder.takes_members or not count or (single and single.extension == "msgpack"):
        return None
    if single:
        table = records.table[:, : STOP + 1].copy()
        table[:, START] += single.skip
        keys = [key_of(record, single) for record in records.views()] if decoder.needs_keys else []
        return Opened(keys, {single.extension: Spans(records.buffers, table)}, np.ones((count, 1), bool))
    if not (found := _if_sound(records)):
        return None
    names, members, present = found
    return Opened(_keys(names) if decoder.needs_keys else [], members, present)


def open_each(records: Records) -> list[tuple[str, dict[str, Any]]] | None:
    """Return what `open_record` gives for each record, if all have the same members."""
    if not len(records) or not (found := _if_sound(records)):
        return None
    names, members, present = found
    if not present.all():
        return None
    rows = zip(*(spans.views() for spans in members.values()), strict=True)
    return [(key, dict(zip(members, row, strict=True))) for key, row in zip(_keys(names), rows, strict=True)]


def _keys(names: Spans) -> list[str]:
    return [text(bytes(key)) for key in names.views()]


def _if_sound(records: Records) -> Found | None:
    return None if any(isinstance(b, Lost | Block) for b in records.buffers) else members_of(records)


def members_of(records: Records) -> Found | None:
    """Return the keys of sound records, their members, and for each record which of those it has."""
    found = _kernel.native and _kernel.native.members(records.buffers, records.table)
    if found is None:
        return _twin(records)
    shape = (len(records), 2)
    (_, names), *places = [(text(name.lower()), np.ndarray(shape, np.int64, at)) for name, at in found]
    members = {extension: records.within(at) for extension, at in places}
    if len(members) < len(places):  # Such as JPG and jpg.
        return _twin(records)
    return records.within(names), members, np.stack([at[:, 0] > 0 for _, at in places], axis=1)


def _twin(records: Records) -> Found | None:
    try:
        keys, each = zip(*map(open_record, records.views()), strict=True)
    except (EOFError, tar.BadHeader):
        return None
    extensions = list(dict.fromkeys(extension for members in each for extension in members))
    if not 0 < len(extensions) <= 32:
        return None
    spans = Spans.of([members.get(extension, b"") for extension in extensions for members in each])
    tables = dict(zip(extensions, np.split(spans.table, len(extensions)), strict=True))
    present = np.array([[extension in members for extension in extensions] for members in each])
    names = Spans.of([key.encode(errors="surrogateescape") for key in keys])
    return names, {name: Spans(spans.buffers, table) for name, table in tables.items()}, present
