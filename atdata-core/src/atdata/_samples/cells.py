"""`Cells`: what is known of one column's values, as arrays. Column files store them, and queries use them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from atdata._ints import Ints
from atdata._samples.kinds import Kind

ABSENT, NONE, BOOL, INT, FLOAT, TEXT, BYTES, LIST, MAP, ARRAY, FILE, OTHER, LOST = range(13)
"""The forms of a value. A `FILE` is a dict of `bytes` and `path`, and `LOST` a value that can't be read."""
SCALAR_FORMS = frozenset((ABSENT, NONE, BOOL, INT, FLOAT, TEXT))

NUMBER = frozenset(("int", "float"))
VALUE = NUMBER | {"code"}
SIZE = frozenset(("size",))
IDENTITY = NUMBER | {"size", "hash"}
HEADER = ("width", "height", "channels", "bytes", "seconds", "rate")
"""The facts of a media file that a name such as `image.width` asks for."""
MEDIA = frozenset((*HEADER, "mode", "unread"))
_DTYPES = {"float": np.float64, "seconds": np.float64, "hash": np.uint64}


def dtype_of(fact: str) -> Any:
    return _DTYPES.get(fact, np.int64)


def hashes_of(values: Sequence[Any]) -> NDArray[np.uint64]:
    """Hash texts or bytes. Column files and stable splits keep these for good."""
    data = map(str.encode, values) if len(values) and type(values[0]) is str else values
    try:
        return np.fromiter(map(xxhash.xxh3_64_intdigest, data), np.uint64, len(values))
    except UnicodeEncodeError:
        return hashes_of([text.encode(errors="surrogatepass") for text in values])


