"""From a sample's stored values to ordinary members, as `codec="members"` writes them."""

from __future__ import annotations

import gzip
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from atdata._samples import files, kinds, npy
from atdata._samples.arrays import ArrayType
from atdata._samples.extensions import Extensions
from atdata._samples.layout import Field, SampleLayout
from atdata._samples.members import FALLBACKS, JSON_DOCUMENTS, MEMBERS, MemberReader
from atdata._samples.mismatch import Unreadable
from atdata._samples.sample import same
from atdata.errors import _warn

Files = dict[str, bytes]
"""By extension."""
Copied = Mapping[str, tuple[str, bytes]]
"""The extension and the bytes of members that are written as they are, by the name of their field."""

_EXTENSION = re.compile(r"(?!msgpack$|fields\.json$)[\w-]{1,100}(\.[\w-]{1,100}){0,9}")


class MemberWriter:
    def __init__(self, layout: SampleLayout | None, known: Extensions) -> None:
        self._layout, self._known, self._json = layout, known, known.sample_codec("json")
        self._reader = MemberReader(layout, known, MEMBERS)
        self._warned: set[str] = set()

    def typed(self, plain: Mapping[str, Any], kept: Copied, sample: Any = None) -> Files:
        """`plain` has the stored value of each field that is not kept."""
        assert self._layout is not None
        fields = [field for field in self._layout.fields if not field.is_key]
        members: Files = {}
        places: dict[str, str] = {}
        for field in fields:
            made = kept.get(field.name)
            if made is None and plain.get(field.name) is not None:
                given = type(getattr(sample, field.attribute, b"")) is bytes
                made = self._member(field, plain[field.name], given)
            if made and members.setdefault(made[0], made[1]) == made[1]:
                places[field.name] = made[0]
        # The reader has the last word on which field takes which member.
        rest = len(places) < len(fields) or not members
        taken = self._taken((*members, "json") if rest and "json" not in members else tuple(members))
        astray = [name for name in taken if name not in kept and taken[name] != places.get(name)]
        for name in astray:
            places.pop(name, None)
        members = {extension: members[extension] for extension in places.values()}
        if rest or astray:
            document = {f.name: plain[f.name] for f in fields if f.name not in places and f.name in plain}
            members[JSON_DOCUMENTS[not astray and "json" not in members]] = self._json.encode(document)
        return members

    def _taken(self, extensions: tuple[str, ...]) -> dict[str, str | None]:
        assert self._layout is not None
        pairs = zip(self._layout.fields, self._reader.plan(extensions)[1], strict=True)
        return {field.name: extension for field, extension in pairs if not field.is_key}

    def _member(self, field: Field, stored: Any, given: bool) -> tuple[str, bytes] | None:
        """Return None for a value that belongs in the JSON. `given` says that the user gave the bytes."""
        names = [name.lower() for name in field.members or (field.name,)]
        kind = kinds.required(field.kind)
        field_type = getattr(kind, "field_type", None)
        if not all(map(_EXTENSION.fullmatch, names)):
            return None
        if type(field_type) is ArrayType:
            return self._array(field.name, names, stored, bool(field.members))
        if type(stored) is bytes and getattr(field_type, "reads_raw_members", False):
            if npy.is_array(stored):
                return _as_npy(names), stored
            if not field.members and (known := files.format_of(stored)):
                return names[0] if names[
                    0
                ] in known.extensions else f"{names[0]}.{known.extensions[0]}", stored
            return self._file(field.name, names, stored, given)
        if not field.members:
            return None
        if kind.wire is bytes:
            return self._file(field.name, names, stored, True)
        made = ((name, self._value(name, stored, FALLBACKS.get(kind.wire))) for name in names)
        return next(((name, data) for name, data in made if data is not None), None)

    def untyped(self, plain: Mapping[Any, Any], sample: Mapping[Any, Any], kept: Files) -> Files:
        """A name that is an extension, such as `jpg` or `txt`, is a member, as it is for webdataset."""
        members, document = dict(kept), {}
        for name, stored in plain.items():
            made = self._of_untyped(name, stored, sample[name]) if _is_extension(name) else None
            if made and made[0] not in members and (made[0] == name or made[0] not in plain):
                members[made[0]] = made[1]
            else:
                document[name] = stored
        if document or not members:
            members[JSON_DOCUMENTS["json" not in members and "json" not in document]] = self._json.encode(
                document
            )
        return members

    def _of_untyped(self, name: str, stored: Any, value: Any) -> tuple[str, bytes] | None:
        if isinstance(value, np.ndarray):
            return self._array(name, [name], stored, True)
        if type(value) is bytes:
            return (name, value) if _last(name) in files.EXTENSIONS else None
        data = self._value(name, stored, None) if name == "json" or type(value) in (str, int) else None
        return None if data is None else (name, data)

    def _array(self, field: str, names: list[str], stored: bytes, declared: bool) -> tuple[str, bytes]:
        lossless = any(_last(name) == "npy" for name in names[:1])
        if declared and not lossless and any(_last(name) in files.PICTURES for name in names):
            array = npy.load(stored)
            eight = array.dtype == np.uint8 and array.ndim > 1 and array.shape[2:] in ((), (2,), (3,), (4,))
            if array.size and (eight or (array.dtype == np.uint16 and array.ndim == 2)):
                with suppress(KeyError, NotImplementedError):  # Nothing that is installed writes pictures.
                    return self._file(field, names, self._known.codecs["png"].encode(array), False)
        return _as_npy(names), stored

    def _file(self, field: str, names: list[str], data: bytes, given: bool) -> tuple[str, bytes]:
        known = files.format_of(data)
        fitting = [name for name in names if known and _last(name) in known.extensions]
        misnamed = known and not fitting and not given and _last(names[0]) in files.EXTENSIONS
        if known and misnamed and field not in self._warned:
            self._warned.add(field)
            _warn(
                f"Field '{field}' is written to the member '{names[0]}' as {known.extensions[0].upper()}, "
                f"which keeps its values exactly. Name Member('{known.extensions[0]}'), or give the bytes "
                f"of a {_last(names[0])} file."
            )
        return (fitting or names)[0], data

    def _value(self, extension: str, stored: Any, fallback: str | None) -> bytes | None:
        """Return a member from which the reader gets just this value, if there is one."""
        inner = extension.removesuffix(".gz")
        codec = self._known.find_codec(_last(inner)) or (
            self._known.find_codec(fallback) if fallback else None
        )
        if codec is None:
            return None
        with suppress(Unreadable):
            if codec.holds_samples:
                data = codec.encode(stored)
            elif codec.name in ("mp", "msg", "jsn"):
                data = self._known.codecs["json" if codec.name == "jsn" else "msgpack"].encode(stored)
            else:
                data = str(stored).encode()
            data = data if inner == extension else gzip.compress(data, mtime=0)
            [found] = self._reader.decode_each(extension, [data], fallback)
            if type(found) is type(stored) and same(found, stored):
                return data
        return None


def _last(extension: str) -> str:
    return extension.rpartition(".")[2]


def _as_npy(names: list[str]) -> str:
    return next((name for name in names if _last(name) == "npy"), f"{names[0]}.npy")


def _is_extension(name: Any) -> bool:
    return type(name) is str and name == name.lower() and bool(_EXTENSION.fullmatch(name))
