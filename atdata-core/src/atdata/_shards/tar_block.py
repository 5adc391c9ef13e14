"""Decoding tar records: many at once where they are alike, and else one by one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from atdata._ints import Ints
from atdata._samples.batch import SampleBatch
from atdata._samples.decoder import Decoder
from atdata._samples.layout import TOO_DEEP
from atdata._samples.media import Draws
from atdata._samples.members import Members
from atdata._samples.mismatch import Mismatch, Unreadable
from atdata._samples.stacking import Allocate
from atdata._shards import tar
from atdata._shards.block import Block, Failed
from atdata._shards.grouping import key_of, open_record, split_name, text
from atdata._shards.opening import open_each, open_records
from atdata._shards.records import Lost, Records
from atdata.errors import AtdataError, SchemaError, ShardError

if TYPE_CHECKING:
    from atdata._shards.part import Part

_LONGEST_HEADERS = 6144
"""Bytes before a member's data, with the longest name that we write."""


# Finds the key of nearly any record several times sooner than parsing its headers does.
_USUAL_KEY = re.compile(
    rb"""(?: (?=.{156}x) .{512} (?=(?:\d+\ [acm]time=[\d.]+\n)+\0) .{512} )?  # A pax header of times only,
    (?=.{156}0 .{188}\0)                                                   # then a file's, with no prefix.
    (?:\./)? ((?:[\w-]+/)* [\w-]+) \.[\w.]+\0""",
    re.DOTALL | re.VERBOSE,
)


class TarBlock(Block):
    """Records of any of a reader's shards. In each method, `places=None` stands for all of them."""

    def __init__(
        self, shards: Sequence[Part] | Mapping[int, Part], records: Records, strict: bool = True
    ) -> None:
        self._shards, self._records, self._strict = shards, records, strict

    def __len__(self) -> int:
        return len(self._records)

    def take(self, rows: Ints) -> Block:
        return TarBlock(self._shards, self._records.take(rows), self._strict)

    def _at(self, places: Ints | None) -> Records:
        return self._records if places is None else self._records.take(places)

    def keys_at(self, places: Ints | None) -> list[str | None]:
        return keys_in(self._at(places))

    def members_at(self, place: int) -> Members | None:
        record, single = self._records.record(place), self._records.single
        if isinstance(record, Lost):
            raise ShardError(record.problem)
        return {single.extension: record[single.skip :]} if single else open_record(record)[1]

    def decode_batch(
        self, places: Ints | None, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        records, draws = self._at(places), draws if decoder.media else None
        if fast := _documents(decoder, records):
            return decoder.batch(*fast, allocate, draws)
        opened = open_records(records, decoder)
        return decoder.member_batch(opened, allocate, draws) if opened else None

    def decode(
        self, places: Ints | None, decoder: Decoder | None, draws: Draws, defer: bool = False
    ) -> list[Any]:
        """With `defer`, files stay `Undecoded`."""
        decoder = decoder or Decoder.of(None)
        records, draws, samples = self._at(places), draws if decoder.media else None, None
        if fast := _documents(decoder, records):
            samples = decoder.samples(*fast, draws)
        elif not (defer or decoder.media) and (opened := open_records(records, decoder)):
            samples = decoder.member_samples(opened, draws)
        if samples is not None:
            return samples
        numbers = [0] * len(records) if draws is None else draws.tolist()
        each = open_each(records) if defer and records.single is None else None
        return [
            self._one(decoder, records, n, draw, defer, each and each[n]) for n, draw in enumerate(numbers)
        ]

    def _one(
        self, decoder: Decoder, records: Records, place: int, draw: int, defer: bool, opened: Any
    ) -> Any:
        record, single = records.record(place), records.single
        if isinstance(record, Lost):
            return Failed(ShardError(record.problem))
        try:
            if single is None:
                key, members = opened or open_record(record)
                return decoder.members.sample(key, members, draw, defer)
            key = key_of(record, single) if decoder.needs_keys or single.extension != decoder.codec else ""
            return decoder.members.sample(key, {single.extension: record[single.skip :]}, draw, defer)
        except (Mismatch, RecursionError, Unreadable, EOFError, tar.BadHeader) as problem:
            shard = self._shards[records.shards[place]]
            where = named(shard, keys_in(records[place : place + 1])[0], records.rows[place])
            if isinstance(problem, Mismatch) and "members are" in problem.problem and self._strict:
                # The member may lie further on in a badly sorted tar, which is then the thing to report.
                shard.open()
                if shard.damage:
                    return Failed(ShardError(shard.damage))
            return Failed(explained(problem, where, decoder))


def explained(problem: Exception, where: str, decoder: Decoder) -> AtdataError:
    """Return the error for what decoding one sample raised."""
    if isinstance(problem, Mismatch):
        error = SchemaError(f"{where}: {problem.explain(decoder.sample_type.__name__)}")
        error.__cause__ = problem.__cause__
        return error
    if isinstance(problem, RecursionError):
        return SchemaError(f"{where} {TOO_DEEP}.")
    if isinstance(problem, Unreadable):
        return ShardError(
            f"{where}: {problem}. Restore the shard, or skip such samples with on_error='warn'."
        )
    return ShardError(f"{where} is not where it was. Load the dataset again.")


def named(part: Part, key: str | None, row: int) -> str:
    """Name a sample, for an error."""
    return f"{part}, sample {f'number {row:,}' if key is None else repr(key)}"


def _documents(decoder: Decoder, records: Records) -> tuple[Records, list[Any], int] | None:
    """Return the decoder's arguments, if each record is one msgpack member."""
    single = records.single
    if single is None or single.extension != "msgpack" or decoder.layout is None:
        return None
    return records, keys_in(records) if decoder.needs_keys else [], single.skip


def headers_of(records: Records) -> Records:
    """Return a copy of the records' first headers, which is all that `keys_in` needs."""
    table, most = records.table.copy(), records.single.skip if records.single else _LONGEST_HEADERS
    table[:, 2] = table[:, 1] + np.minimum(records.lengths, most)
    return Records(records.buffers, table, records.single).packed()


def keys_in(records: Records) -> list[str | None]:
    """Return each record's key, or None where it is damaged."""
    single = records.single
    if single and single.skip == tar.BLOCK and len(records) > 4:
        headers = headers_of(records).buffers[0].reshape(-1, tar.BLOCK)
        ending = f".{single.extension}\n".encode(errors="surrogateescape")
        names = b"\n".join(np.ascontiguousarray(headers[:, :100]).view("S100").ravel().tolist()) + b"\n"
        plain = names.count(b".") == names.count(ending) == names.count(b"\n") == len(records)
        if plain and b"\0" not in names and not headers[:, 345].any():
            return [*text(names.replace(ending, b"\n")).split("\n")[:-1]]
    return [None if isinstance(record, Lost) else _key(record) for record in records.each()]


def _key(record: memoryview) -> str | None:
    if usual := _USUAL_KEY.match(record):
        return usual[1].decode()
    try:
        entry = tar.read_entry(lambda start, length: record[start : start + length], 0)
    except (EOFError, tar.BadHeader):
        return None
    parts = entry and split_name(entry.name)
    return text(parts[0]) if parts else None
