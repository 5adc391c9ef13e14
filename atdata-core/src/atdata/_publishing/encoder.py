"""From samples to tar records: their type, their keys and their bytes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from atdata._builtin.codecs import Msgpack
from atdata._publishing.originals import Original
from atdata._publishing.payloads import Packer, Payload
from atdata._samples import extensions
from atdata._samples.kinds import Kind
from atdata._samples.layout import Field, SampleLayout
from atdata._samples.markers import KEY
from atdata._samples.members import MEMBERS
from atdata._samples.sample import DictSample, kind_of
from atdata._samples.stored_schema import StoredSchema, schema_of
from atdata._samples.untyped import plain_maps
from atdata._shards import tar
from atdata._shards.grouping import SingleMember
from atdata._shards.manifest import Split
from atdata._shards.writer import ShardsWriter
from atdata.errors import ArgumentError, AtdataError, AtdataWarning, SchemaError

_BAD_KEY = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]|^[/.]|/[/.]|/$|^__[^/]*__/")


class SplitEncoder:
    """Writes the samples of one split. Those without a key are numbered from `first`."""

    def __init__(
        self,
        shards: ShardsWriter,
        codec: str,
        where: str,
        accept: Callable[[StoredSchema | None], None] = lambda schema: None,
        first: int = 0,
    ) -> None:
        self.shards, self._where, self._accept, self.count = shards, where, accept, first
        if not isinstance(codec, str):
            raise ArgumentError(f"codec must be a name, such as 'msgpack', not {codec!r}.")
        found = extensions.current().sample_codec("json" if codec == MEMBERS else codec)
        self._quick = type(found) is Msgpack
        self._codec = codec
        self._extension, self._single = f".{codec}".encode(), SingleMember(codec, tar.BLOCK)
        self._packer: Packer | None = None
        self.sample_type: type | None = None
        self._key_field: Field | None = None
        self._schema: StoredSchema | None = None
        self._keys: set[bytes] | None = None  # Of the open shard, once any key was not a number of ours.
        self._shard_start, self._copying = first, False
        self._repeats: Counter[bytes] = Counter()

    def declare(self, sample_type: type) -> Kind:
        kind = kind_of(sample_type)
        schema = schema_of(kind) if isinstance(kind, SampleLayout) else None
        self._accept(schema)
        if isinstance(kind, SampleLayout):
            self._key_field = next((field for field in kind.fields if field.is_key), None)
        self._schema, self.sample_type = schema, sample_type if schema else None
        self._packer = Packer(kind, self._codec)
        return kind

    def encode(self, sample: Any, key: str | None = None) -> tuple[bytes | None, Payload]:
        """Check a sample, and return its own key, if it has one, and its payload. Nothing is written."""
        original = sample if type(sample) is Original else None
        sample = original.sample if original else sample
        if self._packer is None:
            self.declare(type(sample))
        assert self._packer is not None
        try:
            if self._schema is None:
                if not isinstance(sample, Mapping):
                    raise SchemaError(f"it is a {type(sample).__name__}, and those before it are dicts.")
                sample = dict(sample)
                key = _one_key(key, sample.pop(KEY, None))
            payload = self._packer.payload(sample, original)
        except SchemaError as error:
            raise SchemaError(f"{self._where}, sample number {self.count:,}: {error}") from error.__cause__
        except (AtdataError, AtdataWarning):
            raise
        except Exception as error:
            raise SchemaError(
                f"{self._where}, sample number {self.count:,}: "
                f"the codec '{self._codec}' can't write it: {error}."
            ) from error
        if field := self._key_field:
            key = _one_key(key, field.kind.encode(getattr(sample, field.attribute)))
        # Another program's key may be one that we don't write, such as an absolute path.
        if (
            key is None
            and original
            and original.key
            and not _BAD_KEY.search(kept := original.key.lstrip("/"))
        ):
            return _KeptKey(kept.encode()), payload
        return None if key is None else checked_key(key), payload

    def encode_plain(self, samples: list[Any]) -> list[bytes] | None:
        """Return the payloads of dicts without keys that hold only plain data, and None for any others."""
        if self._schema or not self._quick or not samples or set(map(type, samples)) - {dict, DictSample}:
            return None
        if KEY in samples[0].keys() or not plain_maps(samples):  # noqa: SIM118
            return None
        if self._packer is None:
            self.declare(dict)
        with suppress(ValueError, OverflowError):  # `encode` explains it.
            return list(map(msgspec.msgpack.encode, samples))
        return None

    def pack(self, plain: dict[str, Any]) -> Payload:
        """Return the payload of the stored values of a sample of the declared type."""
        assert self._packer is not None
        return self._packer.pack(plain)

    def add(self, key: bytes | None, payload: Payload) -> None:
        number = b"%06d" % self.count
        name = key or number
        if key == number and self._keys is None:
            key = None
        if (
            size := len(payload) if isinstance(payload, bytes) else sum(map(len, payload.values()))
        ) > tar.MAX_DATA:
            raise ArgumentError(
                f"{self._where}, sample number {self.count:,} has {size:,} bytes, and a sample must "
                f"be under {tar.MAX_SAMPLE:,}. Cut it into several."
            )
        record, single = self._record(name, payload)
        if not self.shards.fits(len(record)):
            self._keys, self._shard_start = None, self.count
            self._repeats.clear()
        if key is not None and self._keys is None:
            self._keys = {b"%06d" % number for number in range(self._shard_start, self.count)}
        if self._keys is not None:
            if name in self._keys:
                name = self._another(name, key)
                record, single = self._record(name, payload)
            self._keys.add(name)
            self._copying |= type(key) is _KeptKey
        self.shards.add(record, single)
        self.count += 1

    def _another(self, name: bytes, key: bytes | None) -> bytes:
        """Return a free key for a sample of a copy. A view may well hold a row twice."""
        assert self._keys is not None
        if type(key) is not _KeptKey and not (key is None and self._copying):
            raise ArgumentError(
                f"{self._where}: the key {name.decode()!r} comes twice. Give each sample its own."
            )
        while True:
            self._repeats[name] += 1
            if (other := b"%b-%d" % (name, self._repeats[name] + 1)) not in self._keys:
                return other

    def _record(self, name: bytes, payload: Payload) -> tuple[bytes, SingleMember | None]:
        if isinstance(payload, bytes):
            header = tar.header_for(name + self._extension, len(payload))
            return header + payload, self._single if len(header) == tar.BLOCK else None
        pieces: list[bytes] = []
        for extension, data in payload.items():
            header = tar.header_for(b"%b.%b" % (name, extension.encode(errors="surrogateescape")), len(data))
            pieces += header, data, bytes(-len(data) % tar.BLOCK)
        alone = len(payload) == 1 and len(header) == tar.BLOCK
        return b"".join(pieces[:-1]), SingleMember(extension, tar.BLOCK) if alone else None

    def close(self) -> Split:
        return Split(self.shards.close(), self._codec, self._schema)


class _KeptKey(bytes):
    """The key that a sample had in the dataset that is being copied."""


def _one_key(given: str | None, own: Any) -> Any:
    if given is not None and own and given != own:
        raise ArgumentError(f"The sample's key is {own!r}, but key={given!r} was given too. Pass only one.")
    return own if given is None else given


def checked_key(key: Any) -> bytes:
    if isinstance(key, str) and "." in key.rpartition("/")[2]:
        raise ArgumentError(
            f"The key {key!r} has a dot. In a shard a key ends at the first dot, and the rest is the "
            "member's extension; replace the dot, with '_' for instance."
        )
    if not isinstance(key, str) or not 0 < len(key) <= 4096 or _BAD_KEY.search(key):
        raise ArgumentError(
            f"A key must be a str of up to 4,096 characters that is a plain relative path, not {key!r}."
        )
    return key.encode()
