"""`load_dataset`, and the opening of shards for `Dataset`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeVar, overload

from atdata import plugins
from atdata._dataset import above
from atdata._dataset.dataset import Dataset, Location
from atdata._dataset.dataset_dict import DatasetDict
from atdata._dataset.plan import Plan
from atdata._loading import splits
from atdata._loading.finder import Contents, Finder, Found
from atdata._loading.patterns import has_magic, location_of
from atdata._loading.sources import open_source
from atdata._samples.decoder import Decoder
from atdata._samples.rebuild import rebuild
from atdata._shards.manifest import Split
from atdata._storage import urls
from atdata._storage.source import Source
from atdata.errors import ArgumentError

T = TypeVar("T")
Patterns = Location | Sequence[Location]
DataFiles = Patterns | Mapping[str, Patterns]
Options = Mapping[str, Any]


# fmt: off
@overload
def load_dataset(
    path: Location, sample_type: type[T], *, split: str, data_files: DataFiles | None = ...,
    streaming: bool = ..., index: Any = ..., storage_options: Options | None = ...,
    cache: bool | Location | None = ..., offline: bool | None = ...,
) -> Dataset[T]: ...
@overload
def load_dataset(
    path: Location, sample_type: type[T], *, split: None = None, data_files: DataFiles | None = ...,
    streaming: bool = ..., index: Any = ..., storage_options: Options | None = ...,
    cache: bool | Location | None = ..., offline: bool | None = ...,
) -> DatasetDict[T]: ...
@overload
def load_dataset(
    path: Location, sample_type: None = None, *, split: str, data_files: DataFiles | None = ...,
    streaming: bool = ..., index: Any = ..., storage_options: Options | None = ...,
    cache: bool | Location | None = ..., offline: bool | None = ...,
) -> Dataset[Any]: ...
@overload
def load_dataset(
    path: Location, sample_type: None = None, *, split: None = None, data_files: DataFiles | None = ...,
    streaming: bool = ..., index: Any = ..., storage_options: Options | None = ...,
    cache: bool | Location | None = ..., offline: bool | None = ...,
) -> DatasetDict[Any]: ...
def load_dataset(
    path: Location, sample_type: type[Any] | None = None, *, split: str | None = None,
    data_files: DataFiles | None = None, streaming: bool = False, index: Any = None,
    storage_options: Options | None = None, cache: bool | Location | None = None, offline: bool | None = None,
) -> Dataset[Any] | DatasetDict[Any]:
    """Load shards lazily: a `Dataset` with `split`, else a `DatasetDict` of all splits.

    `path` is a shard, a pattern with braces or wildcards, a folder, a URL of any of these, or a name
    such as `@local/digits`. Without `sample_type`, the stored schema gives the type, and with none
    stored the samples are `DictSample`s. `data_files` replaces the detection of splits.
    """
    # fmt: on
    location = location_of(path)
    if is_index_name(os.fspath(path), index):
        if data_files is not None:
            raise ArgumentError(f"{path} is a name in an index, which knows its files. Leave data_files out.")
        named = above.open_name(os.fspath(path), sample_type, split, index, storage_options, cache, offline)
        return DatasetDict(named, streaming=streaming) if split is None else named
    source = open_source(location, storage_options, cache=cache, offline=offline)
    contents = Finder(source, typed=sample_type is not None).find(os.fspath(path), data_files)
    loaded = datasets_of(contents, sample_type, location)
    return DatasetDict(loaded, streaming=streaming) if split is None else splits.choose(loaded, split)


def is_index_name(path: str, index: Any) -> bool:
    """An existing folder such as `@data` is a folder, unless an index has that prefix."""
    first = path.partition("/")[0]
    return path.startswith("@") and (
        index is not None
        or not os.path.exists(first)
        or plugins._first("atdata_index", object, name=first[1:]) is not None
    )


def datasets_of(contents: Contents, sample_type: type | None, location: str) -> dict[str, Dataset[Any]]:
    by_split: dict[str, list[Found]] = {name: [] for name in contents.empty}
    for found in contents.shards:
        by_split.setdefault(found.split, []).append(found)
    where, datasets = urls.redact(location), {}
    for name in splits.in_order(by_split):
        plan = _plan(by_split[name], sample_type, where, contents.empty.get(name))
        datasets[name] = Dataset._of(plan, f"{name} of {where}" if len(by_split) > 1 else where, name)
    return datasets


def _plan(found: Sequence[Found], sample_type: type | None, where: str, empty: Split | None = None) -> Plan:
    runs = [list(run) for _, run in groupby(found, key=lambda item: id(item.stored))]
    stored = [run[0].stored for run in runs] or [empty]
    schemas = [split.schema if split else None for split in stored]
    if sample_type is None and schemas[0] is not None and all(schema == schemas[0] for schema in schemas):
        sample_type = rebuild(schemas[0], f"The manifest of {where}")
    decoders = {codec: Decoder.of(sample_type, codec) for codec in {s.codec if s else None for s in stored}}
    return Plan.chain([
        Plan.of([item.shard for item in run], decoders[split.codec if split else None])
        for run, split in zip(runs or [[]], stored, strict=True)
    ])  # fmt: skip


def open_shards(
    shards: Location | Iterable[Location] | Source,
    sample_type: type | None,
    options: Options | None,
    cache: bool | Location | None,
    offline: bool | None,
) -> Dataset[Any]:
    """Do the work of `Dataset[T](shards)`."""
    typed, given = sample_type is not None, shards if isinstance(shards, Source) else None
    listed: Any = getattr(shards, "urls", None) if given else shards
    many = isinstance(listed, Iterable) and not isinstance(listed, str | bytes)
    locations = [location_of(item, "shards") for item in (listed if many else [listed])]
    if not locations:
        raise ArgumentError("A dataset needs at least one shard.")
    finders: dict[str, Finder] = {}
    found: list[Found] = []
    runs = groupby(locations, key=lambda url: (urls.host(url), bool(given) or _names_one_shard(url)))
    for (host, plain), run in runs:
        group = list(run)
        if host not in finders:
            source = open_source(group[0], options, cache=cache, offline=offline, source=given)
            finders[host] = Finder(source, typed=typed)
        if plain:
            found += finders[host].named([(url, ("train", "it was named")) for url in group])
        else:
            found += [item for url in group for item in finders[host].find(url, detect=False).shards]
    where = splits.some([urls.redact(location) for location in locations], 2)
    return Dataset._of(_plan(found, sample_type, where), where)


def _names_one_shard(location: str) -> bool:
    if not urls.scheme(location):
        return os.path.isfile(location)
    return not has_magic(location) and urls.name(location).lower().endswith((".tar", ".tar.gz"))
