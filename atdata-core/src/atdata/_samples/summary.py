"""From values to `Cells`: small ones as they are, and of large ones their size, hash and header."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import count
from types import NoneType
from typing import Any

import msgspec
import numpy as np

from atdata._ints import Ints
from atdata._samples import cells, extensions, npy
from atdata._samples.cells import Cells, dtype_of, hashes_of
from atdata._samples.files import format_of
from atdata._samples.kinds import as_python
from atdata._samples.media import MediaType
from atdata._samples.mismatch import Mismatch
from atdata._samples.spans import Spans
from atdata.errors import NotInstalledError

Path = tuple[str, ...]
Facts = dict[str, Any]
_DEEPEST = 4
_MOST_KEYS = (1000, 128)
"""In a sample's map of fields, and in any map below that."""
_MOST_COLUMNS = 2000
_MOST_TEXT = 8 << 20
_FORMS: dict[type, int] = {
    NoneType: cells.NONE, bool: cells.BOOL, int: cells.INT, float: cells.FLOAT, str: cells.TEXT,
    bytes: cells.BYTES, memoryview: cells.BYTES, list: cells.LIST, tuple: cells.LIST, dict: cells.MAP,
    np.ndarray: cells.ARRAY,
}  # fmt: skip


class Column:
    """Gathers the cells of one place in the samples, and those of the places within it."""

    def __init__(self, *, hashed: bool = True, headers: bool = True, most_text: float = _MOST_TEXT) -> None:
        self._hashed, self._headers, self._most_text = hashed, headers, most_text
        self._pieces: list[tuple[Ints, Any, Facts]] = []
        self._codes: dict[str, int] | None = defaultdict(count().__next__)
        self.text_size = 0
        self.children: dict[str, Column] | None = None
        """By key. None if the maps that it holds have keys that are not all here."""
        self.depth = _DEEPEST

    @staticmethod
    def of_member(*, hashed: bool) -> Column:
        column = Column(hashed=hashed)
        column.children, column.depth = {}, 0
        return column

    def child(self, key: Any) -> Column | None:
        if self.children is not None and key not in self.children:
            if (
                type(key) is not str
                or not key.isprintable()
                or len(self.children) >= _MOST_KEYS[self.depth > 0]
            ):
                self.children = None
                return None
            child = self.children[key] = Column()
            child.depth, child.children = self.depth + 1, {} if self.depth + 2 < _DEEPEST else None
        return None if self.children is None else self.children[key]

    def note(self, rows: Ints, form: Any, **facts: Any) -> None:
        self._pieces.append((rows, form, facts))

    def add(self, rows: Ints, values: Sequence[Any]) -> None:
        classes = set(map(type, values))
        if not classes <= _FORMS.keys():
            values = [dict(value) if isinstance(value, Mapping) else as_python(value) for value in values]
            classes = set(map(type, values))
        if len(classes) == 1:
            return self._add_alike(rows, _FORMS.get(classes.pop(), cells.OTHER), values)
        forms = np.array([_FORMS.get(type(value), cells.OTHER) for value in values])
        for form in sorted(set(forms.tolist())):
            places = np.flatnonzero(forms == form)
            self._add_alike(rows[places], form, [values[n] for n in places.tolist()])

    def _add_alike(self, rows: Ints, form: int, values: Sequence[Any]) -> None:
        if form == cells.NONE:
            self.note(rows, form)
        elif form == cells.FLOAT:
            self.note(rows, form, float=np.fromiter(values, np.float64, len(values)))
        elif form in (cells.BOOL, cells.INT):
            self._add_ints(rows, form, values)
        elif form == cells.TEXT:
            self._add_texts(rows, values)
        elif form == cells.BYTES:
            self.add_bytes(rows, values)
        elif form == cells.MAP:
            self._add_maps(rows, values)
        elif form == cells.ARRAY:
            stored = [_stored_array(array) for array in values] if self._hashed else None
            self.note(rows, form, **_of_shapes([array.shape for array in values]), **_content(stored))
        else:
            self.note(rows, form, size=list(map(_length, values)), **self._hash_of(values))

    def _hash_of(self, values: Sequence[Any]) -> Facts:
        return {"hash": hashes_of(list(map(_packed, values)))} if self._hashed else {}

    def _add_ints(self, rows: Ints, form: int, values: Sequence[int]) -> None:
        try:
            self.note(rows, form, int=np.fromiter(values, np.int64, len(values)))
        except OverflowError:
            fits = np.array([-(1 << 63) <= value < 1 << 63 for value in values])
            self._add_ints(rows[fits], form, [value for value, ok in zip(values, fits, strict=True) if ok])
            self._add_alike(
                rows[~fits], cells.OTHER, [v for v, ok in zip(values, fits, strict=True) if not ok]
            )

    def _add_texts(self, rows: Ints, texts: Sequence[str]) -> None:
        if (codes := self._codes) is None:
            sizes = np.fromiter(map(len, texts), np.int64, len(texts))
            return self.note(rows, cells.TEXT, size=sizes, hash=hashes_of(texts))
        known = len(codes)
        self.note(rows, cells.TEXT, code=np.fromiter(map(codes.__getitem__, texts), np.int64, len(texts)))
        newest = zip(range(len(codes) - known), reversed(codes), strict=False)
        self.text_size += len("".join([text for _, text in newest]).encode(errors="surrogatepass"))
        if self.text_size > self._most_text:
            self.drop_texts()

    def drop_texts(self) -> None:
        """Keep only their sizes and hashes from now on."""
        if self._codes is not None:
            texts, self._codes = list(self._codes), None
            sizes, hashes = np.fromiter(map(len, texts), np.int64, len(texts)), hashes_of(texts)
            for _, _, facts in self._pieces:
                if (codes := facts.pop("code", None)) is not None:
                    facts.update(size=sizes[codes], hash=hashes[codes])

    @property
    def long(self) -> bool:
        """Whether its texts have proved too long to keep."""
        return self._codes is None

    def add_spans(self, rows: Ints, values: Spans) -> None:
        """Like `add_bytes`, and quicker for arrays of one shape."""
        lengths, first = values.lengths, values.view(0)
        if (shape := _shape_of(first)) is not None and (lengths == len(first)).all():
            heads = values.heads(npy.header(first).length)
            if (heads == heads[0]).all():
                return self.note(
                    rows, cells.ARRAY, **_of_shapes([shape]), bytes=lengths, hash=values.hashes()
                )
        self.add_bytes(rows, list(values.views()))

    def add_bytes(self, rows: Ints, values: Sequence[Any], form: int = cells.BYTES) -> None:
        """They may be stored arrays, or media files."""
        facts = _content(values)
        shapes = [_shape_of(value) for value in values] if form == cells.BYTES else [None] * len(values)
        if None not in shapes:
            return self.note(rows, cells.ARRAY, **_of_shapes(shapes), **facts)
        if any(shape is not None for shape in shapes):
            for place, value in enumerate(values):
                self.add_bytes(rows[place : place + 1], [value])
            return
        headers = list(map(partial(_header_of, _markers()), values)) if self._headers else []
        facts |= {name: [header.get(name, 0) for header in headers] for name in set().union(*headers)}
        if "mode" in facts:
            facts["mode"] = list(map(_letters, facts["mode"]))
        self.note(rows, form, size=facts["bytes"], **facts)

    def _add_maps(self, rows: Ints, maps: Sequence[dict[Any, Any]]) -> None:
        keys = dict.fromkeys(key for value in maps for key in value)
        forms = list(map(_form_of_map, maps)) if "__atdata__" in keys or "bytes" in keys else [cells.MAP]
        if len(set(forms)) > 1:
            for place, value in enumerate(maps):
                self._add_maps(rows[place : place + 1], [value])
            return
        if forms[0] == cells.FILE:
            self.add_bytes(rows, [value["bytes"] for value in maps], cells.FILE)
        else:
            self.note(rows, forms[0], size=list(map(len, maps)), **self._hash_of(maps))
        alike = sum(map(len, maps)) == len(keys) * len(maps)
        for key in keys if forms[0] != cells.OTHER else ():
            if (forms[0], key) != (cells.FILE, "bytes") and (child := self.child(key)):
                places = slice(None) if alike else np.flatnonzero([key in value for value in maps])
                child.add(rows[places], [value[key] for value in maps if key in value])

    def cells(self, length: int) -> Cells:
        forms, facts = np.zeros(length, np.uint8), dict[str, Any]()
        for rows, form, given in self._pieces:
            run = slice(rows[0], rows[-1] + 1) if len(rows) and rows[-1] - rows[0] == len(rows) - 1 else rows
            forms[run] = form
            for name, values in given.items():
                if name not in facts:
                    facts[name] = np.zeros(length, dtype_of(name))
                facts[name][run] = values
        return Cells(forms, facts, None if self._codes is None else list(self._codes))

    def tree(self, path: Path) -> Iterator[tuple[Path, Column]]:
        yield path, self
        for key in sorted(self.children or ()):
            yield from self.children[key].tree((*path, key))  # type: ignore[index]


