"""`load_dataset`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, overload

from atdata import _forwarded, plugins
from atdata._dataset.dataset import Dataset
from atdata._dataset.dataset_dict import DatasetDict
from atdata._dataset.splits import choose, datasets_of
from atdata._finding import lists
from atdata._finding.patterns import Location, location_of
from atdata._finding.plans import finders, narrowed
from atdata._finding.suffixes import Suffixes
from atdata._storage import urls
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
    cache: bool | Location | None = ..., offline: bool | None = ..., name: str | None = ...,
) -> Dataset[T]: ...
@overload
def load_dataset(
    path: Location, sample_type: type[T], *, split: None = None, data_files: DataFiles | None = ...,
    streaming: bool = ..., index: Any = ..., storage_options: Options | None = ...,
    cache: bool | Location | None = ..., offline: bool | None = ..., name: str | None = ...,
) -> DatasetDict[T]: ...
@overload
def load_dataset(
    path: Location, sample_type: None = None, *, split: str, data_files: DataFiles | None = ...,
    streaming: bool = ..., index: Any = ..., storage_options: Options | None = ...,
    cache: bool | Location | None = ..., offline: bool | None = ..., name: str | None = ...,
) -> Dataset[Any]: ...
@overload
def load_dataset(
    path: Location, sample_type: None = None, *, split: None = None, data_files: DataFiles | None = ...,
    streaming: bool = ..., index: Any = ..., storage_options: Options | None = ...,
    cache: bool | Location | None = ..., offline: bool | None = ..., name: str | None = ...,
) -> DatasetDict[Any]: ...
def load_dataset(
    path: Location, sample_type: type[Any] | None = None, *, split: str | None = None,
    data_files: DataFiles | None = None, streaming: bool = False, index: Any = None,
    storage_options: Options | None = None, cache: bool | Location | None = None, offline: bool | None = None,
    name: str | None = None,
) -> Dataset[Any] | DatasetDict[Any]:
    """Load shards lazily: a `Dataset` with `split`, else a `DatasetDict` of all splits.

    Args:
        path: A shard, a Parquet file, a pattern with braces or wildcards, a folder, a URL of any of these,
            `hf://datasets/org/name`, or a name such as `@local/digits`.
        sample_type: The samples' class. By default the stored one, or else `DictSample`.
        split: A name, a slice such as "train[:10%]", or a sum such as "train+test".
        data_files: Patterns below `path`, or a mapping of split to them, in place of detecting splits.
        streaming: Only recorded, in `DatasetDict.streaming`. Every dataset is lazy.
        index: The index in which to look a name up, in place of the one that its prefix gives.
        storage_options: Credentials and settings for a URL's store, such as the arguments of s3fs.
        cache: True, or a folder, keeps remote data on disk as it is read.
        offline: Read from the cache alone. By default, `ATDATA_OFFLINE` decides.
        name: A configuration of the dataset's card.
    """
    # fmt: on
    location = location_of(path)
    if is_index_name(os.fspath(path), index):
        if data_files is not None or name is not None:
            option = "data_files" if name is None else "name"
            raise ArgumentError(f"{path} is a name in an index, which knows its files. Leave {option} out.")
        open_name = _forwarded.module("names", f"Loading {path}").open_name
        named: Any = open_name(os.fspath(path), sample_type, split, index, storage_options, cache, offline)
        return DatasetDict(named, streaming=streaming) if split is None else named
    if isinstance(sample_type, str):
        raise ArgumentError(f"sample_type must be a class. For a configuration, pass name={sample_type!r}.")
    if not isinstance(name, str | None):
        raise ArgumentError(f"name must be that of a configuration, as a str, not {name!r}.")
    suffixes = Suffixes()
    finder_for = finders(storage_options, cache, offline, suffixes, sample_type is not None)
    contents = lists.find(os.fspath(path), data_files, name, finder_for, suffixes)
    if isinstance(split, str):
        contents = narrowed(contents, split)
    if len(parts := lists.parts_of(os.fspath(path), suffixes)) > 1:
        location = "::".join(map(urls.redact, parts))
    loaded = datasets_of(contents, sample_type, location)
    return DatasetDict(loaded, streaming=streaming) if split is None else choose(loaded, split)


def is_index_name(path: str, index: Any) -> bool:
    """An existing folder such as `@data` is a folder, unless an index has that prefix."""
    first = path.partition("/")[0]
    return path.startswith("@") and (
        index is not None
        or not os.path.exists(first)
        or plugins._first("atdata_index", object, name=first[1:]) is not None
    )