@dataclass(frozen=True)
class Cells:
    """Each row's form, and the facts that were asked for. A fact is 0 where it doesn't apply.

    `int` and `float` are numbers, and `code` is the place of a short text in `texts`. `size` is a value's
    length, `axes` an array's number of them, and `hash` stands for the content. `mode` holds the letters of a
    picture's mode, and `unread` marks a media file whose header no installed library could be asked about.
    """

    forms: NDArray[np.uint8]
    facts: dict[str, NDArray[Any]] = field(default_factory=dict)
    texts: list[str] | None = field(default_factory=list)
    """None if they were too long to keep."""
    objects: list[Any] | None = None
    """The values themselves, if the rows had to be read."""
    kind: Kind | None = None
    """What turns stored scalars into values, as for dates and enums."""

    def __len__(self) -> int:
        return len(self.forms)

    def __getitem__(self, fact: str) -> NDArray[Any]:
        return self.facts[fact] if fact in self.facts else np.zeros(len(self), dtype_of(fact))

    @cached_property
    def present(self) -> frozenset[int]:
        """The forms that occur."""
        if len(self) and not self.forms.strides[0]:
            return frozenset([int(self.forms[0])])
        if len(self) and (lowest := int(self.forms.min())) == self.forms.max():
            return frozenset([lowest])
        return frozenset(np.flatnonzero(np.bincount(self.forms)).tolist())

    @property
    def exact(self) -> bool:
        """Whether its facts alone give each value, provided that `VALUE` was asked for."""
        present = self.present
        return present <= SCALAR_FORMS and (TEXT not in present or self.texts is not None)

    @property
    def missing(self) -> NDArray[np.bool_]:
        return self.forms <= NONE if min(self.present, default=NONE) <= NONE else np.zeros(len(self), bool)

    def take(self, rows: Ints | slice) -> Cells:
        objects = self.objects
        if objects is not None:
            objects = objects[rows] if isinstance(rows, slice) else [objects[n] for n in rows.tolist()]
        facts = {name: array[rows] for name, array in self.facts.items()}
        return replace(self, forms=self.forms[rows], facts=facts, objects=objects)

    @staticmethod
    def blank(count: int, form: int = ABSENT) -> Cells:
        return Cells(np.broadcast_to(np.uint8(form), count))

    @staticmethod
    def join(parts: Sequence[Cells]) -> Cells:
        """Return one after the other. Texts that no row uses any more are dropped."""
        if len(parts) == 1:
            return parts[0]
        parts = [part.trimmed() for part in parts]
        names = {name for part in parts for name in part.facts}
        facts = {name: np.concatenate([part[name] for part in parts]) for name in names}
        texts: list[str] | None = None
        if all(part.texts is not None for part in parts):
            texts = [text for part in parts for text in part.texts or ()]
            firsts = np.cumsum([0, *(len(part.texts or ()) for part in parts[:-1])])
            if texts:
                facts["code"] += np.repeat(firsts, list(map(len, parts)))
        objects = None
        if any(part.objects is not None for part in parts):
            objects = [value for part in parts for value in part.values()]
        kind = next((part.kind for part in parts if part.kind), None)
        return Cells(np.concatenate([part.forms for part in parts]), facts, texts, objects, kind)

    def trimmed(self) -> Cells:
        if not self.texts or len(self.texts) <= len(self):
            return self
        used, codes = np.unique(self["code"], return_inverse=True)
        return replace(self, facts=self.facts | {"code": codes}, texts=[self.texts[n] for n in used.tolist()])

    def overlaid(self, places: Ints, others: Cells) -> Cells:
        """Return it with `others` at these places."""
        if not len(places):
            return self
        order = np.arange(len(self))
        order[places] = np.arange(len(self), len(self) + len(places))
        return Cells.join([self, others]).take(order)

    def only(self, wanted: Collection[str]) -> Cells:
        """Keep these facts. The sizes and hashes of short texts are worked out here."""
        facts = {name: array for name, array in self.facts.items() if name in wanted}
        if self.texts and (needed := {"size", "hash"}.intersection(wanted)):
            rows = np.flatnonzero(self.forms == TEXT)
            for name in needed:
                each = hashes_of(self.texts) if name == "hash" else np.array(list(map(len, self.texts)))
                facts[name] = self[name].copy()
                facts[name][rows] = each[self["code"][rows]]
        return replace(self, facts=facts, texts=self.texts if "code" in wanted else None)

    def distinct(self) -> tuple[Ints, list[Any]]:
        """Return a list of values, in which few repeat, and each row's place in it."""
        if self.objects is not None:
            return np.arange(len(self)), self.objects
        codes, values, present = np.zeros(len(self), np.int64), list[Any](), self.present
        for form in present:
            rows = slice(None) if len(present) == 1 else np.flatnonzero(self.forms == form)
            own: list[Any] = [None]
            places: Any = 0
            if form > NONE:
                used, places = _unique(self[{TEXT: "code", FLOAT: "float"}.get(form, "int")][rows])
                own = (used.astype(bool) if form == BOOL else used).tolist()
                own = list(map((self.texts or []).__getitem__, own)) if form == TEXT else own
            codes[rows] = places + len(values)
            values += own if self.kind is None or form <= NONE else map(self.kind.decode, own)
        return codes, values

    def array(self) -> NDArray[Any] | None:
        """Return the values, if all are truth values, or all ints, or all floats."""
        if self.objects is not None or self.kind is not None or len(present := self.present) != 1:
            return None
        [form] = present
        if form == BOOL:
            return self["int"].astype(bool)
        return self["int"] if form == INT else self["float"] if form == FLOAT else None

    def values(self) -> list[Any]:
        if self.objects is not None:
            return self.objects
        if (numbers := self.array()) is not None:
            return numbers.tolist()
        codes, values = self.distinct()
        return list(map(values.__getitem__, codes.tolist()))

    def identity(self) -> tuple[NDArray[np.uint64], Ints]:
        """Return two numbers for each row, which are the same just where the values are equal."""
        if self.present == {INT}:
            return self["int"].view(np.uint64), np.full(len(self), INT)
        forms, floats = np.maximum(self.forms, NONE), self["float"]
        forms[forms == FILE] = BYTES
        bits = self["hash"] | self["int"].view(np.uint64)
        if "float" in self.facts:
            whole = (forms == FLOAT) & (floats == np.floor(floats)) & (np.abs(floats) < 2.0**63)
            bits |= np.where(np.isnan(floats), np.nan, floats).view(np.uint64)
            bits[whole], forms[whole] = floats[whole].astype(np.int64).view(np.uint64), INT
        return bits, self["size"] << 4 | forms

    def header(self, fact: str) -> Cells:
        """Return a fact of media files as a column of numbers. It is None where the file doesn't tell."""
        numbers, real = self[fact], fact == "seconds"
        known = ~self.missing if fact == "bytes" else (numbers > 0) | (real & (self["rate"] > 0))
        forms = np.where(known, FLOAT if real else INT, NONE).astype(np.uint8)
        return Cells(forms, {"float" if real else "int": numbers})


def _unique(numbers: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """Like NumPy's, and without a sort where the numbers lie close together."""
    if numbers.dtype.kind == "i" and int(numbers.max()) - int(lowest := numbers.min()) < 4 * len(numbers):
        seen = np.bincount(offsets := numbers - lowest) > 0
        return np.flatnonzero(seen) + lowest, (np.cumsum(seen) - 1)[offsets]
    used, places = np.unique(numbers.view(np.int64), return_inverse=True)  # Tells -0.0 from 0.0.
    return used.view(numbers.dtype), places
