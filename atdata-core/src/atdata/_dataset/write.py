"""`write_dataset` and `DatasetWriter`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeGuard, TypeVar, overload

from atdata._dataset.dataset import Dataset
from atdata._dataset.dataset_dict import DatasetDict
from atdata._dataset.splits import datasets_of
from atdata._finding.finder import Finder
from atdata._finding.patterns import Location
from atdata._finding.suffixes import Suffixes
from atdata._publishing.destination import Destination
from atdata._publishing.encoder import SplitEncoder
from atdata._publishing.jobs import check_engine
from atdata._publishing.originals import codec_for
from atdata._publishing.progress import bar, is_shown
from atdata._publishing.staging import Settings, Staging, job_of
from atdata._reading.options import OnError, Options, whole_number
from atdata._reading.plan import Plan
from atdata._samples.layout import is_sample_type
from atdata._shards.manifest import STAGING, Split
from atdata._shards.writer import Sharding
from atdata._storage.sizes import parse_size
from atdata.errors import ArgumentError, MissingFileError, SchemaError, _warn

T = TypeVar("T")
_NUMBERED = re.compile(r"[^/]+-[0-9]{6,}\.[^/]+")


def sharding_of(
    max_shard_size: int | str, max_shard_samples: int | None, compression: str | None
) -> Sharding:
    most = None if max_shard_samples is None else whole_number("max_shard_samples", max_shard_samples, 1)
    return Sharding(parse_size(max_shard_size, "max_shard_size"), most, Suffixes().named(compression))


def written_dataset(destination: Destination, sample_type: type | None) -> DatasetDict[Any]:
    """Return the dataset as it was published."""
    source, folder = destination.source, destination.folder
    # Unlisted shards get a warning, but one with a name like ours may be of a writer that published since.
    others = [path for path in source.list(folder) if not _NUMBERED.fullmatch(path)]
    listed = [entry.path for split in destination.manifest.splits.values() for entry in split.shards]
    contents = Finder(source).from_manifest(folder, destination.manifest, listed + others)
    return DatasetDict(datasets_of(contents, sample_type, destination.folder))


# fmt: off
@overload
def write_dataset(
    samples: Mapping[str, Iterable[T]], path: Location, *, split: str = ..., max_shard_size: int | str = ...,
    max_shard_samples: int | None = ..., codec: str = ..., compression: str | None = ...,
    overwrite: bool = ..., storage_options: Mapping[str, Any] | None = ..., num_workers: int = ...,
    engine: str = ..., append: bool = ..., resume: bool = ..., on_error: OnError = ...,
    progress: bool | None = ...,
) -> DatasetDict[T]: ...
@overload
def write_dataset(
    samples: Iterable[T], path: Location, *, split: str = ..., max_shard_size: int | str = ...,
    max_shard_samples: int | None = ..., codec: str = ..., compression: str | None = ...,
    overwrite: bool = ..., storage_options: Mapping[str, Any] | None = ..., num_workers: int = ...,
    engine: str = ..., append: bool = ..., resume: bool = ..., on_error: OnError = ...,
    progress: bool | None = ...,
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
    num_workers: int = 0,
    engine: str = "local",
    append: bool = False,
    resume: bool = False,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> DatasetDict[Any]:
    """Write samples as shards in a folder, all or nothing, and return the dataset that is now there.

    `samples` is an iterable of one sample type, a `Dataset`, or a mapping of split to either. A new split
    is added beside the old ones. To replace one pass `overwrite=True`, and to add to one `append=True`.

    A `Dataset`'s functions run in `num_workers` processes, or with `engine="ray"` in Ray tasks, and the
    shards are the same either way. With `resume=True`, finished shards outlast an error or a kill, and the
    same call goes on from them. `on_error="warn"` leaves out damaged samples. `progress=None` shows a bar
    for a `Dataset` if stderr is a terminal.
    """
    parts = dict(samples) if isinstance(samples, Mapping) else {split: samples}
    if not parts or any(isinstance(p, str | bytes) or not isinstance(p, Iterable) for p in parts.values()):
        raise ArgumentError(
            "samples must be an iterable of samples, or a mapping of split to such iterables."
        )
    form = sharding_of(max_shard_size, max_shard_samples, compression)
    check_engine(engine)
    options, workers = Options(on_error=on_error), whole_number("num_workers", num_workers, 0)
    plans = {name: part._plan for name, part in parts.items() if _reads_its_plan(part)}
    if len(plans) < len(parts) and (workers or resume or engine != "local"):
        _warn(
            "num_workers, engine and resume apply to a Dataset, and other samples are written by this "
            "process from their start. Write or convert the input first, and do the work in its map."
        )
        resume = resume and len(plans) == len(parts)
    job = repr((codec, [(name, job_of(plan)) for name, plan in plans.items()])) if resume else None
    destination = Destination(
        path, parts, form, overwrite=overwrite, storage_options=storage_options, append=append, job=job
    )
    if destination.published:
        declared = next(iter(plans.values())).sample_type
        return written_dataset(destination, declared if is_sample_type(declared) else None)
    settings = Settings(options, engine, workers, append, resume, is_shown(progress))
    stagings: dict[str, Staging | _Iterated] = {}
    for name, part in parts.items():
        new_encoder = _encoders(destination, name, codec, plans.get(name))
        stagings[name] = (
            Staging(plans[name], destination, name, new_encoder, settings)
            if name in plans
            else _Iterated(part, name, new_encoder(), bool(progress))
        )
    written: dict[str, Split] = {}
    with or_nothing(destination, [staging.encoder for staging in stagings.values()]):
        sample_type = None
        for name, staging in stagings.items():
            written[name] = staging.run()
            sample_type = _one_type(sample_type, staging.encoder.sample_type, name)
        destination.publish(written, keyed=[name for name, staging in stagings.items() if staging.keyed])
    return written_dataset(destination, sample_type)


def _reads_its_plan(part: Any) -> TypeGuard[Dataset[Any]]:
    """A subclass may iterate in a way of its own."""
    cls = type(part)
    return isinstance(part, Dataset) and (cls.__iter__, cls.ordered) == (Dataset.__iter__, Dataset.ordered)


@dataclass
class _Iterated:
    """Stages samples that can only be taken one after the other."""

    samples: Iterable[Any]
    split: str
    encoder: SplitEncoder
    shown: bool
    keyed: bool = False

    def run(self) -> Split:
        if isinstance(self.samples, Dataset) and is_sample_type(self.samples.sample_type):
            self.encoder.declare(self.samples.sample_type)
        total = len(self.samples) if self.shown and isinstance(self.samples, Sequence) else None
        with bar(f"Writing {self.split}", total, self.shown) as advance:
            for sample in self.samples:
                key, payload = self.encoder.encode(sample)
                self.encoder.add(key, payload)
                self.keyed = self.keyed or key is not None
                advance(1)
        return self.encoder.close()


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
        append: bool = False,
    ) -> None:
        form = sharding_of(max_shard_size, max_shard_samples, compression)
        self._destination = Destination(
            path, [split], form, overwrite=overwrite, storage_options=storage_options, append=append
        )
        self._split, self._encoder = split, _encoders(self._destination, split, codec)()
        self._first, self._keyed, self._state = self._encoder.count, False, "open"

    def __del__(self) -> None:
        if getattr(self, "_state", None) == "open" and self._encoder.count > self._first:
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
            self._keyed = self._keyed or encoded[0] is not None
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
                keyed = [self._split] * self._keyed
                self._destination.publish({self._split: self._encoder.close()}, keyed=keyed)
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


def _encoders(
    destination: Destination, split: str, codec: str, plan: Plan | None = None
) -> Callable[..., SplitEncoder]:
    chosen, old = codec_for(plan, codec) if plan else codec, destination.existing(split)
    if old and old.codec and old.codec != chosen:
        if old.codec != codec:
            raise SchemaError(
                f"The split '{split}' of {destination} is stored with codec={old.codec!r}, not {codec!r}. "
                "Pass that codec to append to it."
            )
        chosen = codec
    return partial(_encoder, destination, split, chosen, first=destination.first(split))


def _encoder(destination: Destination, split: str, codec: str, *, first: int) -> SplitEncoder:
    where = f"Writing '{split}' to {destination}"
    return SplitEncoder(destination.writer(split), codec, where, destination.check_schema, first)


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