def limit_columns(members: Collection[Column]) -> None:
    """Give up what lies within fields, where maps of maps have too many keys in all."""
    if sum(1 for member in members for _ in member.tree(())) > _MOST_COLUMNS:
        for member in members:
            for child in (member.children or {}).values():
                child.children = None


def cells_of(values: Any, wanted: Collection[str]) -> Cells:
    """`values` are a list, or an array of int64, float64 or truth values."""
    if isinstance(values, np.ndarray):
        form, fact = {"i": (cells.INT, "int"), "b": (cells.BOOL, "int"), "f": (cells.FLOAT, "float")}[
            values.dtype.kind
        ]
        return Cells(
            np.broadcast_to(np.uint8(form), len(values)), {fact: values.astype(dtype_of(fact), copy=False)}
        ).only(wanted)
    column = Column(
        hashed="hash" in wanted or "bytes" in wanted, headers="unread" in wanted, most_text=np.inf
    )
    column.add(np.arange(len(values)), values)
    return column.cells(len(values)).only(wanted)


def _form_of_map(value: dict[Any, Any]) -> int:
    if value.keys() == {"bytes", "path"} and type(value["bytes"]) is bytes:
        return cells.FILE
    return cells.OTHER if "__atdata__" in value else cells.MAP  # A tuple or a date of no declared type.


