"""`atdata cache ls`, `fill` and `clear`."""

from __future__ import annotations

import datetime as dt
from collections import deque
from dataclasses import asdict
from typing import Annotated, Any

import typer

import atdata_cache as cache
from atdata import Dataset, load_dataset
from atdata.errors import ArgumentError, StorageError
from atdata.kit import plan_of
from atdata.kit.files import lists
from atdata.kit.samples import counted, size_text
from atdata.kit.shards import over
from atdata_cache import CachedFile, CachedSource
from atdata_cli._commands import output

app = typer.Typer(help="See, fill and clear the cache of remote shards.", rich_markup_mode=None)

Under = Annotated[
    str | None, typer.Argument(metavar="[URL]", help="Only this dataset, folder or file. Default: all.")
]
Folder = Annotated[
    str | None, typer.Option("--folder", metavar="FOLDER", help="The cache that cache=FOLDER uses.")
]


@app.command()
def ls(url: Under = None, folder: Folder = None, as_json: output.Json = False) -> None:
    """List the cached datasets, or with a URL its files."""
    files = cache.cached_files(url, folder)
    if as_json:
        for file in files:
            output.json_line(asdict(file))
        return
    groups: dict[str, list[CachedFile]] = {}
    for file in files:
        groups.setdefault(file.url if url else file.dataset, []).append(file)
    if groups:
        heads = ["file" if url else "dataset", "files", "cached", "of", "last used"]
        output.table(heads, [_row(*group) for group in groups.items()], numeric=heads[1:4])
    output.line(f"{_amount(files)} cached; the cap is {size_text(cache.size_cap())}.")


def _row(name: str, files: list[CachedFile]) -> tuple[str, ...]:
    used = dt.datetime.fromtimestamp(max(file.used for file in files))
    sizes = sum(file.cached for file in files), sum(file.size for file in files)
    return name, f"{len(files):,}", *map(size_text, sizes), f"{used:%Y-%m-%d %H:%M}"


def _amount(files: list[CachedFile]) -> str:
    return f"{size_text(sum(file.cached for file in files))} in {counted(len(files), 'file')}"


@app.command()
def fill(
    url: Annotated[str, typer.Argument(metavar="URL", help="As given to load_dataset.")],
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Only this split.")] = None,
    folder: Folder = None,
    config: output.Config = None,
) -> None:
    """Download a dataset into the cache, so that it loads offline."""
    loaded = load_dataset(url, split=split, name=config, cache=folder or True)
    datasets = [loaded] if isinstance(loaded, Dataset) else loaded.values()
    shards: list[Any] = [
        s for ds in datasets for s in plan_of(ds).leaves if s.file and isinstance(s.file.source, CachedSource)
    ]
    if not shards:
        raise ArgumentError(f"{lists.redacted(url)} has no remote shards, so there is nothing to cache.")
    size, cap = sum(over(lambda shard: shard.file.info.size or 0, shards)), cache.size_cap()
    if size > cap:
        raise StorageError(
            f"{lists.redacted(url)} holds {size_text(size)}, over the cache's cap of {size_text(cap)}. "
            "Raise ATDATA_CACHE_SIZE, or choose a --split."
        )
    for shard in output.with_progress("Downloading", shards):
        if shard.ours:
            shard.open()  # This fetches its offsets.
        deque(shard.file.stream(), maxlen=0)  # This also mends a damaged copy.
    if missing := [shard for shard in shards if not shard.file.on_disk]:
        raise StorageError(
            f"The cache didn't keep {counted(len(missing), 'shard')}, such as {missing[0]}. "
            "Free some disk space, or raise ATDATA_CACHE_SIZE."
        )
    output.line(f"Cached {counted(len(shards), 'shard')}{f', {size_text(size)}' if size else ''}.")


@app.command()
def clear(url: Under = None, folder: Folder = None) -> None:
    """Remove a dataset from the cache, or everything."""
    output.line(f"Removed {_amount(cache.clear(url, folder))}.")
