"""Which fields are read and decoded at which offsets, for the type that is asked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from atdata.kit.samples import (
    UNTYPED,
    Borrowed,
    Decoder,
    Field,
    Kind,
    Media,
    SampleLayout,
    derived,
    layout_of,
    rebuild,
)
from atdata.kit.shards import Fields, Ints
from atdata_windows._forms import NUMBERS, Window, mask_of

Offsets = tuple[int, ...]
CENTRE: Offsets = (0,)


@dataclass(frozen=True)
class Shape:
    """All about a view of windows but its rows."""

    windows: tuple[Window, ...]
    child_type: type | None
    row_type: type | None
    whole: bool
    """Whether a function or a constructor makes the child's samples, so that no field comes alone."""
    together: bool
    """Whether reading one field of a row reads all, as in a tar."""

    @cached_property
    def new(self) -> dict[str, Window]:
        """The fields that are not the child's, each with its window."""
        return {name: own for own in self.windows for name in (own.name, mask_of(own.name))}

    @cached_property
    def linked(self) -> frozenset[str]:
        """The child's fields that share a geometry with one that has a window, as boxes do with a picture."""
        links = layout_of(self.child_type).links if self.child_type else None
        return frozenset().union(*(own for own in (links.groups if links else ()) if own & self.new.keys()))

    @cached_property
    def below(self) -> dict[str, Field]:
        return {own.name: own for own in layout_of(self.child_type).fields} if self.child_type else {}


@dataclass(frozen=True)
class Reading:
    """One read of the child."""

    offsets: Ints
    """Ascending."""
    fields: Fields


@lru_cache(maxsize=256)
def readings(shape: Shape, fields: Fields) -> dict[Offsets, Reading]:
    """Return the read that serves each of the offsets at which some of `fields` are needed."""
    wanted: dict[Offsets, set[str]] = {
        CENTRE: set(shape.below if fields is None else fields) - set(shape.new)
    }
    for window in shape.windows:
        if fields is None or window.name in fields:
            wanted.setdefault(window.offsets, set()).add(window.name)
    for names in wanted.values():
        names.update(shape.linked if names & shape.linked else ())
        names.update(*(shape.below[name].members for name in names & shape.below.keys()))
    open_ended = shape.whole or (fields is None and not shape.below)
    if shape.together or open_ended:
        every = None if open_ended else frozenset().union(*wanted.values())
        return dict.fromkeys(wanted, Reading(np.unique(np.concatenate(list(wanted))), every))
    return {offsets: Reading(np.unique(offsets), frozenset(names)) for offsets, names in wanted.items()}


@dataclass(frozen=True)
class Share:
    """Some fields that are decoded at the same offsets."""

    offsets: Offsets
    decoder: Decoder | None
    """None for the child's samples as they are."""
    windows: tuple[Window, ...] = ()
    as_arrays: Decoder | None = None
    """Takes lists of numbers for arrays, which a table's columns give many times sooner."""


@dataclass(frozen=True)
class Target:
    """A field of the type that is asked for."""

    field: Field
    source: str
    """Its name among the view's own fields."""
    kind: Kind | None
    """The kind that it comes as, if it has to be converted from that."""
    borrowed: Borrowed
    """How to ask the child for it, if it has no window."""


@lru_cache(maxsize=256)
def targets(shape: Shape, layout: SampleLayout) -> list[Target]:
    own = {field.name: field for field in layout_of(shape.row_type).fields} if shape.row_type else {}
    found = []
    for field in layout.fields:
        names = (field.name, *field.members)
        source = next((name for name in names if name in shape.new or name in own), field.name)
        kind = own[source].kind if source in own else UNTYPED
        # The child decodes a field as it is asked to, unless it gives only whole samples.
        direct = not shape.whole and (source not in shape.new or isinstance(field.kind, Media))
        same = _same(kind, field.kind)
        # Only the child's class still knows that the field follows a picture which now has a window.
        if same and source in shape.linked and shape.child_type:
            borrowed = Borrowed(field.name, shape.child_type, called=source)
        else:
            borrowed = Borrowed(field.name, layout.cls)
        found.append(Target(field, source, None if direct or same else kind, borrowed))
    return found


def _same(first: Kind, second: Kind) -> bool:
    """Two classes or enums of one name may differ."""
    return first.schema(lambda named: id(named.cls)) == second.schema(lambda named: id(named.cls))  # type: ignore[attr-defined]


@lru_cache(maxsize=256)
def shares(shape: Shape, layout: SampleLayout | None) -> list[Share]:
    """The first has the fields that have no window."""
    asked = {own.source: own.field for own in targets(shape, layout)} if layout else {}
    plain = [own.borrowed for own in targets(shape, layout) if own.source not in shape.new] if layout else []
    centre = _decoder(shape, plain) if layout else None
    found, groups = [Share(CENTRE, centre)], dict[Offsets, list[Window]]()
    for window in shape.windows:
        if layout is None or window.name in asked:
            groups.setdefault(window.offsets, []).append(window)
    for offsets, windows in groups.items():
        columns = [_column(shape, window, layout, asked.get(window.name)) for window in windows]
        arrays = [_as_array(shape, window) or own for window, own in zip(windows, columns, strict=True)]
        quicker = _decoder(shape, arrays) if arrays != columns and not shape.together else None
        found.append(Share(offsets, _decoder(shape, columns), tuple(windows), quicker))
    return found


def _decoder(shape: Shape, columns: list[Borrowed]) -> Decoder | None:
    name = shape.child_type.__name__ if shape.child_type else "Sample"
    return None if shape.whole else Decoder.of(derived(name, tuple(columns)))


def _column(shape: Shape, window: Window, layout: SampleLayout | None, asked: Field | None) -> Borrowed:
    if layout and asked and isinstance(asked.kind, Media):  # The marker decodes each frame.
        return Borrowed(window.name, layout.cls, called=asked.name)
    return Borrowed(window.name, shape.child_type or ("array" if window.form == "array" else "any"))


def _as_array(shape: Shape, window: Window) -> Borrowed | None:
    kind: Any = shape.below[window.name].kind if shape.below else None
    if window.form not in NUMBERS or not hasattr(kind, "item"):
        return None
    entry = {"name": window.name, "type": f"array[{np.dtype(window.form).type.__name__}]"}
    return Borrowed(window.name, rebuild({"version": 1, "types": [{"name": "Lists", "fields": [entry]}]}))
