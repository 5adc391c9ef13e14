"""`atdata verify`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any, cast

import typer

from atdata import Dataset, load_dataset
from atdata.errors import AtdataError, MissingFileError, NotInstalledError
from atdata.kit import Part, Plan, plan_of, scan
from atdata.kit.files import Finder, datasets_of, is_index_name, lists, location_of, open_source, some, urls
from atdata.kit.reading import Options, Step, ViewBlock
from atdata.kit.samples import Decoder, counted
from atdata.kit.shards import Records, Shard
from atdata_cli import _verifying as shards
from atdata_cli._commands import output

_DECODED_AT_ONCE = 256


def verify(path: output.DatasetPath, as_json: output.Json = False, config: output.Config = None) -> None:
    """Read every byte, and report each damaged shard. Exits with 1 if there is one."""
    decoders = dict(
        chain.from_iterable(_with_decoders(plan_of(ds)) for ds in _datasets(path, config).values())
    )
    reports = {}
    for shard in output.with_progress("Verifying", list(decoders)):
        decoder = decoders[shard]
        decode = partial(_undecodable, Plan.of([shard], decoder)) if decoder.layout else None
        reports[shard] = (
            shards.verify(cast(Shard, shard), decode) if shard.streamable else _read_through(shard, decoder)
        )
    damaged = sum(bool(report.problems) for report in reports.values())
    if as_json:
        listed = [{"path": str(shard), **asdict(report)} for shard, report in reports.items()]
        output.json_line({"path": lists.redacted(path), "ok": not damaged, "shards": listed})
    else:
        _print(reports, damaged)
    raise typer.Exit(1 if damaged else 0)


def _datasets(path: str, config: str | None) -> dict[str, Dataset[Any]]:
    try:
        return load_dataset(path, name=config)
    except MissingFileError:
        # A shard that the manifest lists is gone. That is damage, and the others may have some too.
        location = location_of(path)
        finder = Finder(open_source(location))
        chosen = config is not None or is_index_name(path, None)
        manifest = None if chosen else finder.manifest(location, certain=False)
        if manifest is None:
            raise
        return datasets_of(finder.from_manifest(location, manifest, None), None, location)


def _with_decoders(plan: Plan) -> Iterator[tuple[Part, Decoder]]:
    for shard, branch in zip(plan.shards, plan.branch_of_each_shard(), strict=True):
        if parts := shard.children:
            yield from chain.from_iterable(map(_with_decoders, parts))
        else:
            yield shard, branch.decoder


def _read_through(part: Part, decoder: Decoder) -> shards.Report:
    """A file of another format judges its own rows."""
    report = shards.Report()
    try:
        report.samples = part.count()
        for block in scan(Plan.of([part], decoder), on_error="warn", seed=0):
            report.note(block.skipped)
    except NotInstalledError:
        raise
    except AtdataError as error:
        report.note([str(error)])
    return report


def _undecodable(plan: Plan, records: Records) -> Iterator[str]:
    for start in range(0, len(records), _DECODED_AT_ONCE):
        some_records = records[start : start + _DECODED_AT_ONCE]
        yield from ViewBlock(plan, Step(some_records, 0, len(some_records)), Options(on_error="warn")).skipped


def _print(reports: dict[Part, shards.Report], damaged: int) -> None:
    for shard, report in reports.items():
        for problem in report.problems:
            output.line(problem.replace(", or skip such samples with on_error='warn'", ""))
        if report.more:
            output.line(f"{shard} has {counted(report.more, 'more problem')}.")
    bare = [shard for shard, report in reports.items() if not report.checksums and not report.problems]
    if tables := [urls.name(str(shard)) for shard in bare if not shard.streamable]:
        output.line(f"Every row of {some(tables)} can be read. Only its format's own checks apply.", "yellow")
    bare = [shard for shard in bare if shard.streamable]
    if plain := [urls.name(str(shard)) for shard in bare if not shard.in_blocks]:
        output.line(
            f"No checksums in {some(plain)}: the structure is sound, but changed data would go unnoticed. "
            "`atdata offsets` or `atdata convert` adds checksums.",
            "yellow",
        )
    if packed := [urls.name(str(shard)) for shard in bare if shard.in_blocks]:
        output.line(f"No checksums of samples in {some(packed)}, only what the compression has.", "yellow")
    if damaged:
        output.line(f"Damaged: {damaged:,} of {counted(len(reports), 'shard')}.", "bold red")
    else:
        samples = sum(report.samples for report in reports.values())
        output.line(f"OK: {counted(len(reports), 'shard')}, {counted(samples, 'sample')}.", "bold green")
