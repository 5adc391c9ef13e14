"""What a join and a pack share: being one shard whose rows come from other plans."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
import xxhash

from atdata._ints import Ints
from atdata._reading.plan import Plan
from atdata._shards.reader import ShardReader
from atdata._shards.records import Records
from atdata._shards.shard import Shard
from atdata._shards.table import Fields, Table
from atdata._storage.file import File
from atdata._storage.local import LocalSource

_NO_FILE = File(LocalSource(), "no shards")


class Composite(Table):
    """A table whose rows are made of those of other plans."""

    parts: tuple[Plan, ...]
    op: str
    """Names it in an index, beside its `arguments`."""

    def __init__(self, parts: Sequence[Plan], arguments: dict[str, Any]) -> None:
        self.parts, self.arguments = tuple(parts), arguments
        files = [leaf.file for leaf in self.leaves]
        # Whether it is local is all that is asked of its file.
        super().__init__(
            next((file for file in files if not file.local), None) or next(iter(files), _NO_FILE)
        )
        self.by_blocks = any(part.compressed for part in parts)
        self.depth = 1 + max(
            (s.depth for part in parts for s in part.shards if isinstance(s, Table)), default=0
        )

    def __str__(self) -> str:
        return f"{self.op} of {self.file}"

    @property
    def leaves(self) -> tuple[Shard, ...]:
        return tuple(leaf for part in self.parts for leaf in part.leaves)

    @property
    def opened(self) -> bool:
        return True

    @staticmethod
    def records_of(part: Plan, positions: Ints, strict: bool, fields: Fields) -> Records:
        """Read rows of a part, for all its own fields unless `fields` are fewer."""
        plain = fields is not None and not any(branch.operations for branch in part.branches)
        reader = (
            ShardReader(part.shards, strict=strict, fields=lambda _: fields)
            if plain
            else part.reader(strict=strict)
        )
        chunk = part.rows.resolve(positions)
        if part.local:
            return reader.read(chunk)
        return Records.join(list(reader.read_remote(reader.opened([chunk], ahead=0))))

    def fingerprint(self) -> str:
        facts = self.op, self.arguments, [part.identity for part in self.parts]
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(facts, order="sorted"))
