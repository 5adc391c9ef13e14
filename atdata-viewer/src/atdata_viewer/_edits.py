"""Corrections. The page keeps them until they are saved, and the source is never written to."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
import numpy as np

from atdata import Dataset, open_index
from atdata.errors import ArgumentError, SchemaError
from atdata.kit import read
from atdata.kit.columns import positions_of
from atdata.kit.samples import (
    UNTYPED,
    ArrayType,
    Kind,
    Media,
    Mismatch,
    Unreadable,
    class_name,
    kinds_of,
    required,
)
from atdata_names import checked_name, reference_to
from atdata_viewer._catalog import Opened, Split, prefixes
from atdata_viewer._samples import Sample
from atdata_viewer._values import Json, Limits, shown

Row = Annotated[int, msgspec.Meta(ge=0, lt=1 << 53)]
_LONGEST = 10_000
"""Characters of a value that can be changed in the page."""
_UNCUT = Limits(1 << 40, 1 << 40, 100)
_CLASS_NAME = "class_name"


class Change(msgspec.Struct):
    field: str
    text: Annotated[str, msgspec.Meta(max_length=4 * _LONGEST)]
    json: bool = False
    """Whether the text is JSON, and not the value itself."""


class Edit(msgspec.Struct):
    split: str
    row: Row
    change: Change | None = None
    """None drops the sample."""


def _kind_of(split: Split, field: str) -> Kind:
    return kinds_of(split.plan.layout).get(field, UNTYPED)


def editor_for(split: Split, field: Any, value: Any) -> Json | None:
    """Return a value as text to change, unless it is large or no JSON can hold it."""
    layout, kind = split.plan.layout, _kind_of(split, field)
    if type(field) is not str or (layout and any(own.name == field and own.is_key for own in layout.fields)):
        return None
    optional = kind is UNTYPED or required(kind) is not kind
    if isinstance(value, list | np.ndarray) and _takes_lists(kind):
        text = _list_text(value, flat=not isinstance(required(kind), Media))
        return {"text": text, "json": True, "optional": optional} if text else None
    if isinstance(value, bytes | np.ndarray) or (
        isinstance(value, str | list | dict) and len(value) > _LONGEST
    ):
        return None
    try:
        stored = kind.encode(value)
        plain = type(stored) is str or (stored is None and required(kind).wire is str)
        text = (stored or "") if plain else json.dumps(stored, ensure_ascii=False)
    except (Mismatch, RecursionError, TypeError, ValueError):
        return None
    # JSON would turn the numbers that are a dict's keys into text.
    if len(text) > _LONGEST or (isinstance(stored, dict | list) and json.loads(text) != stored):
        return None
    return {"text": text, "json": not plain, "optional": optional}


def _takes_lists(kind: Kind) -> bool:
    """Whether `update` makes its array of a list: boxes, points, and integers such as their labels."""
    field_type = getattr(required(kind), "field_type", None)
    if isinstance(field_type, ArrayType):
        return bool(re.fullmatch(r"array\[u?int\d+\]", field_type.name))
    return isinstance(required(kind), Media) and hasattr(field_type, "of")


def _list_text(value: Any, flat: bool) -> str | None:
    if isinstance(value, np.ndarray):
        if value.size > _LONGEST // 4 or value.dtype.kind not in "iuf" or (flat and value.ndim != 1):
            return None
        # Going through text spares a float32 the further digits of a float64.
        value = (value.astype(str).astype(float) if value.dtype.kind == "f" else value).tolist()
    return text if len(text := json.dumps(value, ensure_ascii=False)) <= _LONGEST else None


def value_of(split: Split, change: Change) -> Any:
    try:
        kind, given = _kind_of(split, change.field), json.loads(change.text) if change.json else change.text
        if type(given) is not list or not _takes_lists(kind):
            return kind.decode(given)
        classes = split.plan.classes.get(change.field, ())
        return [classes.index(own) if own in classes else own for own in given]
    except Mismatch as mismatch:
        raise SchemaError(mismatch.within(change.field).explain(split.plan.sample_type.__name__)) from None
    except (RecursionError, Unreadable, ValueError) as error:
        raise ArgumentError(
            f'That is no value ({error}). Write it as JSON, such as 3, 0.5, true, "text" or [1, 2].'
        ) from None


def cell_for(split: Split, change: Change) -> Json:
    """Nothing of it is cut, since the server won't know the rest later."""
    value, classes = value_of(split, change), split.plan.classes.get(change.field, ())
    return shown(value, (), _UNCUT, classes) | {"editor": editor_for(split, change.field, value)}


def class_name_for(split: Split, change: Change, samples: Iterable[Sample]) -> Change | None:
    """`convert` gives a folder's pictures their class's name beside its number, and the two must agree."""
    label, classes = value_of(split, change), split.plan.classes.get(change.field, ())
    if class_name(label, classes) is None:
        return None
    names = [own.values.get(_CLASS_NAME) for own in samples]
    agree = all(type(name) is str and name in classes for name in names)
    return Change(_CLASS_NAME, classes[label]) if agree else None


def corrected(split: Split, edits: Iterable[Edit]) -> Dataset[Any]:
    """Of several changes to one value, the last counts."""
    edits, dataset = list(edits), split.dataset
    if not edits:
        return dataset
    split.plan.check_seekable("Correcting")
    rows = sorted({edit.row for edit in edits})
    keys = dict(zip(rows, read(dataset, rows, (), strict=False).keys_at(np.arange(len(rows))), strict=True))
    if lost := [row for row, key in keys.items() if key is None]:
        raise ArgumentError(f"Row {lost[0]:,} has lost its key, which edits go by. Copy its shard again.")
    positions_of(split.plan, list(keys.values()), split.name, "Correcting")  # It refuses a key of two rows.
    dropped = {edit.row for edit in edits if edit.change is None}
    changes: dict[Any, dict[str, Any]] = defaultdict(dict)
    for edit in edits:
        if edit.change and edit.row not in dropped:
            changes[keys[edit.row]][edit.change.field] = value_of(split, edit.change)
    dataset = dataset.update(changes) if changes else dataset
    return dataset.drop(str(keys[row]) for row in sorted(dropped)) if dropped else dataset


def save(opened: Opened, edits: list[Edit], prefix: str, name: str, description: str) -> str:
    """Save all splits, and return the new version's reference."""
    if prefix not in prefixes():
        raise ArgumentError(f"There is no index @{prefix}. The indexes are: {', '.join(prefixes())}.")
    index, name = open_index(prefix), checked_name(name)
    by_split: dict[Split, list[Edit]] = {split: [] for split in opened.splits.values()}
    for edit in edits:
        by_split[opened.split(edit.split)].append(edit)
    splits = {split.name: corrected(split, own) for split, own in by_split.items()}
    return reference_to(index, index.save(name, splits, description=description, copy=opened.temporary))
