"""`atdata convert`."""

from __future__ import annotations

import importlib
import os
import re
import sys
from functools import partial, reduce
from typing import Annotated, Any, cast

import typer

from atdata.errors import ArgumentError
from atdata.kit import plan_of
from atdata.kit.files import urls
from atdata.kit.samples import counted, is_sample_type, size_text
from atdata_cli._commands import output

_DATA_FILES = "pass data_files", "pass --data-files"


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def convert(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE", help="Files, patterns, folders or URLs to read.")
    ],
    dest: Annotated[str, typer.Argument(metavar="DEST", help="The folder or URL to write shards to.")],
    split: Annotated[str | None, _option("NAME", "Put all in this split, whatever the files' names.")] = None,
    max_shard_size: Annotated[str, _option("SIZE", "The largest size of a shard.")] = "256MB",
    max_shard_samples: Annotated[int | None, _option("N", "The most samples in a shard.")] = None,
    compression: Annotated[str | None, _option("NAME", "Compress the shards: gzip or zstd.")] = None,
    codec: Annotated[str | None, _option("NAME", "Store samples as msgpack (default), json or cbor.")] = None,
    sample_type: Annotated[
        str | None,
        _option("MODULE:CLASS", "A packable class to use in place of the inferred type.", "--type"),
    ] = None,
    engine: Annotated[str, _option("local|ray", "Where the work runs.", "--engine")] = "local",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace splits that DEST holds.")] = False,
    append: Annotated[bool, typer.Option("--append", help="Add to splits that DEST holds.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep finished work, and go on from a stopped run's.")
    ] = False,
    num_workers: Annotated[int | None, _option("N", "Processes to use. By default the free cores.")] = None,
    data_files: Annotated[
        list[str] | None, _option("[SPLIT=]PATTERN", "Take these files below the folder SOURCE. Repeatable.")
    ] = None,
    on_error: Annotated[str, _option("raise|warn", "With warn, leave out bad files and rows.")] = "raise",
    header: Annotated[
        str | None, _option("yes|no|NAMES", "Whether a CSV file has a header, or its names, with commas.")
    ] = None,
    skip_rows: Annotated[
        list[int] | None, _option("LINE", "Leave out this line of each CSV file. Repeatable.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what was found, and write nothing.")
    ] = False,
) -> None:
    """Turn JSON Lines, CSV, Parquet, pictures and more into shards."""
    from atdata_convert.planning import Conversion, summary  # The other commands start sooner.

    conversion = Conversion(
        sources[0] if len(sources) == 1 else sources,
        dest,
        split=split,
        sample_type=None if sample_type is None else _imported(sample_type),
        max_shard_size=max_shard_size,
        max_shard_samples=max_shard_samples,
        codec=codec,
        compression=compression,
        overwrite=overwrite,
        engine=engine,
        data_files=_by_split(data_files, split) if data_files else None,
        num_workers=num_workers,
        append=append,
        resume=resume,
        storage_options=None,
        progress=None,
        on_error=cast(Any, on_error),
        header=header and {"yes": True, "no": False}.get(header, header.split(",")),
        skip_rows=skip_rows,
    )
    for text in summary(conversion):
        (output.line if dry_run else partial(output.remark, "note"))(text)
    for text in conversion.left_out:
        (output.line if dry_run else partial(output.remark, "warning"))(text.replace(*_DATA_FILES))
    if dry_run:
        return
    written = conversion.write()
    output.line(f"{urls.redact(dest)} now holds:")
    rows = []
    for name, dataset in written.items():
        plan = plan_of(dataset)
        size = sum((s.entry.size if s.entry else s.file and s.file.info.size) or 0 for s in plan.shards)
        samples = counted(plan.rows.count(), "sample") if plan.listed else ""
        rows.append((name, samples, counted(len(plan.shards), "shard"), size_text(size)))
    output.table(None, rows)


def _by_split(given: list[str], split: str | None) -> dict[str, list[str]] | list[str]:
    """A pattern that starts with a folder such as lang=en is written as ./lang=en."""
    named = [re.fullmatch(r"([\w-]+)=(.+)", text) for text in given]
    if not any(named):
        return given
    patterns: dict[str, list[str]] = {}
    for text, found in zip(given, named, strict=True):
        patterns.setdefault(found[1] if found else split or "train", []).append(found[2] if found else text)
    return patterns


def _imported(reference: str) -> type:
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise ArgumentError(f"--type takes module:Class, as in my_types:Review, not {reference!r}.")
    module = module.removesuffix(".py") if os.path.isfile(module) else module
    sys.path.insert(0, os.getcwd())  # As under `python -m`, which a console script doesn't get.
    try:
        found = reduce(getattr, name.split("."), importlib.import_module(module))
    except Exception as error:
        raise ArgumentError(
            f"--type {reference} can't be imported ({type(error).__name__}: {error}). "
            "The module must be installed, or lie in the current folder."
        ) from error
    if not is_sample_type(found):
        raise ArgumentError(
            f"--type {reference} is no sample type. Decorate the class with @atdata.packable."
        )
    return found
