"""From samples to tar records: their type, their keys and their bytes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec

from atdata._builtin.codecs import Msgpack
from atdata._publishing.blocks import numbered_block
from atdata._publishing.fitting import Fit, fit_alone
from atdata._publishing.originals import Original
from atdata._publishing.payloads import Packer, Payload
from atdata._samples import extensions
from atdata._samples.casts import Cast
from atdata._samples.kinds import SCALARS, Kind
from atdata._samples.layout import Field, SampleLayout, is_sample_type
from atdata._samples.markers import KEY
from atdata._samples.members import MEMBERS
from atdata._samples.sample import DictSample, kind_of
from atdata._samples.schema import Classes
from atdata._samples.stored_schema import StoredSchema
from atdata._samples.untyped import plain_maps
from atdata._shards import tar
from atdata._shards.grouping import SingleMember
from atdata._shards.manifest import ShardEntry, Split
from atdata._shards.writer import ShardsWriter
from atdata.errors import ArgumentError, AtdataError, AtdataWarning, SchemaError

Key = bytes | int | None
"""A sample's own key, the number that it had in the dataset that is being copied, or None."""
_BAD_KEY = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]|^[/.]|/[/.]|/$|^__[^/]*__/")


class Written(msgspec.Struct, frozen=True):
    """What is known of some staged samples, beside their shards.

    `codec` and `schema` are as they will be stored. `next_key` is one more than the highest numeric key, and
    `skipped` counts the samples that were left out.
    """

    codec: str | None
    schema: dict[str, Any] | None = None
    classes: dict[str, list[str]] = {}
    """Of samples without a schema."""
    next_key: int = 0
    keyed: bool = False
    """Whether any has a key that must stay as it is."""
    given: bool = False
    """Whether any key is not a number of ours, from this dataset or another."""
    copied: bool = False
    """Whether they were made from another dataset, whose numbers they keep as their keys."""
    skipped: int = 0
    problems: list[str] = []
    """With some of the skipped samples, for a process that has nobody to warn."""

    @property
    def type_name(self) -> str:
        """The name of the samples' class."""
        return self.schema["types"][0]["name"] if self.schema else "dicts"

    def as_split(self, entries: Sequence[ShardEntry]) -> Split:
        """Return the manifest's split for the shards in `entries`."""
        copied = self.copied and self.keyed and not self.given
        shards = [msgspec.structs.replace(entry, keyed=self.given, copied=copied) for entry in entries]
        return Split(shards, self.codec, self.schema, self.classes or msgspec.UNSET, self.next_key)


