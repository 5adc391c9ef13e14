"""The cells of an Arrow column, without a Python value for each row where that can be helped."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from atdata.kit.columns import LIST, NONE, TEXT, Ask, Cells, cells_of, field_cells, key_cells
from atdata.kit.samples import Field
from atdata_arrow import _features as features
from atdata_arrow import _values as arrow

_NUMBERS = {int: np.int64, float: np.float64, bool: np.bool_}
_MEDIA = ("Image", "Audio", "Video")
_LONGEST_KEPT = 64
"""The mean bytes of texts up to which a whole column of them is held in memory."""


def serves(kind: Any, feature: arrow.Feature | None, ask: Ask) -> bool:
    """Whether a column of this Arrow type tells what is asked as its decoded values would."""
    if features.name_of(feature) in _MEDIA:
        return bool(ask.fact) or (not ask.needs_values and not ask.keys and "hash" in ask.wanted)
    if arrow.extension_of(kind) or features.name_of(feature) not in (None, "ClassLabel", "Value"):
        return False
    if arrow.is_list(kind):
        return not ask.keys and not ask.needs_values and "hash" not in ask.wanted
    if arrow.library().types.is_struct(kind):
        inner = ask.keys and kind.get_field_index(ask.keys[0]) >= 0
        return bool(inner) and serves(kind.field(ask.keys[0]).type, None, replace(ask, keys=ask.keys[1:]))
    return not ask.keys and arrow.scalar_of(kind) in (*_NUMBERS, str) and str(kind) != "uint64"


def cells_of_column(column: Any, feature: arrow.Feature | None, field: Field | None, ask: Ask) -> Cells:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if field is None:
        return key_cells(array.to_pylist()).only(ask.wanted)
    if features.name_of(feature) in _MEDIA:
        files = array.flatten()[array.type.get_field_index("bytes")].to_pylist()
        return field_cells(
            lambda keys, wanted: cells_of([None] * len(files) if keys else files, wanted), field, ask, "png"
        )
    return field_cells(partial(_looked_up, array), field, ask)


def _looked_up(array: Any, keys: tuple[str, ...], wanted: frozenset[str]) -> Cells:
    for key in keys:
        array = array.flatten()[array.type.get_field_index(key)]
    valid = np.array(array.is_valid()) if array.null_count else None
    found = _of_values(array if valid is None else array.drop_null(), wanted)
    return found if valid is None else Cells.blank(len(array), NONE).overlaid(np.flatnonzero(valid), found)


def _of_values(array: Any, wanted: frozenset[str]) -> Cells:
    cls = arrow.scalar_of(array.type)
    if cls in _NUMBERS:
        numbers = np.array(array.to_pylist(), bool) if cls is bool else np.from_dlpack(array)
        return cells_of(numbers.astype(_NUMBERS[cls], copy=False), wanted)
    if arrow.is_list(array.type):
        return Cells(
            np.full(len(array), LIST, np.uint8), {"size": np.diff(arrow.items_of(array)[1]).astype(np.int64)}
        )
    if cls is not str:
        return cells_of([{}], wanted).take(np.zeros(len(array), np.int64))
    if array.nbytes > _LONGEST_KEPT * len(array):
        facts = {"size", "hash"} & wanted
        return (
            cells_of(array.to_pylist(), facts)
            if facts
            else Cells(np.full(len(array), TEXT, np.uint8), {}, None)
        )
    coded = array.dictionary_encode()
    codes = np.from_dlpack(coded.indices).astype(np.int64)
    return Cells(np.full(len(array), TEXT, np.uint8), {"code": codes}, coded.dictionary.to_pylist()).only(
        wanted
    )
