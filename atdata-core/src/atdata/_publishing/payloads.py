"""From a sample to what its record holds: one document, or several members."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from atdata._publishing.members import Copied, Files, MemberWriter
from atdata._publishing.originals import Original
from atdata._samples import extensions, files, kinds
from atdata._samples.arrays import ArrayType
from atdata._samples.derived import fields_of
from atdata._samples.file_tracker import StoredFile
from atdata._samples.kinds import Kind
from atdata._samples.layout import Field, SampleLayout
from atdata._samples.lazy_batch import decoded
from atdata._samples.media import Linked, Media, crops_again, media_in
from atdata._samples.members import MEMBERS
from atdata._samples.mismatch import Mismatch
from atdata._samples.picture_files import plain_picture
from atdata._samples.sample import same, to_plain
from atdata._samples.untyped import UNTYPED
from atdata.errors import SchemaError

Payload = bytes | Files


class Packer:
    """Makes the payloads of one kind of sample under one codec."""

    def __init__(self, kind: Kind, codec: str) -> None:
        known = extensions.current()
        self._kind, self._name = kind, codec
        self._layout = kind if isinstance(kind, SampleLayout) else None
        self._members = MemberWriter(self._layout, known) if codec == MEMBERS else None
        self._encode = known.sample_codec("json" if self._members else codec).encode
        self._media = self._layout.marked if self._layout else frozenset()
        fields = self._layout.fields if self._layout else []
        self._zoomed = [
            f for f in fields if crops_again(f.kind) and not any(m.random for m in media_in(f.kind))
        ]

    def payload(self, sample: Any, original: Original | None) -> Payload:
        if self._layout is None:
            return self._untyped(sample, original)
        reader = original and original.reader
        if original and reader and not self._media and reader.held_document(original.members or ()):
            original = None
        carries = original and (reader or original.files or original.cropped or self._layout.links)
        if not carries and not (self._members and self._media):
            return self.pack(to_plain(self._kind, sample), sample=sample)
        kept, stored = self._kept(self._layout, original) if original else ({}, {})
        plain = to_plain(_Rest(self._layout, kept, stored), sample)
        for field in self._zoomed if original and original.cropped else ():
            _check_zoom(field, getattr(sample, field.attribute), stored)
        return self.pack(plain, kept, sample)

    def pack(self, plain: Any, kept: Copied | None = None, sample: Any = None) -> Payload:
        """Return the payload of a typed sample's stored values."""
        if self._members:
            return self._members.typed(plain, kept or {}, sample)
        if not kept:
            return self._document(plain)
        assert self._layout is not None
        members = dict(kept.values())
        if any(field.name in plain and not field.is_key for field in self._layout.fields):
            members["msgpack"] = self._document(plain)
        return members

    def _document(self, plain: Any) -> bytes:
        payload = self._encode(plain)
        if not isinstance(payload, bytes):
            raise TypeError(f"it returned a {type(payload).__name__}, not bytes")
        return payload

    @property
    def _keeps_members(self) -> bool:
        """Readers look for no other document beside ordinary members."""
        return self._name in ("msgpack", MEMBERS)

    def _kept(self, layout: SampleLayout, original: Original) -> tuple[Copied, dict[str, Any]]:
        """Return the members that are copied, and the stored values of the other fields that hold files."""
        reader, kept, stored = original.reader, dict[str, tuple[str, bytes]](), dict[str, Any]()
        if reader is None or original.members is None:
            return self._of_files(layout, original)
        if reader.layout is None or reader.layout.cls is not layout.cls:
            return kept, stored
        document, taken = reader.sources(original.members)
        for field, extension in zip(layout.fields, taken, strict=True):
            if field.is_key:
                continue
            if extension is None:
                names = [name for name in (field.name, *field.members) if name in document]
                if names and field.name in self._media:
                    stored[field.name] = document[names[0]]
                continue
            data, is_file = bytes(original.members[extension]), isinstance(kinds.required(field.kind), Media)
            value = getattr(original.sample, field.attribute)
            # A constructor may have changed what the member gave.
            if not (layout.inert or is_file or same(reader.value(layout, field, extension, data), value)):
                continue
            if self._keeps_members and extension != "msgpack":
                kept[field.name] = extension, data
            elif is_file:
                stored[field.name] = data
        return kept, stored

    def _of_files(self, layout: SampleLayout, original: Original) -> tuple[Copied, dict[str, Any]]:
        """Keep each file from which its field will be read back as it is now."""
        members, stored = dict[str, tuple[str, bytes]](), dict[str, Any]()
        if type(original.sample) is not layout.cls:  # Encoding it says so.
            return members, stored
        values = fields_of(original.sample)
        try:
            kept = layout.links.kept(values, original.files) if layout.links else original.files
        except Mismatch as mismatch:
            raise SchemaError(mismatch.explain(layout.name)) from mismatch.__cause__
        for field in (field for field in layout.fields if field.name in kept):
            file, kind = kept[field.name], kinds.required(field.kind)
            if field.name in self._media:
                if _reads_back(field, file, values[field.name]):
                    stored[field.name] = file.data
            elif type(getattr(kind, "field_type", None)) is ArrayType and self._keeps_members:
                extension, data = plain_picture(file, values[field.name]) or ("", b"")
                member = extension and member_of(field, extension)
                if member and member not in dict(members.values()):
                    members[field.name] = member, data
        return members, stored

    def _untyped(self, sample: dict[Any, Any], original: Original | None) -> Payload:
        kept: Files = {}
        reader, members = (original.reader, original.members) if original else (None, None)
        if original and original.files:
            sample = dict(sample)
            for name, file in original.files.items():
                if type(name) is str and self._keeps_members and (found := plain_picture(file, sample[name])):
                    kept[files.member_for(name, found[0])] = found[1]
                    del sample[name]
                else:
                    sample[name] = decoded(sample[name])
        elif reader and members and not reader.held_document(members) and self._keeps_members:
            kept = {extension: bytes(data) for extension, data in members.items()}
            if (reader.codec == MEMBERS) == (self._name == MEMBERS):
                return kept
            kept = {
                member: data for member, data in kept.items() if (files.field_in(member) or member) in sample
            }
            held = {files.field_in(member) or member for member in kept}
            sample = {name: value for name, value in sample.items() if name not in held}
        if self._members:
            sample = {name: _as_file(name, value) for name, value in sample.items()}
        plain = to_plain(UNTYPED, sample)
        if self._members and plain.keys() == sample.keys() and "__atdata__" not in plain:
            return self._members.untyped(plain, sample, kept)
        if self._members:
            return kept | {"fields.json": self._document(plain)}
        if not kept:
            return self._document(plain)
        return kept | {"msgpack": self._document(plain)} if plain else kept


