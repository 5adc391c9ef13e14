"""Which stored column a field is read from, and whether its cells are the field's values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from atdata._samples import cells, kinds
from atdata._samples.arrays import ArrayType
from atdata._samples.cells import Cells
from atdata._samples.decoder import Decoder
from atdata._samples.files import PICTURES, field_in
from atdata._samples.layout import Field, SampleLayout
from atdata._samples.media import Media
from atdata._samples.members import JSON_DOCUMENTS, MEMBERS
from atdata._samples.mismatch import Mismatch
from atdata._samples.summary import Path, cells_of
from atdata._samples.untyped import Untyped
from atdata._shards.column_file import ColumnFile
from atdata._shards.record_columns import KEYS, PATTERN

_FORMS = {bool: cells.BOOL, int: cells.INT, float: cells.FLOAT, str: cells.TEXT, bytes: cells.BYTES}
_FILES = (cells.BYTES, cells.ARRAY, cells.FILE)


@dataclass(frozen=True)
class Ask:
    """A column, and the facts that are wanted of it."""

    field: str
    keys: Path = ()
    """The way into the field's value, as in `json.score`; or a fact of its header, as in `image.width`."""
    wanted: frozenset[str] = cells.VALUE
    short_values: bool = False
    """Whether values are wanted only as far as they are short, so that no sample is read for them."""

    @property
    def fact(self) -> str | None:
        return self.keys[-1] if self.keys and self.keys[-1] in cells.HEADER else None

    @property
    def needs_values(self) -> bool:
        return "code" in self.wanted and not self.short_values

    @property
    def wanted_above(self) -> frozenset[str]:
        """Of the value in which the last key is looked up."""
        return frozenset((self.fact, "rate", "unread") if self.fact else ())


def stored_cells(file: ColumnFile, decoder: Decoder, field: Field | None, ask: Ask) -> Cells:
    """Return a field's cells, or without one the keys. Where only decoding can tell, a row is `LOST`."""
    if field is None:
        return file.cells(KEYS, ask.wanted)
    if not file.patterns:
        return Cells.blank(file.count, cells.LOST)
    each = [_of_pattern(file, decoder, field, ask, pattern) for pattern in file.patterns]
    pattern = file.cells(PATTERN, cells.NUMBER if each[1:] else ())
    found = each[0]
    for number, other in enumerate(each[1:], 1):
        found = found.overlaid(rows := np.flatnonzero(pattern["int"] == number), other.take(rows))
    return losing(found, pattern.missing) if cells.ABSENT in pattern.present else found


def _of_pattern(file: ColumnFile, decoder: Decoder, field: Field, ask: Ask, pattern: Path) -> Cells:
    """This follows `MemberReader`, for the rows that have these members."""
    assert decoder.layout is not None
    unsure = Cells.blank(file.count, cells.LOST)
    try:
        document, taken = decoder.members.plan(pattern)
    except Mismatch:
        return unsure
    member = taken[decoder.layout.fields.index(field)]
    if document and file.within((document,)) is None:
        return unsure
    paths: list[Path] = [(document, name) for name in (field.name, *field.members)] if document else []
    if member:
        paths = [*([] if not document or decoder.members.beside(document, pattern) else paths[:1]), (member,)]
    found = None
    for path in paths:
        absent = file.cells(path, ()).forms == cells.ABSENT if len(paths) > 1 else None
        if found is None:
            found, left = field_cells(_Lookup(file, path), field, ask, len(path) == 1 and path[0]), absent
        elif left is not None and absent is not None and len(rows := np.flatnonzero(left & ~absent)):
            other = field_cells(_Lookup(file, path), field, ask, len(path) == 1 and path[0])
            found, left = found.overlaid(rows, other.take(rows)), left & absent
    if found is None:
        found = field_cells(lambda keys, wanted: Cells.blank(file.count), field, ask)
    maps = file.cells((document,), ()) if document else None
    return found if maps is None or maps.present == {cells.MAP} else losing(found, maps.forms != cells.MAP)


@dataclass(frozen=True)
class _Lookup:
    file: ColumnFile
    path: Path

    def __call__(self, keys: Path, wanted: frozenset[str]) -> Cells:
        if keys and self.file.within((*self.path, *keys[:-1])) is None:
            return Cells.blank(self.file.count, cells.LOST)
        return self.file.cells((*self.path, *keys), wanted)


def field_cells(
    lookup: Callable[[Path, frozenset[str]], Cells], field: Field, ask: Ask, member: Any = None
) -> Cells:
    """Follow `ask` into a field whose stored cells `lookup` gives. `member` holds it, if one does."""
    kind, default, picture = field.kind, field.default, bool(member) and member.rpartition(".")[2] in PICTURES
    last = len(ask.keys)
    found = above = Cells.blank(0)
    for depth in range(last + 1):
        wanted = ask.wanted if depth == last else ask.wanted_above if depth == last - 1 else frozenset()
        found = lookup(ask.keys[:depth], wanted)
        if depth:  # What lies in no map has no key.
            found = _with_form(found, above.forms != cells.MAP, cells.NONE, keep=above.forms == cells.FILE)
        found = _fitted(
            found, kind, default, wanted, picture, inside=above.forms == cells.MAP if depth else None
        )
        if depth:
            files = np.isin(above.forms, _FILES) if ask.fact and depth == last else np.zeros(len(above), bool)
            if ask.fact and len(rows := np.flatnonzero(files)):
                found = found.overlaid(rows, losing(above.header(ask.fact), above["unread"] > 0).take(rows))
            found = losing(found, ~(files | above.missing | np.isin(above.forms, (cells.MAP, cells.FILE))))
        if depth < last:
            above, (kind, default), picture = found, _within(kind, ask.keys[depth]), False
    return found


