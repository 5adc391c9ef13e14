"""Tar shards. Their records are copied byte for byte, headers included, and never decoded."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, cast

from atdata.errors import ArgumentError, ShardError
from atdata.kit.files import Finder
from atdata.kit.samples import Decoder, Mismatch, Unreadable
from atdata.kit.shards import (
    Lost,
    Shard,
    ShardReader,
    ShardsWriter,
    Split,
    explained,
    keys_in,
    open_record,
    tar,
)
from atdata.kit.writing import Advance
from atdata_convert._boxes import decoder_over
from atdata_convert._inputs import Input
from atdata_convert._parts import Part, PartedImporter

_TABLE = re.compile(r"(^|\.)(csv|tsv|jsonl|ndjson|parquet|arrow)(\.|$)")


class Shards(PartedImporter):
    name = "tar"
    suffixes = (".tar", ".tgz", ".tzst")

    def parts(self, inputs: Sequence[Input], size: int | None) -> Iterator[tuple[Input, Part]]:
        for source, run in groupby(inputs, lambda given: given.file.source):
            files = list(run)
            found = Finder(source).named([(given.file.url, (given.split, "")) for given in files])
            copies = [Copy(cast(Shard, item.shard), item.stored) for item in found]
            if not copies[0].shard.entry:
                _refuse_tables(copies[0].shard)
            yield from zip(files, copies, strict=True)


def _refuse_tables(shard: Shard) -> None:
    """An archive of tables is a tar too. A sample's key, unlike a table's name, ends in a number."""
    for piece in islice(ShardReader([shard], strict=True).stream(0), 1):
        for record in islice(piece.records.each(), 20):
            key, members = ("", {}) if isinstance(record, Lost) else open_record(record)
            if tables := [
                f"{key}.{name}" for name in members if _TABLE.search(name) and not key[-1].isdigit()
            ]:
                raise ArgumentError(
                    f"{shard} would be copied as a shard, in which {tables[0]} is one sample. To convert the "
                    "rows of its tables, unpack it. If it is a shard, use write_dataset(load_dataset(...))."
                )


@dataclass(frozen=True)
class Copy(Part):
    shard: Shard
    stored: Split | None
    """The manifest's split that lists it."""

    def __str__(self) -> str:
        return str(self.shard)

    @property
    def size(self) -> int:
        return (self.shard.entry.size if self.shard.entry else self.shard.file.info.size) or 0

    def identity(self) -> Any:
        return Input(self.shard.file, "", "").identity


@dataclass
class Copier:
    """Copies shards' samples, after the first `skip`. With a `sample_type`, it checks that each is one."""

    shards: ShardsWriter
    sample_type: type | None
    advance: Advance
    skip: int
    next_key: int
    _keys: set[str] = field(default_factory=set)
    """Of the open shard."""

    def copy(self, part: Copy, after_each_shard: Callable[[], None]) -> None:
        codec, schema = (part.stored.codec, part.stored.schema) if part.stored else (None, None)
        decoder = self.sample_type and decoder_over(Decoder.of(self.sample_type, codec), schema, str(part))
        shards, keys, done = self.shards, self._keys, 0
        for piece in ShardReader([part.shard], strict=True).stream(0):
            single, found = piece.records.single, keys_in(piece.records)
            for record, key in zip(piece.records.each(), map(str, found), strict=True):
                if isinstance(record, Lost):
                    raise ShardError(record.problem)
                if self.skip:
                    self.skip -= 1
                    continue
                if decoder:
                    _check(decoder, record, part)
                # Two shards may each have a key, but one shard can't have it twice.
                if key in keys or not shards.fits(len(record)):
                    shards.end_shard()
                    keys.clear()
                    after_each_shard()
                keys.add(key)
                shards.add(record, single)
                if key.isdecimal() and len(key) <= 18:
                    self.next_key = max(self.next_key, int(key) + 1)
            if part.shard.compression is None and len(piece.stops):
                self.advance(int(piece.stops[-1]) - done)
                done = int(piece.stops[-1])
        self.advance(part.size - done)


def _check(decoder: Decoder, record: tar.Bytes, part: Copy) -> None:
    key, members = open_record(record)
    try:
        decoder.members.sample(key, members)
    except (Mismatch, Unreadable, RecursionError) as problem:
        error = explained(problem, f"{part}, sample {key!r}", decoder)
        raise type(error)(str(error).replace(", or skip such samples with on_error='warn'", "")) from problem