class SplitEncoder:
    """Writes the samples of one split. Those without a key are numbered from `first`."""

    def __init__(
        self,
        shards: ShardsWriter,
        codec: str,
        where: str,
        fit: Callable[[type, Classes], Fit] | None = None,
        first: int = 0,
        classes: Classes | None = None,
    ) -> None:
        """`fit` says how samples of a class are stored. `classes` names the numbers in their labels."""
        self.shards, self._where, self.count = shards, where, first
        self._fit, self._classes = fit or fit_alone, classes or {}
        self._fitted = Fit(None, {}, Cast())
        self._next, self._keyed, self._given = first, False, False
        self.names: Collection[Any] | None = None
        """The fields of the first sample, if it has no class."""
        if not isinstance(codec, str):
            raise ArgumentError(f"codec must be a name, such as 'msgpack', not {codec!r}.")
        found = extensions.current().sample_codec("json" if codec == MEMBERS else codec)
        self._quick = type(found) is Msgpack
        self._codec = codec
        self._extension, self._single = f".{codec}".encode(), SingleMember(codec, tar.BLOCK)
        self._packer: Packer | None = None
        self.sample_type: type | None = None
        self._key_field: Field | None = None
        self._scalars: Sequence[Field] = ()
        """The fields of its class, if msgpack takes all of them as they are."""
        self._schema: StoredSchema | None = None
        self._keys: set[bytes] | None = None  # Of the open shard, once any key was not a number of ours.
        self._shard_start, self._copying = first, False
        self._repeats: Counter[bytes] = Counter()

    def declare(self, sample_type: type) -> Kind:
        self._fitted = self._fit(sample_type, self._classes)
        kind = kind_of(self._fitted.cast.sample_type or sample_type)
        if isinstance(kind, SampleLayout):
            self._key_field = next((field for field in kind.fields if field.is_key), None)
            plain = all(field.kind.name in SCALARS and not field.members for field in kind.fields)
            self._scalars = kind.fields if plain and self._quick and not self._fitted.changes else ()
        self.sample_type = sample_type if is_sample_type(sample_type) else None
        self._schema, self._packer = self._fitted.schema, Packer(kind, self._codec)
        return kind

    def resume(self, written: Written) -> None:
        """Go on after samples that an earlier run wrote."""
        self._next, self._keyed, self._given = written.next_key, written.keyed, written.given

    @property
    def progress(self) -> int:
        """The number of the next key."""
        return max(self._next, self.count)

    def written(self) -> Written:
        named = {n: list(names) for n, names in self._fitted.classes.items() if n in (self.names or ())}
        return Written(self._codec, self._schema, named, self.progress, self._keyed, self._given)

    def encode(self, sample: Any, key: str | None = None) -> tuple[bytes | None, Payload]:
        """Check a sample, and return its own key, if it has one, and its payload. Nothing is written."""
        original = sample if type(sample) is Original else None
        sample = original.sample if original else sample
        if self._packer is None:
            self.declare(type(sample))
        assert self._packer is not None
        try:
            if self._fitted.changes:
                key = _one_key(key, dict.get(sample, KEY)) if isinstance(sample, dict) else key
                sample = self._fitted.applied(sample, original.files if original else None)
                original = original and original.cast_to(sample)
            if self._schema is None:
                if not isinstance(sample, Mapping):
                    raise SchemaError(f"it is a {type(sample).__name__}, and those before it are dicts.")
                sample = dict(sample)
                key = _one_key(key, sample.pop(KEY, None))
                self.names = list(sample) if self.names is None else self.names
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
        if key is None and original and (copied := copied_key(original.key, original.numbered)):
            return copied, payload
        return None if key is None else checked_key(key), payload

    def encode_plain(self, samples: list[Any]) -> list[bytes] | None:
        """Return the payloads of samples without keys that hold only plain data, and None for any others."""
        if self._scalars and set(map(type, samples)) == {self.sample_type}:
            return self._encode_scalars(samples)
        if (
            self._schema
            or self._fitted.changes
            or not self._quick
            or not samples
            or set(map(type, samples)) - {dict, DictSample}
        ):
            return None
        if KEY in samples[0].keys() or not plain_maps(samples):  # noqa: SIM118
            return None
        if self._packer is None:
            self.declare(dict)
            return self.encode_plain(samples)
        self.names = list(samples[0]) if self.names is None else self.names
        with suppress(ValueError, OverflowError):  # `encode` explains it.
            return list(map(msgspec.msgpack.encode, samples))
        return None

    def _encode_scalars(self, samples: list[Any]) -> list[bytes] | None:
        """Check a column at a time that each value is just of its field's type."""
        with suppress(AttributeError, ValueError, OverflowError):  # `encode` explains it.
            columns = {f.name: list(map(attrgetter(f.attribute), samples)) for f in self._scalars}
            if all(set(map(type, columns[f.name])) == {SCALARS[f.kind.name]} for f in self._scalars):
                rows = map(dict, map(zip, repeat(columns), zip(*columns.values(), strict=True)))
                return list(map(msgspec.msgpack.encode, rows))
        return None

    def pack(self, plain: dict[str, Any]) -> Payload:
        """Return the payload of the stored values of a sample of the declared type."""
        assert self._packer is not None
        return self._packer.pack(plain)

    def add(self, key: Key, payload: Payload) -> None:
        if isinstance(key, int):
            key = _CopiedNumber(b"%06d" % key)
        number = b"%06d" % (self._next if self._next > self.count else self.count)
        name, own = key or number, key
        if key == number and self._keys is None and self._next <= self.count:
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
        if (key is not None or self._next > self.count) and self._keys is None:
            self._keys = {b"%06d" % number for number in range(self._shard_start, self.count)}
        if self._keys is not None:
            if name in self._keys:
                name = self._another(name, key)
                record, single = self._record(name, payload)
            self._keys.add(name)
            self._copying |= isinstance(key, _CopiedKey)
        self.shards.add(record, single)
        self.count += 1
        if own is not None or self._next >= self.count:
            self._keyed |= own is not None
            self._given |= own is not None and type(own) is not _CopiedNumber
            self._next = max(self._next, int(name) + 1) if name.isdigit() and len(name) <= 18 else self._next

    def add_numbered(self, payloads: Sequence[bytes], keys: Sequence[Key] = ()) -> bool:
        """Add documents at once, and return True, unless `keys` has others than their numbers."""
        if self._keys is not None or self._next > self.count or max(map(len, payloads)) > tar.MAX_DATA:
            return False
        if set(map(type, keys)) - {type(None)}:
            ours = [int(key) if type(key) is _CopiedNumber else key for key in keys]
            if ours != list(range(self.count, self.count + len(keys))):
                return False
            self._keyed = True
        before = len(self.shards.entries)
        self.shards.add_block(*numbered_block(self.count, self._extension, payloads), self._single)
        self.count += len(payloads)
        if len(self.shards.entries) > before:
            self._shard_start = self.count - self.shards.open_samples
        return True

    def _another(self, name: bytes, key: bytes | None) -> bytes:
        """Return a free key for a sample of a copy. A view may well hold a row twice."""
        assert self._keys is not None
        if not isinstance(key, _CopiedKey) and not (key is None and self._copying):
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
        return self.written().as_split(self.shards.close())


class _CopiedKey(bytes):
    """The key that a sample had in the dataset that is being copied."""


class _CopiedNumber(_CopiedKey):
    """One that we had numbered."""


def copied_key(key: str | None, numbered: bool) -> bytes | None:
    """Another program's key may be one that we don't write, such as an absolute path."""
    if numbered and key:
        return _CopiedNumber(key.encode())
    key = key and key.lstrip("/")
    return (
        _CopiedKey(key.encode())
        if key and not _BAD_KEY.search(key) and "." not in key.rpartition("/")[2]
        else None
    )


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
