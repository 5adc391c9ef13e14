"""Datasets to and from Ray Data. It needs the extra `ray`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from atdata import Dataset, DatasetDict
from atdata.errors import ArgumentError, require
from atdata.kit import Destination
from atdata.kit.files import Location, parse_size
from atdata.kit.samples import Decoder
from atdata.kit.writing import sharding_of, written_dataset

if TYPE_CHECKING:
    import ray.data

__all__ = ["read", "write"]

T = TypeVar("T")


def read(dataset: Dataset[Any], block_size: int | str = "128MB") -> ray.data.Dataset:
    """Return the samples of `dataset`, in order, as a lazy Ray dataset with a column for each field.

    Each task reads about `block_size` of stored samples, so a large shard is shared by several. The functions
    of `map` and of a lazy `filter` run in the tasks. Arrays become tensor columns.
    """
    if not isinstance(dataset, Dataset):
        remedy = " Choose one of its splits." if isinstance(dataset, DatasetDict) else ""
        raise ArgumentError(f"atdata.ray.read takes a Dataset, not a {type(dataset).__name__}.{remedy}")
    size = parse_size(block_size, "block_size")
    require("ray.data", extra="ray", purpose="atdata.ray")
    from atdata_ray import _source as source

    return source.read(dataset, size)


def write(
    ray_dataset: ray.data.Dataset | Mapping[str, ray.data.Dataset],
    path: Location,
    sample_type: type[T],
    *,
    split: str = "train",
    max_shard_size: int | str = "256MB",
    max_shard_samples: int | None = None,
    codec: str = "msgpack",
    compression: str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> DatasetDict[T]:
    """Write the rows of `ray_dataset` as samples of `sample_type`, all or nothing, as `write_dataset` does.

    `ray_dataset` may also be a mapping of split to Ray dataset. Tasks write the shards, so every node must
    reach `path`. One manifest is published at the end, and lists each row once, however often Ray had to
    retry a task. `split`, `max_shard_size`, `max_shard_samples`, `codec`, `compression`, `overwrite` and
    `storage_options` are as in `write_dataset`.
    """
    ray_data = require("ray.data", extra="ray", purpose="atdata.ray")
    from atdata_ray._sink import stage

    parts = dict(ray_dataset) if isinstance(ray_dataset, Mapping) else {split: ray_dataset}
    if not parts or not all(isinstance(part, ray_data.Dataset) for part in parts.values()):
        raise ArgumentError(
            "atdata.ray.write takes a ray.data.Dataset, or a mapping of split to one. "
            "Write other samples with atdata.write_dataset."
        )
    cls = Decoder.of(sample_type).sample_type
    form = sharding_of(max_shard_size, max_shard_samples, compression)
    destination = Destination(path, parts, form, overwrite=overwrite, storage_options=storage_options)
    try:
        destination.publish(
            {name: stage(part, destination, name, cls, codec) for name, part in parts.items()}
        )
    except BaseException:
        destination.discard()
        raise
    return written_dataset(destination, cls)
