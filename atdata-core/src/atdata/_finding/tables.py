"""Which files of another format make a dataset, and what type their rows have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from atdata import _forwarded
from atdata._samples.rebuild import rebuild
from atdata._samples.schema import Schema
from atdata._shards.part import Part
from atdata._storage.readahead import each


def is_scratch(path: str) -> bool:
    """Spark and Hive keep unfinished work in folders such as `_temporary`."""
    return any(name.startswith("_") and "=" not in name for name in path.split("/")[:-1])


def type_of(shards: Sequence[Part], where: str) -> type | None:
    """Return the one type of all rows, or None unless all shards are tables. This reads their outlines."""
    tables: list[Any] = [shard for shard in shards if not shard.streamable]
    if not tables or len(tables) < len(shards):
        return None
    counts = list((map if tables[0].file.local else each)(lambda table: table.count(), tables))
    if any(table.schema.sample_type for table in tables):  # A `PartFormat` gives each part its class.
        return Schema.unify(*(table.schema for table in tables))[0].sample_type
    filled = [table for table, count in zip(tables, counts, strict=True) if count]
    outlines = [(table.outline.schema, table.constants) for table in filled or tables]
    return rebuild(_forwarded.module("tables").schema_of_tables(outlines), where)
