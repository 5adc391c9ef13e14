"""Tar shards. Their records are copied byte for byte, headers included, and never decoded."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from atdata._finding.finder import Finder
from atdata._importing.inputs import Input
from atdata._importing.parts import Part, PartedImporter
from atdata._publishing.progress import Advance
from atdata._samples.decoder import Decoder
from atdata._samples.layout import TOO_DEEP
from atdata._samples.mismatch import Mismatch, Unreadable
from atdata._shards import tar
from atdata._shards.grouping import key_of, open_record
from atdata._shards.manifest import Split
from atdata._shards.reader import ShardReader
from atdata._shards.records import Lost
from atdata._shards.shard import Shard
from atdata._shards.writer import ShardsWriter
from atdata.errors import SchemaError, ShardError, _warn

# Finds the key of nearly any record several times sooner than parsing its headers does.
_USUAL_KEY = re.compile(
    rb"""(?: (?=.{156}x) .{512} (?=(?:\d+\ [acm]time=[\d.]+\n)+\0) .{512} )?  # A pax header of times only,
    (?=.{156}0 .{188}\0)                                                   # then a file's, with no prefix.
    (?:\./)? ((?:[\w-]+/)* [\w-]+) \.[\w.]+\0""",
    re.DOTALL | re.VERBOSE,
)

_TABLE = re.compile(r"(^|\.)(csv|tsv|jsonl|ndjson|parquet|arrow)(\.|$)")


class Shards(PartedImporter):
    name = "tar"
    suffixes = (".tar", ".tgz", ".tzst")

    def parts(self, inputs: Sequence[Input], size: int | None) -> Iterator[tuple[Input, Part]]:
        for source, run in groupby(inputs, lambda given: given.file.source):
            files = list(run)
            found = Finder(source).named([(given.file.url, (given.split, "")) for given in files])
            if not found[0].shard.entry:
                _tell_of_tables(found[0].shard)
            yield from zip(files, (Copy(item.shard, item.stored) for item in found), strict=True)


def _tell_of_tables(shard: Shard) -> None:
    """An archive of tables is a tar too. A sample's key, unlike a table's name, ends in a number."""
    for piece in islice(ShardReader([shard], strict=True).stream(0), 1):
        for record in islice(piece.records.each(), 20):
            key, members = ("", {}) if isinstance(record, Lost) else open_record(record)
            if tables := [
                f"{key}.{name}" for name in members if _TABLE.search(name) and not key[-1].isdigit()
            ]:
                _warn(
                    f"{shard} is copied as a shard, in which {tables[0]} is one sample. To convert the rows "
                    "of its tables, unpack it."
                )
                return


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


def copy(
    parts: Sequence[Copy],
    shards: ShardsWriter,
    sample_type: type | None,
    advance: Advance,
    skip: int,
    after_each_shard: Callable[[], None],
) -> None:
    """Copy shards' samples, after the first `skip`. With a `sample_type`, check that each is one."""
    keys: set[str] = set()  # Of the open shard.
    for part in parts:
        decoder = sample_type and Decoder.of(sample_type, part.stored.codec if part.stored else None)
        done = 0
        for piece in ShardReader([part.shard], strict=True).stream(0):
            single = piece.records.single
            for record in piece.records.each():
                if isinstance(record, Lost):
                    raise ShardError(record.problem)
                if skip:
                    skip -= 1
                    continue
                if decoder:
                    _check(decoder, record, part)
                usual = _USUAL_KEY.match(record)
                key = usual[1].decode() if usual else key_of(record, single)
                # Two shards may each have a key, but one shard can't have it twice.
                if key in keys or not shards.fits(len(record)):
                    shards.end_shard()
                    keys.clear()
                    after_each_shard()
                keys.add(key)
                shards.add(record, single)
            if part.shard.compression is None and len(piece.stops):
                advance(int(piece.stops[-1]) - done)
                done = int(piece.stops[-1])
        advance(part.size - done)


def _check(decoder: Decoder, record: tar.Bytes, part: Copy) -> None:
    key, members = open_record(record)
    try:
        decoder.members.sample(key, members)
    except Mismatch as mismatch:
        raise SchemaError(
            f"{part}, sample {key!r}: {mismatch.explain(decoder.sample_type.__name__)}"
        ) from None
    except Unreadable as error:
        raise ShardError(f"{part}, sample {key!r}: {error}.") from error
    except RecursionError:
        raise SchemaError(f"{part}, sample {key!r} {TOO_DEEP}.") from None
