"""One conversion: find the files and survey all of them; then write them, and publish once."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, cast

import msgspec
import xxhash

from atdata import DatasetDict
from atdata.errors import ArgumentError, FormatError, SchemaError
from atdata.kit import Destination, Runner, Written, write_parts
from atdata.kit.files import Finder, Location, location_of, open_source, some, urls
from atdata.kit.reading import OnError, Options, cluster_for, free_cores, runner_for
from atdata.kit.samples import (
    MEMBERS,
    StoredSchema,
    extensions,
    is_sample_type,
    layout_of,
    rebuild,
    schema_of,
)
from atdata.kit.shards import Split
from atdata.kit.writing import is_shown, sharding_of
from atdata_convert import _jobs as jobs
from atdata_convert._discovery import Discovery
from atdata_convert._formats.shards import Copy
from atdata_convert._gathering import found_in, parts_by_split, split_of
from atdata_convert._inputs import TableOptions
from atdata_convert._jobs import Counted
from atdata_convert._parts import Part
from atdata_convert._target import classes_in, for_rows, for_shards


class Conversion:
    """Making one reads the whole input, and writes nothing. The arguments are those of `convert`."""

    # fmt: off
    def __init__(
        self, source: Any, dest: Location, *, split: str | None, sample_type: type | None, data_files: Any,
        max_shard_size: int | str, max_shard_samples: int | None, codec: str | None, compression: str | None,
        overwrite: bool, append: bool, resume: bool, storage_options: Mapping[str, Any] | None,
        engine: str, num_workers: int | None, progress: bool | None, on_error: OnError, header: Any,
        skip_rows: Any,
    ) -> None:
        # fmt: on
        self._form = form = sharding_of(max_shard_size, max_shard_samples, compression)
        self._cluster = cluster_for(engine)
        _check(sample_type, codec, split, num_workers)
        self._sample_type, self._shown = sample_type, is_shown(progress)
        strict, table = Options(on_error=on_error).on_error == "raise", TableOptions.of(header, skip_rows)
        discovery = Discovery(storage_options, folder := location_of(dest, "dest"), table)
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
        job = _job_name(parts, [typed, codec, others, table]) if resume else None

        self._destination = Destination(
            dest, parts, form, overwrite=overwrite, storage_options=storage_options, append=append, job=job
        )
        self._workers = _workers(every) if num_workers is None else num_workers
        self.schema: StoredSchema | None
        if isinstance(every[0], Copy):
            self.parts = {name: list(map(Counted, listed)) for name, listed in parts.items()}
            self.target, self.schema = for_shards(cast(list[Copy], every), sample_type, codec)
        else:
            self.parts, survey = jobs.surveyed(parts, size, self._runner(), self._shown)
            if strict or not survey.count:
                survey.problems.refuse()
            if count := survey.problems.count:
                self.left_out.append(f"Left out {count:,} of the files and rows:\n{survey.problems}")
            if not survey.count or not survey.columns:
                lacking = "columns" if survey.count else "rows"
                files = list(dict.fromkeys(map(str, every)))
                raise FormatError(f"{some(files)}: there are no {lacking} to convert. Check the source.")
            codec = codec or next((stored.codec for stored in extended), None) or "msgpack"
            self.target, self.schema = for_rows(survey, sample_type, codec, neighbours, bool(extended))
        self._destination.check_schema(self.schema)
        for name in parts if append else ():
            if self._destination.fit(name, rebuild(self.schema) if self.schema else dict, {}).changes:
                raise SchemaError(
                    f"The split '{name}' of {self._destination} has another type or other classes than these "
                    "shards, which are copied byte for byte. Append with "
                    "write_dataset(load_dataset(source), ...)."
                )

    def _runner(self, jobs: int = 2) -> Runner:
        return self._cluster or runner_for(self._workers if jobs > 1 else 0, ahead=4, balanced=1)

    def write(self) -> DatasetDict[Any]:
        target, size = self.target, jobs.job_size(self.parts, self._form, self._on_cluster)
        written = Written(target.codec, self.schema, keyed=target.keyed, given=self._has_given_keys())
        work = {name: jobs.jobs_of(parts, size, target, written) for name, parts in self.parts.items()}
        runner = self._runner(sum(map(len, work.values())))
        return write_parts(
            work, self._destination, runner, progress=self._shown, sample_type=self._sample_type
        )

    def _has_given_keys(self) -> bool:
        copies = [c.part for parts in self.parts.values() for c in parts if isinstance(c.part, Copy)]
        return any(copy.shard.numbering is None for copy in copies) if copies else self.target.keyed


def _check(sample_type: Any, codec: str | None, split: Any, num_workers: Any) -> None:
    """Refuse now what would otherwise fail after the input has been read once."""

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
