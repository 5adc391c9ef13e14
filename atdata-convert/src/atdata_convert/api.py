"""The public function `convert`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, overload

from atdata import DatasetDict
from atdata.kit.files import Location
from atdata.kit.hooks import warn
from atdata.kit.reading import OnError
from atdata_convert._conversion import Conversion

T = TypeVar("T")


# fmt: off
@overload
def convert(
    source: Any, dest: Location, *, split: str | None = ..., sample_type: type[T],
    max_shard_size: int | str = ..., max_shard_samples: int | None = ..., codec: str | None = ...,
    compression: str | None = ..., overwrite: bool = ..., storage_options: Mapping[str, Any] | None = ...,
    engine: str = ..., progress: bool | None = ...,
    data_files: Any = ..., num_workers: int | None = ..., append: bool = ..., resume: bool = ...,
    on_error: OnError = ..., header: bool | Sequence[str] | None = ...,
    skip_rows: int | Sequence[int] | None = ...,
) -> DatasetDict[T]: ...
@overload
def convert(
    source: Any, dest: Location, *, split: str | None = ..., sample_type: None = None,
    max_shard_size: int | str = ..., max_shard_samples: int | None = ..., codec: str | None = ...,
    compression: str | None = ..., overwrite: bool = ..., storage_options: Mapping[str, Any] | None = ...,
    engine: str = ..., progress: bool | None = ...,
    data_files: Any = ..., num_workers: int | None = ..., append: bool = ..., resume: bool = ...,
    on_error: OnError = ..., header: bool | Sequence[str] | None = ...,
    skip_rows: int | Sequence[int] | None = ...,
) -> DatasetDict[Any]: ...
def convert(
    source: Any, dest: Location, *, split: str | None = None, sample_type: type[Any] | None = None,
    max_shard_size: int | str = "256MB", max_shard_samples: int | None = None, codec: str | None = None,
    compression: str | None = None, overwrite: bool = False, storage_options: Mapping[str, Any] | None = None,
    engine: str = "local", progress: bool | None = None,
    data_files: Any = None, num_workers: int | None = None, append: bool = False, resume: bool = False,
    on_error: OnError = "raise", header: bool | Sequence[str] | None = None,
    skip_rows: int | Sequence[int] | None = None,
) -> DatasetDict[Any]:
    """Turn data of another format into shards, all or nothing, and return the dataset that is now in `dest`.

    `source` is a file, a folder, a pattern or a URL; a DataFrame, a `datasets.Dataset`, an Arrow table or a
    list of dicts; a list of these; or a mapping of split to any of that. Without `split`, the files' names
    give the splits. Without `sample_type`, the whole input gives the type. Tar shards are copied byte for
    byte. `engine="ray"` does the work in Ray tasks. `progress=None` shows a bar if stderr is a terminal.

    `data_files` names the files below a folder, as in `load_dataset`. `num_workers=None` uses the free cores.
    `append=True` adds to the splits that are there. `resume=True` keeps what a stopped run, which had it too,
    finished of the same input.

    One error names all files and rows that can't be read. With `on_error="warn"` they are left out. For CSV,
    `header` says whether the first row has the names, or gives them. `skip_rows` is a number of lines at the
    top, or a list of line numbers, to leave out.

    `max_shard_size`, `max_shard_samples`, `codec`, `compression` and `overwrite` are as in `write_dataset`.
    By default tar shards keep their codec, an append takes the split's, and all else gets msgpack.
    `storage_options` serve the source and the destination alike.
    """
    conversion = Conversion(
        source, dest, split=split, sample_type=sample_type, data_files=data_files,
        max_shard_size=max_shard_size, max_shard_samples=max_shard_samples, codec=codec,
        compression=compression, overwrite=overwrite, append=append, resume=resume,
        storage_options=storage_options, engine=engine, num_workers=num_workers, progress=progress,
        on_error=on_error, header=header, skip_rows=skip_rows,
    )
    # fmt: on
    for line in conversion.left_out:
        warn(line)
    return conversion.write()
