"""From samples to tar records: their type, their keys and their bytes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from atdata._samples import extensions
from atdata._samples.kinds import Kind
from atdata._samples.layout import Layout
from atdata._samples.markers import KEY
from atdata._samples.sample import kind_of, to_plain
from atdata._samples.schema import Schema, schema_of
from atdata._shards import tar
from atdata._shards.grouping import Solo
from atdata._shards.manifest import Split
from atdata._shards.writer import ShardsWriter
from atdata.errors import ArgumentError, AtdataError, SchemaError

_BAD_KEY = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]|^[/.]|/[/.]|/$|^__[^/]*__/")


class SplitEncoder:
    """Writes the samples of one split. Those without a key are numbered from `first`."""

    def __init__(
        self,
        shards: ShardsWriter,
        codec: str,
        where: str,
        accept: Callable[[Schema | None], None] = lambda schema: None,
        first: int = 0,
    ) -> None:
        self.shards, self._where, self._accept, self.count = shards, where, accept, first
        if not isinstance(codec, str):
            raise ArgumentError(f"codec must be a name, such as 'msgpack', not {codec!r}.")
        self._codec = extensions.current().sample_codec(codec)
        self._extension, self._solo = f".{codec}".encode(), Solo(codec, tar.BLOCK)
        self._kind: Kind | None = None
        self.sample_type: type | None = None
        self._key_field: str | None = None
        self._schema: Schema | None = None
        self._keys: set[bytes] | None = None  # Of the open shard, once any key was not a number of ours.
        self._shard_start = first

    def declare(self, sample_type: type) -> Kind:
        kind = kind_of(sample_type)
        schema = schema_of(kind) if isinstance(kind, Layout) else None
        self._accept(schema)
        if isinstance(kind, Layout):
            self._key_field = next((field.name for field in kind.fields if field.is_key), None)
        self._kind, self._schema, self.sample_type = kind, schema, sample_type if schema else None
        return kind

    def encode(self, sample: Any, key: str | None = None) -> tuple[bytes | None, bytes]:
        """Check a sample, and return its own key, if it has one, and its payload. Nothing is written."""
        kind = self._kind or self.declare(type(sample))
        try:
            if self._schema is None:
                if not isinstance(sample, Mapping):
                    raise SchemaError(f"it is a {type(sample).__name__}, and those before it are dicts.")
                sample = dict(sample)
                key = _one_key(key, sample.pop(KEY, None))
            plain = to_plain(kind, sample)
            payload = self._codec.encode(plain)
            if not isinstance(payload, bytes):
                raise TypeError(f"it returned a {type(payload).__name__}, not bytes")
        except SchemaError as error:
            raise SchemaError(f"{self._where}, sample number {self.count:,}: {error}") from error.__cause__
        except AtdataError:
            raise
        except Exception as error:
            raise SchemaError(
                f"{self._where}, sample number {self.count:,}: "
                f"the codec '{self._codec.name}' can't write it: {error}."
            ) from error
        if self._key_field:
            key = _one_key(key, plain[self._key_field])
        return None if key is None else checked_key(key), payload

    def add(self, key: bytes | None, payload: bytes) -> None:
        name = key or b"%06d" % self.count
        if len(payload) > tar.MAX_DATA:
            raise ArgumentError(
                f"{self._where}, sample number {self.count:,} has {len(payload):,} bytes, and a sample must "
                f"be under {tar.MAX_SAMPLE:,}. Cut it into several."
            )
        header = tar.header_for(name + self._extension, len(payload))
        if not self.shards.fits(len(header) + len(payload)):
            self._keys, self._shard_start = None, self.count
        if key is not None and self._keys is None:
            self._keys = {b"%06d" % number for number in range(self._shard_start, self.count)}
        if self._keys is not None:
            if name in self._keys:
                raise ArgumentError(
                    f"{self._where}: the key {name.decode()!r} comes twice. Give each sample its own."
                )
            self._keys.add(name)
        self.shards.add(header + payload, self._solo if len(header) == tar.BLOCK else None)
        self.count += 1

    def close(self) -> Split:
        return Split(self.shards.close(), self._codec.name, self._schema)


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