def _check_zoom(field: Field, value: Any, stored: Mapping[str, Any]) -> None:
    """Refuse a function's pixels that its marker would enlarge a second time."""
    if isinstance(kinds.required(field.kind), Media):
        again = isinstance(value, np.ndarray) and field.name not in stored
    else:
        again = field.name in stored and not same(field.kind.decode(stored[field.name]), value)
    if again:
        raise SchemaError(
            f"field '{field.name}' is stored as its crop, since a function has changed that, its boxes or "
            f"its mask, and {field.kind.name} would zoom into it again. Return a class whose marker has no "
            "zoom, or change the stored values with update or with_column."
        )


def _reads_back(field: Field, file: StoredFile, value: Any) -> bool:
    """Whether a field with a marker gets its value from this file."""
    kind = kinds.required(field.kind)
    if not isinstance(kind, Media):
        return file.marker in (kind.name, field.kind.name)
    if file.marker not in (None, kind.name) and not kind.field_type.is_detached:
        return False
    # It may have followed the crop of a picture that the copy lacks, as a mask does.
    followed = kind.field_type.is_detached or (file.moved and not isinstance(kind, Linked))
    return not followed or kind.field_type.random or same(kind.decode(file.data), decoded(value))


def member_of(field: Field, extension: str) -> str:
    """Return the member from which a field reads a picture of this format."""
    names = [name.lower() for name in field.members or (field.name,)]
    if extension in names:
        return extension
    if re.fullmatch(r"[\w-]+(\.[\w-]+)*", names[0], re.ASCII):
        return names[0] if names[0].rpartition(".")[2] in files.PICTURES else f"{names[0]}.{extension}"
    return files.member_for(names[0], extension)


def _as_file(name: Any, value: Any) -> Any:
    """Turn what a dict has under a name such as `png` into a file, if a field type does that: a PIL image."""
    if type(name) is str and name.rpartition(".")[2] in files.EXTENSIONS:
        for field_type in extensions.current().field_types:
            if field_type.reads_raw_members and any(map(field_type.for_annotation, type(value).__mro__)):
                return field_type.encode(value)
    return value


class _Rest(Kind):
    """A sample type without the fields whose members are copied, and with some stored values at hand."""

    def __init__(self, layout: SampleLayout, kept: Copied, stored: Mapping[str, Any]) -> None:
        self._layout, self._kept, self._stored = layout, kept, stored
        self.name, self.recursive = layout.name, layout.recursive

    def encode(self, value: Any) -> dict[str, Any]:
        if type(value) is not self._layout.cls:
            raise self.refuse(value)
        fields = [field for field in self._layout.fields if field.name not in self._kept]
        return {field.name: self._field(field, getattr(value, field.attribute)) for field in fields}

    def _field(self, field: Field, value: Any) -> Any:
        if field.name in self._stored:
            return self._stored[field.name]
        kind, value = kinds.required(field.kind), decoded(value)
        try:
            if isinstance(kind, Media) and value is not None:
                return kind.encode(value, tuple(name.lower().rpartition(".")[2] for name in field.members))
            return field.kind.encode(value)
        except Mismatch as mismatch:
            raise mismatch.within(f".{field.name}") from mismatch.__cause__

    def decode(self, stored: Any) -> Any:
        return self._layout.decode(stored)
