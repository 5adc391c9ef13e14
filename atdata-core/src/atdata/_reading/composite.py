"""A base for parts whose rows are made of those of other plans."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import xxhash

from atdata._ints import Ints
from atdata._reading.plan import Plan
from atdata._shards.block import Block, Fields
from atdata._shards.part import Part


class Composite(Part):
    """Its `operation`, `arguments` and `children` say all about it, so an index can save it without a copy."""

    def __init__(self, children: Sequence[Plan], arguments: Mapping[str, Any]) -> None:
        self.children, self.arguments = tuple(children), arguments
        # These are kept by each plan. Asking now, level by level, saves going down the whole tree later.
        self._first = next(
            (str(shard) for child in children for shard in child.shards[:1] if not shard.children), None
        )
        self._first = self._first or next(
            (getattr(s, "_first", None) for c in children for s in c.shards[:1]), None
        )
        for child in children:
            _ = child.local, child.compressed, child.depth, child.sample_size

    def __str__(self) -> str:
        return f"{self.operation} of {self._first or 'no shards'}"

    def fingerprint(self) -> str:
        facts = self.operation, self.arguments, [child.identity for child in self.children]
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(facts, order="sorted"))

    def read(self, rows: Ints, fields: Fields) -> Block:
        return self.read_children(rows, fields, True)

    def salvage(self, rows: Ints, fields: Fields) -> Block:
        return self.read_children(rows, fields, False)

    @abstractmethod
    def read_children(self, rows: Ints, fields: Fields, strict: bool) -> Block:
        """Like `read`. Pass `strict` on to each reading of a child."""
