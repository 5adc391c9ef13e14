"""What only an append has to do: match the split that is there, and go on with its keys."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import UNSET
from xxhash import xxh3_64_intdigest

from atdata._finding.suffixes import Suffixes
from atdata._publishing.fitting import fit_after
from atdata._publishing.folder import Folder
from atdata._samples.rebuild import rebuild
from atdata._samples.sample import DictSample
from atdata._shards import tar
from atdata._shards.forward_reader import ForwardReader
from atdata._shards.manifest import ShardEntry, Split
from atdata._shards.shard import Shard
from atdata._shards.writer import ShardsWriter
from atdata._storage.file import File
from atdata.errors import ArgumentError, SchemaError, ShardError


def next_key(split: Split | None, folder: Folder) -> int:
    """Return the number from which an append's keys count."""
    if split is None or split.next_key is not UNSET:
        return split.next_key or 0 if split else 0
    # The releases before 2.0 didn't note it. Nearly always, a shard's two ends show that its keys count up.
    count = highest = 0
    for entry in (entry for entry in split.shards if entry.samples):
        shard = Shard(
            File(folder.source, folder.at(entry.path)), Suffixes().compression_of(entry.path), entry
        )
        rows = np.arange(shard.count())
        if shard.read(rows[[0, -1]], None).keys != [f"{count:06d}", f"{count + len(rows) - 1:06d}"]:
            step = max((32 << 20) // max(shard.longest(), 1), 1)
            keys = (
                key for at in range(0, len(rows), step) for key in shard.read(rows[at : at + step], None).keys
            )
            highest = max(
                [highest, *(int(key) + 1 for key in keys if key and re.fullmatch("[0-9]{1,18}", key))]
            )
        count += len(rows)
    return max(count, highest)


def check_ours(split: Split, where: str) -> None:
    if any(entry.digest is None for entry in split.shards):
        raise ArgumentError(
            f"{where} has shards that no manifest describes, so their type and number of samples are "
            "unknown. Copy them to a new folder with `atdata convert`, and append there."
        )


def joined(old: Split, new: Split, where: str) -> Split:
    """The new samples were fitted to the split as it was. Another append may have changed it since."""
    check_ours(old, where)
    fit = fit_after(old, where, rebuild(new.schema) if new.schema else DictSample, new.class_names)
    if not old.shards:
        return new
    if old.codec != new.codec:
        raise SchemaError(
            f"{where} is stored with the codec {old.codec or 'members'!r}, and the new samples with "
            f"{new.codec or 'members'!r}. Append with the split's own codec."
        )
    if fit.changes:
        raise SchemaError(f"{where} has meanwhile got another type, or other classes. Run the append again.")
    classes = {name: list(names) for name, names in fit.classes.items()}
    return Split([*old.shards, *new.shards], old.codec, fit.schema, classes or UNSET, new.next_key)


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
