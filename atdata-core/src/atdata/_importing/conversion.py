"""One conversion: find the files and survey all of them; then write them, and publish once."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, cast

import msgspec
import xxhash

from atdata._dataset.dataset_dict import DatasetDict
from atdata._dataset.write import or_nothing, sharding_of, written_dataset
from atdata._finding.finder import Finder
from atdata._finding.patterns import Location, location_of
from atdata._finding.sources import open_source
from atdata._finding.splits import some
from atdata._importing import jobs
from atdata._importing.discovery import Discovery
from atdata._importing.formats.shards import Copy
from atdata._importing.gathering import found_in, parts_by_split, split_of
from atdata._importing.jobs import Counted
from atdata._importing.parts import Part
from atdata._importing.target import classes_in, for_rows, for_shards
from atdata._publishing.destination import Destination
from atdata._publishing.jobs import check_engine, stage_all
from atdata._publishing.progress import is_shown
from atdata._samples import extensions
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.members import MEMBERS
from atdata._samples.stored_schema import StoredSchema, schema_of
from atdata._shards.manifest import Split
from atdata._storage import urls
from atdata._workers.runner import free_cores
from atdata.errors import ArgumentError, FormatError


class Conversion:
    """Making one reads the whole input, and writes nothing. The arguments are those of `convert`."""

    # fmt: off
    def __init__(
        self, source: Any, dest: Location, *, split: str | None, sample_type: type | None, data_files: Any,
        max_shard_size: int | str, max_shard_samples: int | None, codec: str | None, compression: str | None,
        overwrite: bool, append: bool, resume: bool, storage_options: Mapping[str, Any] | None,
        engine: str, num_workers: int | None, progress: bool | None,
    ) -> None:
        # fmt: on
        self._form = form = sharding_of(max_shard_size, max_shard_samples, compression)
        _check(sample_type, codec, engine, split, num_workers)
        self._sample_type, self._engine, self._shown = sample_type, engine, is_shown(progress)
        discovery = Discovery(storage_options, folder := location_of(dest, "dest"))
        found = found_in(source, split, data_files, discovery)
        self.left_out = discovery.left_out
        there, names = _splits_in(folder, storage_options), set(map(split_of, found))
        others = [stored.schema for name, stored in there.items() if name not in names and stored.schema]
        extended = [stored for name, stored in there.items() if name in names and append]
        neighbours = [*(stored.schema for stored in extended if stored.schema), *others]
        # A job that is resumed on another engine has to be cut alike.
        self._on_cluster = engine != "local" and not resume
        size = jobs.part_size(form, self._on_cluster)
        parts = parts_by_split(found, classes_in(neighbours, "label"), size)
        every = [part for listed in parts.values() for part in listed]
        typed = sample_type and schema_of(layout_of(sample_type))
        job = _job_name(parts, [typed, codec, others]) if resume else None
        self._resume = job is not None
        self._destination = Destination(
            dest, parts, form, overwrite=overwrite, storage_options=storage_options, append=append, job=job
        )
        self._workers = _workers(every) if num_workers is None else num_workers
        self.schema: StoredSchema | None
        if isinstance(every[0], Copy):
            self.parts = {name: list(map(Counted, listed)) for name, listed in parts.items()}
            self.target, self.schema = for_shards(cast(list[Copy], every), sample_type, codec)
        else:
            self.parts, survey = jobs.surveyed(parts, size, engine, self._workers, self._shown)
            if not survey.count or not survey.columns:
                lacking = "columns" if survey.count else "rows"
                files = list(dict.fromkeys(map(str, every)))
                raise FormatError(f"{some(files)}: there are no {lacking} to convert. Check the source.")
            codec = codec or next((stored.codec for stored in extended), None) or "msgpack"
            self.target, self.schema = for_rows(survey, sample_type, codec, neighbours)
        self._destination.check_schema(self.schema)

    def write(self) -> DatasetDict[Any]:
        destination, target = self._destination, self.target
        if not destination.published:
            size = jobs.job_size(self.parts, self._form, self._on_cluster)
            work = [
                job
                for name, parts in self.parts.items()
                for job in jobs.jobs_of(name, parts, size, target, destination, self._resume)
            ]
            with or_nothing(destination, ()):
                entries = stage_all(
                    destination,
                    work,
                    engine=self._engine,
                    num_workers=self._workers if len(work) > 1 else 0,
                    resume=self._resume,
                    shown=self._shown,
                )
                written = {n: Split(entries.get(n, []), target.codec, self.schema) for n in self.parts}
                destination.publish(written, keyed=list(written) if target.keyed else ())
        return written_dataset(destination, self._sample_type)


def _check(sample_type: Any, codec: str | None, engine: str, split: Any, num_workers: Any) -> None:
    """Refuse now what would otherwise fail after the input has been read once."""
    check_engine(engine)
    if split is not None and not (isinstance(split, str) and split):
        raise ArgumentError(f"split must be a name, such as 'train', not {split!r}.")
    if num_workers is not None and (type(num_workers) is not int or num_workers < 0):
        raise ArgumentError(
            f"num_workers must be 0 or more, or None for the free cores, not {num_workers!r}."
        )
    if codec not in (None, MEMBERS):
        extensions.current().sample_codec(str(codec))
    if sample_type is not None:
        if not is_sample_type(sample_type):
            raise ArgumentError(f"sample_type must be a class under @atdata.packable, not {sample_type!r}.")
        schema_of(layout_of(sample_type))


def _splits_in(folder: str, options: Mapping[str, Any] | None) -> Mapping[str, Split]:
    if urls.is_http(folder) or os.path.isfile(folder):  # The destination refuses these.
        return {}
    manifest = Finder(open_source(folder, options, cache=False)).manifest(folder)
    return manifest.splits if manifest else {}


def _workers(parts: list[Part]) -> int:
    """Processes don't pay for a small input, nor for a table in memory, which each would need a copy of."""
    cores = free_cores()
    worth_it = len(parts) > 1 and sum(part.size for part in parts) > 2 * jobs.PART
    return cores if cores > 1 and worth_it and all(part.portable for part in parts) else 0


def _job_name(parts: Mapping[str, list[Part]], options: list[Any]) -> str | None:
    """Return what tells this job from any other, or None if some input has no version to go by."""
    digest = xxhash.xxh3_128(msgspec.json.encode(options))
    for name, listed in parts.items():
        for part in listed:
            if (identity := part.identity()) is None:
                return None
            digest.update(ascii((name, part.size, identity)).encode())
    return f"convert {digest.hexdigest()}"
