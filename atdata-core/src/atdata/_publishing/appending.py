"""What only an append has to do: match the split that is there, and go on with its keys."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from atdata._finding.suffixes import Suffixes
from atdata._publishing.folder import Folder
from atdata._samples.compare import differences
from atdata._samples.layout import layout_of
from atdata._samples.rebuild import rebuild
from atdata._samples.stored_schema import StoredSchema
from atdata._shards import tar
from atdata._shards.forward_reader import ForwardReader
from atdata._shards.manifest import ShardEntry, Split
from atdata._shards.shard import Shard
from atdata._shards.writer import ShardsWriter
from atdata._storage.file import File
from atdata.errors import ArgumentError, SchemaError, ShardError


def count(split: Split | None) -> int:
    return sum(entry.samples or 0 for entry in split.shards) if split else 0


def check_ours(split: Split, where: str) -> None:
    if any(entry.digest is None for entry in split.shards):
        raise ArgumentError(
            f"{where} has shards that no manifest describes, so their type and number of samples are "
            "unknown. Copy them to a new folder with `atdata convert`, and append there."
        )


def check_type(split: Split, schema: StoredSchema | None, where: str) -> None:
    if schema == split.schema or not (split.shards or split.schema):
        return
    old, new = (layout_of(rebuild(given)) if given else None for given in (split.schema, schema))
    found = []
    if old and new and split.schema and schema:
        # A reader can do without a field, but then the split would hide that field of the new samples.
        odd = sorted({name for _, name in _fields(split.schema) ^ _fields(schema)})
        found = differences(old, new) or differences(new, old) or [f"only one has '{name}'" for name in odd]
        if not found:
            return
    raise SchemaError(
        f"{where} holds {old.name if old else 'untyped'} samples, so {new.name if new else 'untyped'} "
        f"samples can't be appended{': ' * bool(found)}{'; '.join(found)}. Give them the same type, or write "
        "them to another folder."
    )


def _fields(schema: StoredSchema) -> set[tuple[bool, str]]:
    types = enumerate(schema["types"])
    return {(number == 0, field["name"]) for number, kind in types for field in kind.get("fields", ())}


def joined(old: Split, new: Split, where: str) -> Split:
    check_ours(old, where)
    check_type(old, new.schema, where)
    if not old.shards:
        return new
    if old.codec != new.codec:
        raise SchemaError(
            f"{where} is stored with the codec {old.codec or 'members'!r}, and the new samples with "
            f"{new.codec or 'members'!r}. Append with the split's own codec."
        )
    return Split([*old.shards, *new.shards], old.codec, _with_classes(old.schema, new.schema, where))


def _with_classes(old: StoredSchema | None, new: StoredSchema | None, where: str) -> StoredSchema | None:
    """Keep the names of the classes that an append adds."""
    if not (old and new):
        return old
    added, merged = {f["name"]: f.get("classes", []) for f in new["types"][0]["fields"]}, copy.deepcopy(old)
    for field in merged["types"][0]["fields"]:
        shorter, longer = sorted((field.get("classes", []), added.get(field["name"], [])), key=len)
        if longer[: len(shorter)] != shorter:
            raise SchemaError(
                f"{where} has meanwhile given other classes the numbers in '{field['name']}'. "
                "Run the append again."
            )
        if "classes" in field:
            field["classes"] = longer
    return merged


def renumbered(
    folder: Folder, entries: Sequence[ShardEntry], out: ShardsWriter, old_first: int, new_first: int
) -> list[ShardEntry] | None:
    """Write staged shards again with keys from `new_first`, or return None if they aren't numbered."""
    done = 0
    try:
        for entry in entries:
            shard = Shard(File(folder.source, folder.at(entry.path)), Suffixes().compression_of(entry.path))
            single = shard.offsets().single
            for record in _records(shard):
                renamed = _with_key(record, b"%06d." % (old_first + done), b"%06d." % (new_first + done))
                if renamed is None:
                    return None
                out.add(renamed, single if len(renamed) == len(record) else None)
                done += 1
            out.end_shard()
        return out.close()
    finally:
        out.abort()


def _records(shard: Shard) -> Iterator[bytes]:
    offsets, reader = shard.offsets(), ForwardReader(shard.file, shard.compression)
    starts, lengths, checksums = offsets.take(np.arange(len(offsets)))
    for row, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
        record = bytes(reader.fetch(start, length)[:length])
        if checksums is None or xxh3_64_intdigest(record) != int(checksums[row]):
            raise ShardError(f"{shard} was damaged before it was published. Run the write again.")
        yield record


def _with_key(record: bytes, old: bytes, new: bytes) -> bytes | None:
    parts, at = [], 0
    while at < len(record):
        member = tar.read_entry(lambda start, length: record[start : start + length], at)
        if member is None or not member.name.startswith(old):
            return None
        at = member.data + tar.padded(member.size)
        parts += [tar.header_for(new + member.name.removeprefix(old), member.size), record[member.data : at]]
    return b"".join(parts)