def _within(kind: kinds.Kind | None, key: str) -> tuple[Any, Any]:
    """Return the kind of what a key finds in a value, and what gives its default."""
    kind = kind and kinds.required(kind)
    if isinstance(kind, SampleLayout):
        own = next((field for field in kind.fields if field.name == key and not field.members), None)
        return (own.kind, own.default) if own and kind.inert else (None, None)
    if isinstance(kind, kinds.Dictionary):
        return kind.value, type(None)
    return (kind, type(None)) if isinstance(kind, Untyped) else (None, None)


def _fitted(
    found: Cells, kind: kinds.Kind | None, default: Any, wanted: frozenset[str], picture: bool, inside: Any
) -> Cells:
    """Give stored cells their declared type and default. `inside` marks the rows that the type is about."""
    inner, present = kind and kinds.required(kind), found.present
    allowed = _forms_of(inner, wanted, picture) | ({cells.NONE} if inner is not kind else set())
    if inner and inner.wire is float and cells.INT in present:
        ints = found.forms == cells.INT
        facts = {name: array for name, array in found.facts.items() if name != "int"}
        found = replace(found, facts=facts | {"float": np.where(ints, found["int"], found["float"])})
        found, present = _with_form(found, ints, cells.FLOAT), present - {cells.INT} | {cells.FLOAT}
    if isinstance(inner, kinds.Moment | kinds.Enumeration):
        found = replace(found, kind=inner)
    if present <= allowed:
        return found
    unfit = ~np.isin(found.forms, list(allowed))
    if cells.ABSENT in present and default and kind:
        value, rows = default(), np.flatnonzero(found.forms == cells.ABSENT)
        if value is None or type(value) in _FORMS:
            found = found.overlaid(rows, cells_of([value], wanted).take(np.zeros(len(rows), np.int64)))
            unfit[rows] = False
    return losing(found, unfit if inside is None else unfit & inside)


def _forms_of(kind: kinds.Kind | None, wanted: frozenset[str], picture: bool) -> set[int]:
    """Return the stored forms of which the facts are those of the decoded value."""
    # A picture's length is its height, and that of a sound depends on its marker.
    files = set() if "size" in wanted and "hash" not in wanted else {cells.BYTES}
    match kind:
        case kinds.Scalar():
            return {_FORMS[kind.wire]}
        case kinds.ScalarUnion():
            return {_FORMS[cls] for cls in kind.options}
        case kinds.Choice():
            return {_FORMS.get(type(value), cells.NONE) for value in kind.values}
        case kinds.Moment() | kinds.Enumeration() if wanted != wanted - cells.SIZE and "hash" not in wanted:
            return set()
        case kinds.Moment() | kinds.Enumeration():
            return {cells.TEXT, cells.INT, cells.FLOAT, cells.BOOL}
        case kinds.Items() | kinds.FixedTuple():
            return {cells.LIST}
        case kinds.Dictionary() | SampleLayout():
            return {cells.MAP, cells.FILE}
        case Media():
            return files and {cells.BYTES, cells.ARRAY}
        case kinds.Plugged() if type(kind.field_type) is ArrayType:
            return {cells.ARRAY, *(files if picture else ())}
        case kinds.Plugged():
            return files and {cells.BYTES, cells.ARRAY}
        case Untyped():
            return set(range(cells.NONE, cells.LOST)) - ({cells.BYTES} - files if picture else set())
    return set()


def _with_form(found: Cells, rows: Any, form: int, keep: Any = False) -> Cells:
    return replace(found, forms=np.where(rows & ~np.asarray(keep), form, found.forms).astype(np.uint8))


def losing(found: Cells, rows: Any) -> Cells:
    return _with_form(found, rows, cells.LOST) if rows.any() else found


def stored_names(file: ColumnFile, decoder: Decoder) -> list[str] | None:
    """Return the fields that any sample without a class has, or None if the file doesn't tell."""
    names: dict[str, None] = {}
    for pattern in file.patterns or ():
        ours = decoder.codec == MEMBERS
        document = decoder.members.document(pattern, required=False)
        document = document or next((name for name in JSON_DOCUMENTS if ours and name in pattern), None)
        for member in pattern:
            within = file.within((member,)) if member == document else []
            if within is None:
                return None
            bare = member.removesuffix(".npy") if ours else member
            names |= dict.fromkeys(within or [field_in(member) or bare])
    return None if file.patterns is None else list(names)
