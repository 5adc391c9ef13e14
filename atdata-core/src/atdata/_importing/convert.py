"""`convert`: find the files, survey all of them, write them, and publish once."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar, cast, overload

from atdata._dataset.dataset import Dataset
from atdata._dataset.dataset_dict import DatasetDict
from atdata._dataset.write import or_nothing, shard_format, written_dataset
from atdata._finding.finder import Finder
from atdata._finding.patterns import Location, location_of
from atdata._finding.splits import some
from atdata._importing import jobs
from atdata._importing.discovery import Discovery, Located
from atdata._importing.formats import in_memory
from atdata._importing.formats.shards import Copy
from atdata._importing.importer import Importer
from atdata._importing.inputs import Input
from atdata._importing.jobs import Bundle
from atdata._importing.parts import Part, Rows, parts_of
from atdata._importing.survey import Survey
from atdata._importing.target import for_rows, for_shards
from atdata._publishing.destination import Destination
from atdata._samples import extensions
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.schema import Schema, schema_of
from atdata._shards.manifest import ShardEntry, Split
from atdata.errors import ArgumentError, FormatError

T = TypeVar("T")
_LARGEST_PART = 1_000_000_000


# fmt: off
@overload
def convert(
    source: Any, dest: Location, *, split: str | None = ..., sample_type: type[T],
    max_shard_size: int | str = ..., max_shard_samples: int | None = ..., codec: str | None = ...,
    compression: str | None = ..., overwrite: bool = ..., storage_options: Mapping[str, Any] | None = ...,
    engine: str = ..., progress: bool | None = ...,
) -> DatasetDict[T]: ...
@overload
def convert(
    source: Any, dest: Location, *, split: str | None = ..., sample_type: None = None,
    max_shard_size: int | str = ..., max_shard_samples: int | None = ..., codec: str | None = ...,
    compression: str | None = ..., overwrite: bool = ..., storage_options: Mapping[str, Any] | None = ...,
    engine: str = ..., progress: bool | None = ...,
) -> DatasetDict[Any]: ...
def convert(
    source: Any, dest: Location, *, split: str | None = None, sample_type: type[Any] | None = None,
    max_shard_size: int | str = "256MB", max_shard_samples: int | None = None, codec: str | None = None,
    compression: str | None = None, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None,
    engine: str = "local", progress: bool | None = None,
) -> DatasetDict[Any]:
    """Turn data of another format into shards, all or nothing, and return the dataset that is now in `dest`.

    `source` is a file, a folder, a pattern or a URL; a DataFrame, a `datasets.Dataset`, an Arrow table or a
    list of dicts; a list of these; or a mapping of split to any of that. Without `split`, the files' names
    give the splits. Without `sample_type`, the whole input gives the type. Tar shards are copied byte for
    byte. `engine="ray"` does the work in Ray tasks. `progress=None` shows a bar if stderr is a terminal.
    """
    # fmt: on
    form = shard_format(max_shard_size, max_shard_samples, compression)
    _check(sample_type, codec, engine, split)
    shown = bool(sys.stderr and sys.stderr.isatty()) if progress is None else progress
    # Each job ends on a shard that is not full, so a job is worth several.
    size = None if engine == "local" else min(4 * form.max_size, _LARGEST_PART)
    parts = _parts(source, split, Discovery(storage_options, location_of(dest, "dest")), size)
    destination = Destination(dest, parts, form, overwrite=overwrite, storage_options=storage_options)
    bundles = [bundle for name, found in parts.items() for bundle in jobs.bundles_of(name, found, size)]
    every = [part for bundle in bundles for part in bundle.parts]
    schema: Schema | None
    if isinstance(every[0], Copy):
        target, schema = for_shards(cast(list[Copy], every), sample_type, codec)
    else:
        bundles, survey = _surveyed(bundles, engine, shown)
        target, schema = for_rows(survey, sample_type, codec or "msgpack", _neighbour(destination, parts))
    destination.check_schema(schema)
    writes, counts = [], Counter[str]()
    for number, bundle in enumerate(bundles):
        writes.append(partial(jobs.write, bundle, target, destination, number, counts[bundle.split]))
        counts[bundle.split] += sum(bundle.counts)
    with or_nothing(destination, ()):
        entries: dict[str, list[ShardEntry]] = {name: [] for name in parts}
        for bundle, written in zip(bundles, jobs.run(engine, writes, "Writing shards", shown), strict=True):
            entries[bundle.split] += written
        destination.publish({name: Split(shards, target.codec, schema) for name, shards in entries.items()})
    return written_dataset(destination, sample_type)


def _check(sample_type: Any, codec: str | None, engine: str, split: Any) -> None:
    """Refuse now what would otherwise fail after the input has been read once."""
    if engine not in jobs.ENGINES:
        raise ArgumentError(f"engine must be {' or '.join(map(repr, jobs.ENGINES))}, not {engine!r}.")
    if split is not None and not (isinstance(split, str) and split):
        raise ArgumentError(f"split must be a name, such as 'train', not {split!r}.")
    if codec is not None:
        extensions.current().sample_codec(codec)
    if sample_type is not None:
        if not is_sample_type(sample_type):
            raise ArgumentError(f"sample_type must be a class under @atdata.packable, not {sample_type!r}.")
        schema_of(layout_of(sample_type))


def _parts(source: Any, split: str | None, discovery: Discovery, size: int | None) -> dict[str, list[Part]]:
    """Return the parts of each split, in the order given."""
    if isinstance(source, Mapping) and split is not None:
        raise ArgumentError("source is a mapping, which names its splits. Leave out split.")
    named = source.items() if isinstance(source, Mapping) else [(split, source)]
    items = [item for name, given in named for item in _items(given, name and str(name), discovery)]
    # An importer gets all its files at once: classes of pictures are numbered across splits.
    inputs: dict[int, tuple[Importer, dict[tuple[str, str], Input]]] = {}
    order: dict[int, int] = {}
    placed: list[tuple[int, str, Part]] = []
    for number, (first, second) in enumerate(items):
        if isinstance(first, Importer) and isinstance(second, Input):
            inputs.setdefault(id(first), (first, {}))[1].setdefault((second.split, second.file.url), second)
            order[id(second)] = number
        else:
            placed.append((number, cast(str, first), cast(Part, second)))
    for importer, files in inputs.values():
        found = parts_of(importer, list(files.values()), size)
        placed += [(order[id(given)], given.split, part) for given, part in found]
    if not placed:
        raise ArgumentError("source holds nothing to convert. Give a file, a folder, a pattern or a table.")
    if len({isinstance(part, Copy) for _, _, part in placed}) > 1:
        raise ArgumentError("source has tar shards, which are copied, and other formats. Convert them apart.")
    parts: dict[str, list[Part]] = {}
    for _, name, part in sorted(placed, key=lambda entry: entry[0]):
        parts.setdefault(name, []).append(part)
    return parts


def _items(source: Any, split: str | None, discovery: Discovery) -> list[Located | tuple[str, Rows]]:
    if isinstance(source, str | os.PathLike):
        return [*discovery.find(source, split)]
    if (part := in_memory.part_of(source)) is not None:
        return [(split or "train", part)]
    if isinstance(source, list | tuple):
        return [item for given in source for item in _items(given, split, discovery)]
    remedy = "it" if isinstance(source, Dataset) else "samples that can be read only once"
    raise ArgumentError(
        "source must be a path, a URL, a DataFrame, a datasets.Dataset, an Arrow table or a list of dicts, "
        f"not a {type(source).__name__}. To write {remedy}, use write_dataset."
    )


def _surveyed(bundles: list[Bundle], engine: str, shown: bool) -> tuple[list[Bundle], Survey]:
    results = jobs.run(engine, [partial(jobs.survey, bundle) for bundle in bundles], "Finding types", shown)
    whole = Survey()
    for _, survey in results:
        whole.merge(survey)
    if not whole.count or not whole.columns:
        names = list(dict.fromkeys(str(part) for bundle in bundles for part in bundle.parts))
        lacking = "columns" if whole.count else "rows"
        raise FormatError(f"{some(names)}: there are no {lacking} to convert. Check the source.")
    return [bundle for bundle, _ in results], whole


def _neighbour(destination: Destination, replaced: Mapping[str, Any]) -> Schema | None:
    manifest = Finder(destination.source).manifest(destination.folder)
    kept = [split for name, split in manifest.splits.items() if name not in replaced] if manifest else []
    return next((split.schema for split in kept if split.schema), None)
