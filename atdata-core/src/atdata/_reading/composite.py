"""A base for parts whose rows are made of those of other plans."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import msgspec
import xxhash

from atdata._ints import Ints
from atdata._reading.plan import Plan
from atdata._shards.block import Block, Fields
from atdata._shards.part import CLASHING, Part


class Composite(Part):
    """Its `operation`, `arguments` and `children` say all about it, so an index saves it with no copy."""

    def __init__(self, children: Sequence[Plan], arguments: Mapping[str, Any] | None) -> None:
        """Without `arguments`, a subclass has a property of that name."""
        self.children = tuple(children)
        if arguments is not None:
            self.arguments = arguments
        # These are kept by each plan. Asking now, level by level, saves going down the whole tree later.
        firsts = (shard for child in children for shard in child.shards[:1])
        self._first: str | None = next(
            (getattr(shard, "_first", None) or str(shard) for shard in firsts), None
        )
        numberings, parts = set(children[0].numberings), children[0].shards
        once = len(numberings) == 1 and len(set(parts)) == len(parts)
        self._numbering = None if None in numberings else numberings.pop() if once else CLASHING
        for child in children:
            _ = child.local, child.compressed, child.depth, child.sample_size

    def __str__(self) -> str:
        return f"{self.operation} of {self._first or 'no shards'}"

    @property
    def numbering(self) -> Hashable | None:
        """Its rows have the keys of its first child's."""
        return self._numbering

    def fingerprint(self) -> str:
        facts = self.operation, self.arguments, [child.identity for child in self.children]
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(facts, order="sorted"))

    def read(self, rows: Ints, fields: Fields) -> Block:
        return self.read_children(rows, fields, True)

    def salvage(self, rows: Ints, fields: Fields) -> Block:
        return self.read_children(rows, fields, False)

    @abstractmethod
    def read_children(self, rows: Ints, fields: Fields, strict: bool) -> Block:
        """Like `read` of `rows` and `fields`. Pass `strict` on to each reading of a child."""
