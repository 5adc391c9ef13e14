"""Making one sample from its tar members. This path is the reference, and explains every error."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

from atdata._samples import kinds, npy
from atdata._samples.arrays import ArrayType
from atdata._samples.extensions import Extensions
from atdata._samples.file_tracker import StoredFile, Undecoded, note_picture
from atdata._samples.files import PICTURES, field_in, marker_for
from atdata._samples.layout import Field, SampleLayout
from atdata._samples.markers import KEY
from atdata._samples.media import Media, drawing
from atdata._samples.mismatch import Mismatch, Unreadable, describe
from atdata._samples.sample import DictSample
from atdata._samples.untyped import UNTYPED
from atdata.errors import AtdataError

Members = Mapping[str, bytes | memoryview]
"""By extension, in lower case."""

_LARGEST_INFLATED = 256 << 20
# Alone in a sample, a map of one of these kinds holds the sample's fields.
_DOCUMENTS = ("json", "mp", "msg")
MEMBERS = "members"
"""Stands for a codec in a manifest: fields are ordinary members, and the rest of them one JSON document."""
JSON_DOCUMENTS = ("fields.json", "json")
"""That document is `json`, unless a field has that member to itself."""
FALLBACKS: dict[Any, str] = {str: "txt", int: "cls", float: "json"}

_Plan = tuple[str | None, list[str | None]]
"""The member that holds a map of fields, and the member that each field would take."""


class MemberReader:
    def __init__(self, layout: SampleLayout | None, known: Extensions, codec: str | None) -> None:
        self.layout, self._known, self.codec = layout, known, codec
        self._plans: dict[tuple[str, ...], _Plan] = {}

    def sample(self, key: str, members: Members, draw: int = 0, defer: bool = False) -> Any:
        """`draw` is the sample's random number, for random crops. With `defer`, files stay `Undecoded`."""
        if self.layout is None:
            return self._untyped(key, members, defer)
        if draw and self.layout.marked:
            with drawing(draw):
                return self._typed(self.layout, key, members, draw, defer)
        return self._typed(self.layout, key, members, draw, defer)

    def _typed(self, layout: SampleLayout, key: str, members: Members, draw: int, defer: bool) -> Any:
        extensions = tuple(members)
        stored, taken = self.sources(members)
        values, raw = [], []
        for field, extension in zip(layout.fields, taken, strict=True):
            if field.is_key:
                values.append(layout.read_field(field, {field.name: key}))
            elif defer and (file := _file_in(field, extension, members, stored)):
                values.append(Undecoded(file, partial(self._later, layout, field, extension, file, draw)))
            elif extension is None:
                values.append(self._from_document(layout, field, stored, key, extensions))
            else:
                values.append(self.value(layout, field, extension, members[extension]))
                raw.append(field.attribute)
        return layout.build(values, raw)

    def _later(
        self, layout: SampleLayout, field: Field, member: str | None, file: StoredFile, draw: int
    ) -> Any:
        with drawing(draw):
            if member is None:
                return layout.read_field(field, {field.name: file.data})
            return self.value(layout, field, member, file.data)

    def sources(self, members: Members) -> tuple[dict[Any, Any], list[str | None]]:
        """Return the map of fields, and the member of each field that is not in it."""
        assert self.layout is not None
        document, taken = self.plan(tuple(members))
        if document is None:
            return {}, taken
        pairs, beside = list(zip(self.layout.fields, taken, strict=True)), self.beside(document, members)
        stored = self._decode(document, members[document])
        if type(stored) is not dict:
            # Another program's JSON need not be a map, if only fields with defaults could be in it.
            needed = any(
                not e and (f.default is None or not beside or self.codec == MEMBERS) for f, e in pairs
            )
            if needed:
                raise Mismatch(f"is {describe(stored)}, where a map of fields is expected")
            stored = {}
        if beside:
            return stored, taken
        return stored, [None if f.name in stored and not f.is_key else e for f, e in pairs]

    def beside(self, document: str, extensions: Collection[str]) -> bool:
        """Whether a JSON member lies beside others, which then come first. Other documents overrule them."""
        return document == "json" and len(extensions) > 1

    def plan(self, extensions: tuple[str, ...]) -> _Plan:
        if (plan := self._plans.get(extensions)) is None:
            if len(self._plans) > 1000:
                self._plans.clear()
            plan = self._plans[extensions] = self._plan(extensions)
        return plan

    def _plan(self, extensions: tuple[str, ...]) -> _Plan:
        assert self.layout is not None
        fields = self.layout.fields
        if self.codec and extensions == (self.codec,):
            return self.codec, [None] * len(fields)
        others = tuple(extension for extension in extensions if extension != JSON_DOCUMENTS[0])
        if self.codec == MEMBERS and others != extensions:
            return JSON_DOCUMENTS[0], [KEY if f.is_key else _choose(f, others) for f in fields]
        taken = [KEY if field.is_key else _choose(field, extensions) for field in fields]
        if None not in taken and "msgpack" not in extensions:
            return None, taken
        document = self.document(extensions, required=not any(taken))
        free = [
            name
            for name in JSON_DOCUMENTS
            if name in extensions and (self.codec == MEMBERS or name not in taken)
        ]
        return document or next(iter(free), None), taken

    def held_document(self, extensions: Collection[str]) -> bool:
        """Whether a record is one map of fields, and has no ordinary members."""
        return len(extensions) == 1 and not {"msgpack", "cbor", self.codec}.isdisjoint(extensions)

    def document(self, extensions: tuple[str, ...], required: bool) -> str | None:
        """Return the member that holds a map of fields, if there is one."""
        if "msgpack" in extensions:
            return "msgpack"
        if len(extensions) == 1:
            [extension] = extensions
            codec = self._known.find_codec(extension)
            if codec is None and required and extension in ("cbor", self.codec) and extension != MEMBERS:
                self._known.sample_codec(extension)
            if codec and (codec.holds_samples or extension in _DOCUMENTS):
                return extension
        return None

    def _from_document(
        self,
        layout: SampleLayout,
        field: Field,
        stored: dict[Any, Any],
        key: str,
        extensions: tuple[str, ...],
    ) -> Any:
        if not stored and field.default is None and field.init:
            names = field.members or (field.name,)
            for extension in extensions:
                if extension.endswith(tuple(f".{name.lower()}" for name in names)):
                    raise Mismatch(
                        f"has no member: a key ends at the first dot, so '{key}.{extension}' is the member "
                        f"'{extension}' of '{key}'. Rename such files, or declare Member('{extension}')"
                    ).within(field.name)
            raise Mismatch(
                f"is missing: the sample's members are {', '.join(extensions)}. Give the field a default, "
                "or name its member with Annotated[..., atdata.Member(...)]"
            ).within(field.name)
        return layout.read_field(field, stored)

    def value(self, layout: SampleLayout, field: Field, extension: str, payload: bytes | memoryview) -> Any:
        """Return what a field gets from an ordinary member."""
        [stored] = self.stored_values(field, extension, [payload])
        try:
            return layout.read_field(field, {field.name: stored})
        except Unreadable as error:
            cause = error.__cause__
            raise Unreadable.because(f"member '{extension}'", cause or error) from cause
        except Mismatch:
            kind = kinds.required(field.kind)
            if type(getattr(kind, "field_type", None)) is ArrayType and (marker := marker_for(stored)):
                raise Mismatch(
                    f"takes the member '{extension}', which is no array. To decode it, declare the field as "
                    f"Annotated[NDArray, atdata.media.{marker}]"
                ).within(field.name) from None
            raise

    def stored_values(
        self, field: Field, extension: str, payloads: Iterable[bytes | memoryview]
    ) -> list[Any]:
        kind = kinds.required(field.kind)
        if isinstance(kind, Media):  # A long recording is not copied for the sake of a few seconds.
            return list(payloads)
        if kind.wire is bytes or (isinstance(kind, kinds.Plugged) and kind.field_type.reads_raw_members):
            return list(map(bytes, payloads))
        # A member named for its field, such as 0001.caption or 0001.label, has no codec of its own.
        return self.decode_each(extension, payloads, FALLBACKS.get(kind.wire))

    def holds_arrays(self, extension: str) -> bool:
        """Whether a member is a `.npy` file, which no plugin reads in a way of its own."""
        codec = self._known.find_codec("npy") if extension.rpartition(".")[2] == "npy" else None
        return type(codec).__module__.startswith("atdata.")

    def _decode(self, extension: str, payload: bytes | memoryview) -> Any:
        return self.decode_each(extension, [payload])[0]

    def decode_each(
        self, extension: str, payloads: Iterable[bytes | memoryview], fallback: str | None = None
    ) -> list[Any]:
        data = map(bytes, payloads)
        try:
            *before, last = extension.split(".")
            if last == "gz":
                data, last = map(_inflate, data), before[-1] if before else ""
            codec = self._known.find_codec(last) or (self._known.find_codec(fallback) if fallback else None)
            if codec and last in PICTURES:
                return [_noted(codec.decode(file), file) for file in data]
            return list(map(codec.decode, data) if codec else data)
        except (AtdataError, RecursionError):
            raise
        except Exception as error:
            raise Unreadable.because(f"member '{extension}'", error) from error

    def _untyped(self, key: str, members: Members, defer: bool) -> DictSample:
        document, ours = self.document(tuple(members), required=True), self.codec == MEMBERS
        if ours and document is None:
            document = next((name for name in JSON_DOCUMENTS if name in members), None)
        sample = DictSample()
        aliases: dict[str, Any] = {KEY: key}
        value: Any
        for extension, payload in members.items():
            try:
                if defer and _is_picture(extension) and self._known.find_codec(extension.rpartition(".")[2]):
                    value = Undecoded(StoredFile(bytes(payload)), partial(self._decode, extension, payload))
                else:
                    value = UNTYPED.decode(self._decode(extension, payload))
            except Mismatch as mismatch:
                raise mismatch if extension == document else mismatch.within(extension) from None
            if (
                extension == document
                and type(value) is dict
                and value.keys().isdisjoint(members.keys() - {document})
            ):
                sample.update(value)
                aliases[extension] = value
            elif name := field_in(extension):
                sample[name] = value
            elif ours and extension.endswith(".npy") and extension[:-4] not in members:
                sample[extension[:-4]] = aliases[extension] = value
            else:
                sample[extension] = value
                if "." in extension:
                    aliases[extension.replace(".", "_")] = value
                    aliases.setdefault(extension.partition(".")[0], value)
        object.__setattr__(sample, "_aliases", aliases)
        return sample


