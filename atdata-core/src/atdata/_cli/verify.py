"""`atdata verify`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any

import typer

from atdata._cli import output
from atdata._dataset.dataset import Dataset
from atdata._dataset.splits import datasets_of
from atdata._exporting.preview import counted
from atdata._finding import lists
from atdata._finding.finder import Finder
from atdata._finding.patterns import location_of
from atdata._finding.sources import open_source
from atdata._finding.splits import some
from atdata._load import is_index_name, load_dataset
from atdata._reading.epoch import Epoch
from atdata._reading.options import Options
from atdata._reading.plan import Plan
from atdata._reading.run_step import run_step
from atdata._reading.steps import Step
from atdata._samples.decoder import Decoder
from atdata._shards import verify as shards
from atdata._shards.records import Records
from atdata._shards.shard import Shard
from atdata._shards.table import Table
from atdata._storage import urls
from atdata.errors import AtdataError, MissingFileError, NotInstalledError

_DECODED_AT_ONCE = 256


def verify(path: output.DatasetPath, as_json: output.Json = False, config: output.Config = None) -> None:
    """Read every byte, and report each damaged shard. Exits with 1 if there is one."""
    decoders = dict(chain.from_iterable(_with_decoders(ds._plan) for ds in _datasets(path, config).values()))
    reports = {}
    for shard in output.with_progress("Verifying", list(decoders)):
        decoder = decoders[shard]
        decode = partial(_undecodable, Plan.of([shard], decoder)) if decoder.layout else None
        reports[shard] = (
            _read_through(shard, decoder) if isinstance(shard, Table) else shards.verify(shard, decode)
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


def _with_decoders(plan: Plan) -> Iterator[tuple[Shard, Decoder]]:
    for shard, branch in zip(plan.shards, plan.branch_of_each_shard(), strict=True):
        if parts := getattr(shard, "parts", ()):
            yield from chain.from_iterable(map(_with_decoders, parts))
        else:
            yield shard, branch.decoder


def _read_through(table: Table, decoder: Decoder) -> shards.Report:
    """A file of another format judges its own rows."""
    report, plan, options = shards.Report(), Plan.of([table], decoder), Options(on_error="warn")
    try:
        report.samples = table.count()
        for step in Epoch(plan, options, None).steps():
            report.note(run_step(plan, step, options).skipped)
    except NotInstalledError:
        raise
    except AtdataError as error:
        report.note([str(error)])
    return report


def _undecodable(plan: Plan, records: Records) -> Iterator[str]:
    for start in range(0, len(records), _DECODED_AT_ONCE):
        some_records = records[start : start + _DECODED_AT_ONCE]
        yield from run_step(plan, Step(some_records, 0, len(some_records)), Options(on_error="warn")).skipped


def _print(reports: dict[Shard, shards.Report], damaged: int) -> None:
    for shard, report in reports.items():
        for problem in report.problems:
            output.line(problem.replace(", or skip such samples with on_error='warn'", ""))
        if report.more:
            output.line(f"{shard} has {counted(report.more, 'more problem')}.")
    bare = [shard for shard, report in reports.items() if not report.checksums and not report.problems]
    if tables := [urls.name(str(shard)) for shard in bare if isinstance(shard, Table)]:
        output.line(f"Every row of {some(tables)} can be read. Only its format's own checks apply.", "yellow")
    bare = [shard for shard in bare if not isinstance(shard, Table)]
    if plain := [urls.name(str(shard)) for shard in bare if not shard.compression]:
        output.line(
            f"No checksums in {some(plain)}: the structure is sound, but changed data would go unnoticed. "
            "`atdata offsets` or `atdata convert` adds checksums.",
            "yellow",
        )
    if packed := [urls.name(str(shard)) for shard in bare if shard.compression]:
        output.line(f"No checksums of samples in {some(packed)}, only what the compression has.", "yellow")
    if damaged:
        output.line(f"Damaged: {damaged:,} of {counted(len(reports), 'shard')}.", "bold red")
    else:
        samples = sum(report.samples for report in reports.values())
        output.line(f"OK: {counted(len(reports), 'shard')}, {counted(samples, 'sample')}.", "bold green")
