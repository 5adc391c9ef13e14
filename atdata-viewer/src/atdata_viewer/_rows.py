"""A sample as the page gets it: its cells, what lies over its picture, and the documents of a packed row."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from atdata.errors import UnsupportedError
from atdata_viewer._catalog import Split
from atdata_viewer._edits import editor_for
from atdata_viewer._overlays import overlays_of
from atdata_viewer._problems import in_words
from atdata_viewer._samples import Sample
from atdata_viewer._values import BRIEF, WHOLE, Json, Limits, shown

_BRIEF_FIELDS, _MOST_PIECES, _MOST_TOKENS = 100, 1000, 2048
_ADDED_BY_PACK = ("position_ids", "segment_ids")


def brief(split: Split, sample: Sample) -> Json:
    return _row(split, sample, BRIEF, _BRIEF_FIELDS)


def whole(split: Split, sample: Sample) -> Json:
    found = _row(split, sample, WHOLE, None)
    for (_, cell), (name, value) in zip(found["cells"], sample.values.items(), strict=True):
        cell["editor"] = editor_for(split, name, value)
    if "segment_ids" in sample.values:
        with suppress(UnsupportedError):  # A packed dataset that was written has only its `segment_ids`.
            found["pieces"] = _pieces(sample, split.dataset.pieces(sample.row))
        found.setdefault("pieces", _pieces(sample, None))
    return found


def _row(split: Split, sample: Sample, limits: Limits, most: int | None) -> Json:
    cells = []
    for place, (name, value) in enumerate(islice(sample.values.items(), most)):
        try:
            cell = shown(value, (place,), limits, split.plan.classes.get(name, ()))
        except Exception as error:
            cell = {"kind": "error", "text": in_words(error)}
        cells.append((str(name), cell))
    found = {"row": sample.row, "key": sample.key, "error": sample.error, "cells": cells}
    overlays = overlays_of(split, sample, cells)
    for overlay in overlays:
        if overlay["kind"] == "mask":  # Its small numbers would all look black.
            cells[overlay["path"][0]][1]["mask"] = True
    return found | {"fields": len(sample.values), "overlays": overlays}


def _pieces(sample: Sample, known: list[tuple[str, int, int]] | None) -> list[Json]:
    """`known` has each document's key, and which of the document's tokens are in this row."""
    segments: Any = sample.values["segment_ids"]
    if not isinstance(segments, np.ndarray) or segments.ndim != 1 or segments.dtype.kind not in "iu":
        return []
    tokens = {
        str(name): value
        for name, value in sample.values.items()
        if name not in _ADDED_BY_PACK and isinstance(value, np.ndarray) and value.shape == segments.shape
    }
    starts = np.flatnonzero(np.diff(segments, prepend=0)).tolist()
    runs = [(a, b) for a, b in zip(starts, [*starts[1:], len(segments)], strict=False) if segments[a]]
    pieces = []
    for number, (start, stop) in enumerate(runs[:_MOST_PIECES]):
        texts = [
            (
                name,
                " ".join(map(str, own[start:stop][:_MOST_TOKENS].tolist()))
                + " …" * (stop - start > _MOST_TOKENS),
            )
            for name, own in tokens.items()
        ]
        key = known[number][0] if known and len(known) == len(runs) else None
        pieces.append({"key": key, "start": start, "stop": stop, "of": len(segments), "tokens": texts})
    return pieces
