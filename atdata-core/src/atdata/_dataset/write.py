"""`write_dataset` and `DatasetWriter`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import TracebackType
from typing import Any, Self, TypeVar, overload

from atdata._dataset.dataset import Dataset
from atdata._dataset.dataset_dict import DatasetDict
from atdata._dataset.splits import datasets_of
from atdata._finding.finder import Finder
from atdata._finding.patterns import Location
from atdata._finding.suffixes import Suffixes
from atdata._publishing.destination import Destination
from atdata._publishing.encoder import SplitEncoder
from atdata._reading.options import whole_number
from atdata._samples.layout import is_sample_type
from atdata._shards.manifest import STAGING, Split
from atdata._shards.writer import ShardFormat
from atdata._storage import urls
from atdata._storage.sizes import parse_size
from atdata.errors import ArgumentError, MissingFileError, SchemaError, _warn

T = TypeVar("T")


def shard_format(
    max_shard_size: int | str, max_shard_samples: int | None, compression: str | None
) -> ShardFormat:
    most = None if max_shard_samples is None else whole_number("max_shard_samples", max_shard_samples, 1)
    return ShardFormat(parse_size(max_shard_size, "max_shard_size"), most, Suffixes().named(compression))


def written_dataset(destination: Destination, sample_type: type | None) -> DatasetDict[Any]:
    """Load what is now in the folder."""
    # Another writer's shards have passing names while it publishes. On disk, waiting for it costs nothing.
    with nullcontext() if urls.scheme(destination.folder) else destination.held():
        contents = Finder(destination.source).find(destination.folder.rstrip("/") + "/")
    return DatasetDict(datasets_of(contents, sample_type, destination.folder))


# fmt: off
@overload
def write_dataset(
    samples: Mapping[str, Iterable[T]], path: Location, *, split: str = ..., max_shard_size: int | str = ...,
    max_shard_samples: int | None = ..., codec: str = ..., compression: str | None = ...,
    overwrite: bool = ..., storage_options: Mapping[str, Any] | None = ...,
) -> DatasetDict[T]: ...
@overload
def write_dataset(
    samples: Iterable[T], path: Location, *, split: str = ..., max_shard_size: int | str = ...,
    max_shard_samples: int | None = ..., codec: str = ..., compression: str | None = ...,
    overwrite: bool = ..., storage_options: Mapping[str, Any] | None = ...,
) -> DatasetDict[T]: ...
# fmt: on
def write_dataset(
    samples: Iterable[Any],
    path: Location,
    *,
    split: str = "train",
    max_shard_size: int | str = "256MB",
    max_shard_samples: int | None = None,
    codec: str = "msgpack",
    compression: str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> DatasetDict[Any]:
    """Write samples as shards in a folder, all or nothing, and return the dataset that is now there.

    `samples` is an iterable of one sample type, a `Dataset`, or a mapping of split to either. A new split
    is added beside the old ones; replacing one needs `overwrite=True`.
    """
    parts = dict(samples) if isinstance(samples, Mapping) else {split: samples}
    if not parts or any(isinstance(p, str | bytes) or not isinstance(p, Iterable) for p in parts.values()):
        raise ArgumentError(
            "samples must be an iterable of samples, or a mapping of split to such iterables."
        )
    form = shard_format(max_shard_size, max_shard_samples, compression)
    destination = Destination(path, parts, form, overwrite=overwrite, storage_options=storage_options)
    encoders = {name: _encoder(destination, name, codec) for name in parts}
    written: dict[str, Split] = {}
    with or_nothing(destination, encoders.values()):
        sample_type = None
        for name, part in parts.items():
            encoder, declared = encoders[name], part.sample_type if isinstance(part, Dataset) else None
            if is_sample_type(declared):
                encoder.declare(declared)
            for sample in part:
                encoder.add(*encoder.encode(sample))
            written[name] = encoder.close()
            sample_type = _one_type(sample_type, encoder.sample_type, name)
        destination.publish(written)
    return written_dataset(destination, sample_type)


def _one_type(earlier: type | None, found: type | None, split: str) -> type | None:
    if earlier and found and earlier is not found:
        raise SchemaError(
            f"The samples of '{split}' are {found.__name__}, and those before are {earlier.__name__}. "
            "A dataset has one type: use as_type, or separate folders."
        )
    return earlier or found


class DatasetWriter:
    """The push form of `write_dataset`. Nothing is published unless the `with` block ends normally.

    A sample that is refused is not written, and the writer can go on.
    """

    def __init__(
        self,
        path: Location,
        *,
        split: str = "train",
        max_shard_size: int | str = "256MB",
        max_shard_samples: int | None = None,
        codec: str = "msgpack",
        compression: str | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        form = shard_format(max_shard_size, max_shard_samples, compression)
        self._destination = Destination(
            path, [split], form, overwrite=overwrite, storage_options=storage_options
        )
        self._split, self._encoder = split, _encoder(self._destination, split, codec)
        self._state = "open"

    def __del__(self) -> None:
        if getattr(self, "_state", None) == "open" and self._encoder.count:
            _warn(
                f"The writer to {self._destination} was never closed, so its samples were not published. "
                "Use it in a `with` block, or call close()."
            )

    def write(self, sample: Any, key: str | None = None) -> None:
        """Add a sample, under `key` or else its number."""
        self._must_be_open()
        encoded = self._encoder.encode(sample, key)
        try:
            self._encoder.add(*encoded)
        except ArgumentError:
            raise
        except BaseException:
            self._state = "failed"  # Samples that were accepted may not have reached the file.
            with or_nothing(self._destination, [self._encoder]):
                raise

    def close(self) -> None:
        """Publish the samples. Leaving the `with` block does this."""
        if self._state != "closed":
            self._must_be_open()
            self._state = "failed"
            with or_nothing(self._destination, [self._encoder]):
                self._destination.publish({self._split: self._encoder.close()})
            self._state = "closed"

    def _must_be_open(self) -> None:
        if self._state != "open":
            has = "is closed" if self._state == "closed" else "has failed"
            raise ArgumentError(f"The writer to {self._destination} {has}. Make a new one.")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
        elif self._state == "open":
            self._state = "failed"
            _abandon(self._destination, [self._encoder])


def _encoder(destination: Destination, split: str, codec: str) -> SplitEncoder:
    return SplitEncoder(
        destination.writer(split), codec, f"Writing '{split}' to {destination}", destination.check_schema
    )


@contextmanager
def or_nothing(destination: Destination, encoders: Iterable[SplitEncoder]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        _abandon(destination, encoders)
        if isinstance(error, MissingFileError) and STAGING in str(error):
            raise destination.overtaken() from error
        raise


def _abandon(destination: Destination, encoders: Iterable[SplitEncoder]) -> None:
    for encoder in encoders:
        encoder.shards.abort()
    destination.discard()
