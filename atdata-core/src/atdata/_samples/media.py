"""Fields that are stored as files, and decoded to arrays as a marker beside their type says."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from atdata._samples import file_tracker, kinds, npy
from atdata._samples.arrays import ArrayType
from atdata._samples.extensions import FieldType
from atdata._samples.file_tracker import StoredFile
from atdata._samples.kinds import Kind
from atdata._samples.mismatch import Mismatch, Unreadable, describe
from atdata.errors import AtdataError

Draws = NDArray[np.uint64] | None
"""A random number for each record, made of the seed, the epoch and its position. None outside an order."""

_draw = ContextVar("draw", default=0)


@dataclass(frozen=True, eq=False)
class StoredMedia:
    """One sample's field with a `marker`, before it is decoded. Markers that need other fields get these."""

    marker: MediaType
    stored: memoryview | NDArray[Any] = field(repr=False)
    """A file, or an array that was stored in place of one."""
    draw: int
    """The random number of this field."""
    view: int = 0
    """How many fields before it read the same file."""
    others: tuple[Any, ...] = ()
    """What its marker `needs`: a `StoredMedia` for a field with a marker, and else the field's value."""
    written: MediaType | None = None
    """The marker that it was written under, if that says more of it than `stored` does."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class MediaType(FieldType):
    """A marker that decodes a stored file to an array: `Annotated[NDArray, Picture(size=(224, 224))]`.

    Its `name` spells out its options. Return one from `atdata_field_types`, and let its `for_name` make the
    others, so that a stored schema can name them.
    """

    stacks = True
    reads_raw_members = True
    media: str | None = None
    """What it decodes: "picture", "sound" or "video". `ds.schema` tells it."""
    is_detached: bool = False
    """Whether it is what `detached` gives: its values have followed fields that their sample lacks."""

    @property
    def annotation(self) -> Any:
        """An array under this marker."""
        return Annotated[NDArray, self]

    @property
    def random(self) -> bool:
        """Whether `read` makes use of its `draw`."""
        return False

    @property
    def releases_gil(self) -> bool:
        """Whether most of `read` runs without the GIL, so that threads speed it up."""
        return False

    @property
    def form(self) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
        """The shape and dtype of every result, if they don't depend on the file."""
        return None

    @abstractmethod
    def read(self, stored: memoryview | NDArray[Any], draw: int, out: NDArray[Any] | None) -> NDArray[Any]:
        """Decode a `stored` file, or an array in its place. `draw` is the sample's random number.

        If there is a `form`, fill and return `out`. Raise `TypeError` for an undamaged file that doesn't suit
        the options. Any other exception is reported as a damaged sample, with its shard and key.
        """

    def needs(self, name: str, fields: Mapping[str, MediaType | None]) -> tuple[str, ...]:
        """Return the other fields that decoding the field `name` depends on, as boxes do on their picture.

        `fields` has the marker, or None, of each field of the sample. Raise `TypeError` if one doesn't suit.
        """
        return ()

    def read_linked(self, media: StoredMedia, out: NDArray[Any] | None) -> NDArray[Any]:
        """Like `read` into `out`, for a marker that `needs` other fields. They are in `media.others`."""
        return self.read(media.stored, media.draw, out)

    def moves(self, media: StoredMedia) -> bool:
        """Whether decoding `media` changes the fields that need it, as a crop does and plain pixels don't."""
        return False

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return the marker for a sample whose fields have new names. `names` has those by the old ones."""
        return self

    def detached(self, needed: Sequence[MediaType]) -> MediaType | None:
        """Return the marker of its decoded values in a sample that lacks fields that it needs.

        `needed` has the markers among those fields. With None, the values are plain arrays.
        """
        try:
            return None if self.needs("", {"": self}) else self
        except TypeError:
            return None

    def restored(self, media: StoredMedia) -> memoryview | NDArray[Any]:
        """Return a value that was written under this marker, as the marker of `media` must find it stored."""
        return media.stored

    def describe(self, file: bytes) -> str | None:
        """Return a few words on a `file` of this kind, such as "sound, 2.5 s", or else None."""
        if not (facts := self.header(memoryview(file))):
            return None
        seconds = f", {facts['seconds']:,.1f} s" if "seconds" in facts else ""
        if "width" in facts:
            return f"{self.media}, {facts['width']} x {facts['height']}{seconds}"
        return f"sound, {facts['rate']:,} Hz{seconds}"

    def header(self, file: memoryview) -> dict[str, Any] | None:
        """Return what a `file` of this kind says of itself without being decoded, and None for any other.

        The keys are some of `width`, `height`, `channels`, `mode`, `seconds` and `rate`.
        """
        return None

    def encode(self, value: Any, extensions: tuple[str, ...] = ()) -> Any:
        """Return an array, or a file that holds `value` exactly, by preference of one of `extensions`.

        A value that is bytes is taken for a file, and stored without this call.
        """
        return value

    def decode(self, stored: Any) -> Any:
        return Media(self, ArrayType()).decode(stored)

    def for_annotation(self, annotation: Any) -> FieldType | None:
        return None


class Media(kinds.Plugged):
    field_type: MediaType
    written: MediaType | None = None

    def __init__(self, field_type: MediaType, array: ArrayType) -> None:
        super().__init__(field_type)
        self.array, self.form = array, field_type.form

    def encode(self, value: Any, extensions: tuple[str, ...] = ()) -> Any:
        # Whether a linked field keeps its file depends on the others, so `Links` decides that.
        file = None if isinstance(self, Linked) else tracked_file(value)
        if file and file.marker in (None, self.name):
            return file.data
        encode = partial(self.field_type.encode, extensions=extensions)
        stored = value if type(value) is bytes else self._call(encode, value)
        return stored if type(stored) is bytes else npy.dump(stored)

    def decode(self, stored: Any) -> Any:
        return self.read(stored, _draw.get(), np.empty(*self.form) if self.form else None)

    def read(self, stored: Any, draw: int, out: NDArray[Any] | None) -> NDArray[Any]:
        return self.decoded(self.undecoded(stored, draw), out)

    def undecoded(self, stored: Any, draw: int) -> StoredMedia:
        if type(stored) is dict and stored.keys() == {"bytes", "path"}:  # As HF datasets holds a file.
            stored = stored["bytes"]
        if isinstance(stored, bytes | memoryview):
            stored = npy.load(stored) if stored[:6] == b"\x93NUMPY" else memoryview(stored)
        elif isinstance(stored, list | tuple):  # Numbers from JSON or from a table.
            stored = self._call(np.array, stored)
        elif not isinstance(stored, np.ndarray):
            raise Mismatch(f"is {describe(stored)}, where the bytes of a file are expected", self.name)
        return StoredMedia(self.field_type, stored, draw, written=self.written)

    def decoded(self, media: StoredMedia, out: NDArray[Any] | None, row_draw: int | None = None) -> Any:
        """`row_draw` is given for a field that is linked to others. Its own draw may be another."""
        marker, stored, tracker = self.field_type, media.stored, file_tracker.current.get()
        try:
            if media.written:
                media = replace(media, stored=(stored := media.written.restored(media)))
            read = marker.read_linked(media, out) if media.others else marker.read(stored, media.draw, out)
            array = self.array.check(read)
            moved = bool(tracker) and row_draw is not None and marker.moves(media)
        except (Mismatch, AtdataError):
            raise
        except TypeError as error:
            raise Mismatch(f"can't be read as {self.name}: {error}") from error
        except Exception as error:
            raise Unreadable.because(f"the file for {self.name}", error) from error
        if tracker:
            data = npy.dump(stored) if isinstance(stored, np.ndarray) else bytes(stored)
            draw = media.draw if row_draw is None else row_draw
            chosen_by = tuple(other for other in media.others if type(other) is not StoredMedia)
            tracker.note(array, StoredFile(data, self.name, moved, chosen_by), draw)
        return array


class Linked(Media):
    """A field that is decoded only once its sample's other values are at hand. `Links` does that."""

    def decode(self, stored: Any) -> Any:
        return self.undecoded(stored, _draw.get())