def _choose(field: Field, extensions: tuple[str, ...]) -> str | None:
    """Return the member that a field takes: `txt` itself, else the only `txt.*`."""
    names = [name.lower() for name in field.members or (field.name,)]
    for name in names:
        if name in extensions:
            return name
    for name in names:
        near = [e for e in extensions if e.startswith(f"{name}.") or e.replace(".", "_") == name]
        near = near or [e for e in extensions if (field_in(e) or "").lower() == name]
        if len(near) > 1:
            raise Mismatch(
                f"could take any of the members {', '.join(near)}. Choose one with atdata.Member"
            ).within(field.name)
        if near:
            return near[0]
    return None


def _is_picture(extension: str) -> bool:
    return extension.rpartition(".")[2] in PICTURES


def _noted(pixels: Any, file: bytes) -> Any:
    note_picture(pixels, file)
    return pixels


def _file_in(
    field: Field, member: str | None, members: Members, document: Mapping[Any, Any]
) -> StoredFile | None:
    """Return the file that a field would be decoded from."""
    kind = kinds.required(field.kind)
    if type(kind) is Media:  # One that is linked to other fields is decoded with them.
        data = bytes(members[member]) if member else document.get(field.name)
        # An array is read at once, since its marker may refuse it for having no rate.
        return StoredFile(data, kind.name) if type(data) is bytes and not npy.may_be_array(data) else None
    plain = type(getattr(kind, "field_type", None)) is ArrayType
    return StoredFile(bytes(members[member])) if plain and member and _is_picture(member) else None


def _inflate(data: bytes) -> bytes:
    pieces, room = [], _LARGEST_INFLATED
    while data:
        inflater = zlib.decompressobj(31)
        while not inflater.eof:
            piece = inflater.decompress(data, 1 << 20)
            data, room = inflater.unconsumed_tail, room - len(piece)
            if room < 0:
                raise ValueError("it inflates to more than 256 MiB; declare the field as bytes to get it raw")
            if not piece and not inflater.eof:
                raise ValueError("the gzip stream is cut short")
            pieces.append(piece)
        data = inflater.unused_data
    return b"".join(pieces)
