"""Making one sample from its tar members. This path is the reference, and explains every error."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

from atdata._samples import kinds
from atdata._samples.anything import ANYTHING
from atdata._samples.extensions import Extensions
from atdata._samples.kinds import Mismatch
from atdata._samples.layout import Field, Layout
from atdata._samples.markers import KEY
from atdata._samples.sample import DictSample
from atdata.errors import AtdataError

Members = Mapping[str, bytes | memoryview]
"""By extension, in lower case."""

_LARGEST_INFLATED = 256 << 20
# Alone in a sample, a map of one of these kinds holds the sample's fields.
_DOCUMENTS = ("json", "mp", "msg")


class Unreadable(Exception):
    """A member that its codec can't decode."""


class MemberReader:
    def __init__(self, layout: Layout | None, known: Extensions, codec: str | None) -> None:
        self._layout, self._known, self._codec = layout, known, codec
        self._plans: dict[tuple[str, ...], tuple[str | None, list[str | None]]] = {}

    def sample(self, key: str, members: Members) -> Any:
        if self._layout is None:
            return self._untyped(key, members)
        layout, extensions = self._layout, tuple(members)
        if extensions not in self._plans:
            if len(self._plans) > 1000:
                self._plans.clear()
            self._plans[extensions] = self._plan(layout, extensions)
        document, taken = self._plans[extensions]
        stored = self._decode(document, members[document]) if document else {}
        if type(stored) is not dict:
            if None in taken:
                raise Mismatch(f"is {kinds.describe(stored)}, where a map of fields is expected")
            stored = {}
        values, raw = [], []
        for field, extension in zip(layout.fields, taken, strict=True):
            if field.is_key:
                values.append(layout.read_field(field, {field.name: key}))
            elif extension is None or field.name in stored:
                values.append(self._from_document(layout, field, stored, key, extensions))
            else:
                value = self._member(field, extension, members[extension])
                values.append(layout.read_field(field, {field.name: value}))
                raw.append(field.attribute)
        return layout.build(values, raw)

    def _plan(self, layout: Layout, extensions: tuple[str, ...]) -> tuple[str | None, list[str | None]]:
        if self._codec and extensions == (self._codec,):
            return self._codec, [None] * len(layout.fields)
        taken = [KEY if field.is_key else _choose(field, extensions) for field in layout.fields]
        wanted = None in taken or "msgpack" in extensions
        return self._document(extensions, required=not any(taken)) if wanted else None, taken

    def _document(self, extensions: tuple[str, ...], required: bool) -> str | None:
        """Return the member that holds a map of fields, if there is one."""
        if "msgpack" in extensions:
            return "msgpack"
        if len(extensions) == 1:
            [extension] = extensions
            codec = self._known.find_codec(extension)
            if codec is None and required and extension in ("cbor", self._codec):
                self._known.sample_codec(extension)
            if codec and (codec.holds_samples or extension in _DOCUMENTS):
                return extension
        return None

    def _from_document(
        self, layout: Layout, field: Field, stored: dict[Any, Any], key: str, extensions: tuple[str, ...]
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

    def _member(self, field: Field, extension: str, payload: bytes | memoryview) -> Any:
        kind = field.kind.inner if isinstance(field.kind, kinds.Nullable) else field.kind
        if kind.wire is bytes or (isinstance(kind, kinds.Plugged) and kind.field_type.reads_raw_members):
            return bytes(payload)
        # A member named for its field, such as 0001.caption or 0001.label, has no codec of its own.
        fallback = {str: "txt", int: "cls", float: "json"}.get(kind.wire)
        return self._decode(extension, payload, fallback)

    def _decode(self, extension: str, payload: bytes | memoryview, fallback: str | None = None) -> Any:
        data = bytes(payload)
        try:
            *before, last = extension.split(".")
            if last == "gz":
                data, last = _inflate(data), before[-1] if before else ""
            codec = self._known.find_codec(last) or (self._known.find_codec(fallback) if fallback else None)
            return codec.decode(data) if codec else data
        except (AtdataError, RecursionError):
            raise
        except Exception as error:
            cause = error.problem if isinstance(error, Mismatch) else str(error) or type(error).__name__
            raise Unreadable(f"member '{extension}' can't be decoded: {cause}") from error

    def _untyped(self, key: str, members: Members) -> DictSample:
        document = self._document(tuple(members), required=True)
        sample = DictSample()
        aliases: dict[str, Any] = {KEY: key}
        for extension, payload in members.items():
            try:
                value = ANYTHING.decode(self._decode(extension, payload))
            except Mismatch as mismatch:
                raise mismatch if extension == document else mismatch.within(extension) from None
            if (
                extension == document
                and type(value) is dict
                and value.keys().isdisjoint(members.keys() - {document})
            ):
                sample.update(value)
                aliases[extension] = value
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
        if len(near) > 1:
            raise Mismatch(
                f"could take any of the members {', '.join(near)}. Choose one with atdata.Member"
            ).within(field.name)
        if near:
            return near[0]
    return None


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
