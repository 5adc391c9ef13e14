"""`atdata offsets`."""

from __future__ import annotations

import typer

from atdata import load_dataset
from atdata.errors import ArgumentError, ShardError
from atdata.kit import plan_of
from atdata.kit.files import each, lists, some, urls
from atdata.kit.samples import counted
from atdata.kit.shards import Shard, add_columns, counting
from atdata_cli._commands import output
from atdata_cli._noted_counts import NotedCounts

_AT_ONCE = 4


def offsets(path: output.DatasetPath) -> None:
    """Write offsets, checksums and columns beside plain tars, so that no reader has to find them."""
    leaves = (leaf for dataset in load_dataset(path).values() for leaf in plan_of(dataset).leaves)
    shards = list({leaf.file.url: leaf for leaf in leaves if isinstance(leaf, Shard)}.values())
    if not shards:
        raise ArgumentError(f"{lists.redacted(path)} has no tar shards, and only those have offsets.")
    results, noted = each(_added, shards, _AT_ONCE), NotedCounts()
    counts, compressed, damaged = [], [], 0
    for shard in output.with_progress("Reading", shards):
        try:
            count = next(results)
        except ShardError as error:
            output.remark("error", str(error))
            damaged += 1
            continue
        if count is None:
            compressed += [] if shard.stored_offsets() is not None else [urls.name(str(shard))]
            continue
        counts.append(count)
        for name, said in noted.of(shard.file).items():
            if said != count:
                output.remark(
                    "warning", f"{shard} holds {counted(count, 'sample')}, but {name} says {said:,}."
                )
    before = len(shards) - len(counts) - len(compressed) - damaged
    output.line(
        f"Wrote the offsets of {counted(len(counts), 'shard')}, {counted(sum(counts), 'sample')}"
        + (f"; {before:,} had them already." if before else ".")
    )
    if counts:
        output.remark("note", "Checkpoints that were saved from these shards before now won't resume.")
    if compressed:
        output.remark(
            "error",
            f"Offsets can't be added to {some(compressed)}: another program's compressed shard can only be "
            "read from its start. Rewrite it with `atdata convert`.",
        )
    raise typer.Exit(1 if damaged or compressed else 0)


def _added(shard: Shard) -> int | None:
    """Return the number of samples, or None if the shard has offsets or can't have any."""
    if (stored := shard.stored_offsets()) is not None or shard.compression:
        if stored is not None and stored.problem:
            raise ShardError(stored.problem)
        if stored is not None:
            add_columns(shard)
        return None
    # Begun first, so that a place that can't be written to costs no download.
    with shard.file.source.create(urls.offsets_of(shard.file.url)) as out:
        found = shard.offsets() if shard.entry else counting.scan(shard.file, None, checksums=True)
        if found.problem:
            raise ShardError(found.problem)
        out.write(found.dump())
    add_columns(Shard(shard.file, None, shard.entry))
    return len(found)