def _length(value: Any) -> int:
    with suppress(TypeError):
        return len(value)
    return 0


def _content(values: Sequence[Any] | None) -> Facts:
    return {} if values is None else {"bytes": list(map(len, values)), "hash": hashes_of(values)}


def _stored_array(array: Any) -> bytes:
    with suppress(Mismatch):
        return npy.dump(np.asarray(array))
    return repr(array).encode(errors="backslashreplace")


def _packed(value: Any) -> bytes:
    """Return what equal values have in common. For a list of plain values, that is how it is stored."""
    for order in ("sorted", None) if type(value) is dict else (None,):
        with suppress(TypeError, ValueError, OverflowError):
            return msgspec.msgpack.encode(value, enc_hook=_stored_array, order=order)
    return ascii(value).encode()


def _shape_of(data: Any) -> tuple[int, ...] | None:
    try:
        return npy.header(data).shape if npy.may_be_array(data) else None
    except Mismatch:
        return None


def _of_shapes(shapes: Sequence[Any]) -> Facts:
    """An array of two or three axes counts as a picture."""
    known = {
        shape: (len(shape), *(*shape, 0)[:1], *((*shape, 1)[:3] if len(shape) in (2, 3) else (0, 0, 0)))
        for shape in set(shapes)
    }
    columns = known[shapes[0]] if len(known) == 1 else np.array([known[shape] for shape in shapes]).T
    return dict(zip(("axes", "size", "height", "width", "channels"), columns, strict=True))


@cache
def _letters(mode: Any) -> int:
    return int.from_bytes((mode or "").encode()[:7], "little")


def _markers() -> dict[bool, list[MediaType]]:
    """Return the markers of pictures, and those of other media."""
    markers = [marker for marker in extensions.current().field_types if isinstance(marker, MediaType)]
    return {
        pictures: [m for m in markers if (m.media == "picture") == pictures] for pictures in (True, False)
    }


def _header_of(markers: dict[bool, list[MediaType]], data: Any) -> Facts:
    if (known := format_of(data)) is None:
        return {}
    for marker in (fitting := markers[known.kind == "picture"]):
        try:
            if header := marker.header(memoryview(data)):
                return header
        except NotInstalledError:
            return {"unread": 1}
        except Exception:  # A broken file tells nothing, and decoding it will say why.
            break
    return {} if fitting else {"unread": 1}