def tracked_file(value: Any) -> StoredFile | None:
    tracker = file_tracker.current.get()
    return tracker.file_of(value, _draw.get()) if tracker else None


def marked(kind: Kind, marks: Iterable[Any]) -> Kind:
    """Return the kind of an annotation that has these beside it."""
    for mark in marks:
        if isinstance(mark, type) and issubclass(mark, MediaType):
            return kinds.Misdeclared(f"has the class {mark.__name__} as a marker: write {mark.__name__}(...)")
        if isinstance(mark, MediaType):
            array = getattr(kinds.required(kind), "field_type", None)
            if type(array) is not ArrayType:
                return kinds.Misdeclared(f"is {kind.name}, but {mark.name} gives an array: declare NDArray")
            kind = kinds.Nullable(Media(mark, array)) if type(kind) is kinds.Nullable else Media(mark, array)
    return kind


def media_in(kind: Any, seen: set[int] | None = None) -> Iterator[MediaType]:
    """Yield the markers of a kind, at any depth."""
    seen = set() if seen is None else seen
    if isinstance(kind, Media):
        yield kind.field_type
    elif id(kind) not in seen:
        seen.add(id(kind))
        parts = [getattr(kind, name, None) for name in ("inner", "item", "value")]
        parts += [*getattr(kind, "items", ()), *(field.kind for field in getattr(kind, "fields", ()))]
        for part in filter(None, parts):
            yield from media_in(part, seen)


def crops_again(kind: Kind) -> bool:
    """Whether its markers would change a picture that they have given, as a zoom or a random crop does."""
    pictures = (marker for marker in media_in(kind) if marker.media != "sound")
    return any(marker.random or getattr(marker, "zoom", 1) != 1 for marker in pictures)


@contextmanager
def drawing(draw: int | None) -> Iterator[None]:
    """Give one number to all markers of the sample that is being decoded, however deep they lie.

    The pictures of a list are thus cropped and flipped alike.
    """
    token = _draw.set(int(draw or 0))
    try:
        yield
    finally:
        _draw.reset(token)
