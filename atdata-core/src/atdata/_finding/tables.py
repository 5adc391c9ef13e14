"""Which files of another format make a dataset, and what type their rows have."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from atdata._finding import patterns
from atdata._samples.rebuild import rebuild
from atdata._shards.shard import Shard
from atdata._shards.table import Table
from atdata._storage import urls
from atdata._storage.readahead import each
from atdata.errors import UnsupportedError

_LOGS = {
    "a Delta": re.compile(r"(^|/)_delta_log/"),
    "an Iceberg": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json$"),
}


def table_paths(files: Iterable[str], folder: str, is_table: Callable[[str], bool]) -> list[str]:
    """Return the tables among all the files of a folder."""
    files = patterns.visible(files)
    paths = sorted(filter(is_table, files), key=patterns.natural)
    for kind, log in _LOGS.items():
        if paths and any(map(log.search, files)):
            raise UnsupportedError(
                f"{urls.redact(folder)} holds {kind} table, whose files include rows that were replaced or "
                "deleted. Try `atdata convert`, or name its current files with data_files."
            )
    return [path for path in paths if not is_scratch(path)]


def is_scratch(path: str) -> bool:
    """Spark and Hive keep unfinished work in folders such as `_temporary`."""
    return any(name.startswith("_") and "=" not in name for name in path.split("/")[:-1])


def partitions_of(url: str, root: str | None) -> int:
    """Return how many folders lie between the root and a file, if one is named like `year=2024`."""
    base, top = urls.split_query(url)[0], urls.split_query(root or url)[0].rstrip("/") + "/"
    folders = base[len(top) :].split("/")[:-1] if base.startswith(top) else []
    return len(folders) if any("=" in folder for folder in folders) else 0


def type_of(shards: Sequence[Shard], where: str) -> type | None:
    """Return the one type of all rows, or None unless all shards are tables. This reads their outlines."""
    tables: list[Any] = [shard for shard in shards if isinstance(shard, Table)]
    if not tables or len(tables) < len(shards):
        return None
    from atdata._samples.arrow_types import schema_of_tables

    counts = (map if tables[0].file.local else each)(lambda table: table.count(), tables)
    filled = [table for table, count in zip(tables, counts, strict=True) if count]
    return rebuild(schema_of_tables([(t.outline.schema, t.constants) for t in filled or tables]), where)
