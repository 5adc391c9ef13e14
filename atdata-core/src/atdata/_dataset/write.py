"""`write_dataset` and `DatasetWriter`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any, Literal, Self, TypeVar, overload

import numpy as np

from atdata._dataset.dataset import Dataset
from atdata._dataset.dataset_dict import DatasetDict
from atdata._dataset.splits import datasets_of
from atdata._finding.finder import Finder
from atdata._finding.patterns import Location
from atdata._finding.suffixes import Suffixes
from atdata._progress import is_shown
from atdata._publishing.destination import Destination
from atdata._publishing.driver import Job, Output, or_nothing, write_parts
from atdata._publishing.encoder import Written
from atdata._publishing.job_name import functions_name, job_name
from atdata._publishing.originals import codec_for, numbers_clash
from atdata._publishing.plan_job import PlanJob, new_encoder
from atdata._reading.branch import Renumber
from atdata._reading.keys import KeyTable
from atdata._reading.options import OnError, Options, whole_number
from atdata._reading.plan import Plan
from atdata._reading.seeding import plan_seed
from atdata._samples.layout import is_sample_type, layout_of
from atdata._samples.rebuild import rebuild
from atdata._samples.schema import Schema
from atdata._shards.writer import Sharding
from atdata._storage.sizes import parse_size
from atdata._workers.engines import cluster_for
from atdata.errors import ArgumentError, SchemaError, _warn

T = TypeVar("T")
Resume = bool | Literal["trust"]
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
    engine: str = ..., append: bool = ..., resume: Resume = ..., on_error: OnError = ...,
    progress: bool | None = ...,
) -> DatasetDict[T]: ...
@overload
def write_dataset(
    samples: Iterable[T], path: Location, *, split: str = ..., max_shard_size: int | str = ...,
    max_shard_samples: int | None = ..., codec: str = ..., compression: str | None = ...,
    overwrite: bool = ..., storage_options: Mapping[str, Any] | None = ..., num_workers: int = ...,
    engine: str = ..., append: bool = ..., resume: Resume = ..., on_error: OnError = ...,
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
    resume: Resume = False,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> DatasetDict[Any]:
    """Write samples as shards in a folder, all or nothing, and return the dataset that is now there.

    Args:
        samples: An iterable of one sample type or of dicts, a `Dataset`, or a mapping of split to these.
        path: A folder, which is made if need be, or a URL.
        split: Up to 100 letters, digits, `_`, `-` and `.`. Unused if `samples` is a mapping.
        max_shard_size: Bytes, or a size such as "1GiB". Only a shard of one sample may be larger.
        max_shard_samples: The most samples in a shard.
        codec: "msgpack", "cbor", "json", a plugin's, or "members" for ordinary files.
        compression: "gzip", "zstd" or a plugin's.
        overwrite: Replace the splits that are written, if they exist.
        storage_options: For a URL, as in `load_dataset`.
        num_workers: Processes that run a `Dataset`'s functions. They change no byte of the shards.
        engine: With "ray", Ray tasks each read and write a part of a `Dataset`, without `num_workers`.
        append: Add to the splits that are written.
        resume: Keep finished shards if the write stops, and go on from them. "trust" does so even if a
            function has changed.
        on_error: "warn" leaves out and names a `Dataset`'s damaged samples, and those for which a function
            raises `ShardError`. A sample of the wrong type is always an error.
        progress: Whether to show a bar. By default a `Dataset` has one if stderr is a terminal.
    """
    parts = dict(samples) if isinstance(samples, Mapping) else {split: samples}
    if not parts or any(isinstance(p, str | bytes) or not isinstance(p, Iterable) for p in parts.values()):
        raise ArgumentError(
            "samples must be an iterable of samples, or a mapping of split to such iterables."
        )
    if resume not in (True, False, "trust"):
        raise ArgumentError(f"resume must be True, False or 'trust', not {resume!r}.")
    form = sharding_of(max_shard_size, max_shard_samples, compression)
    cluster = cluster_for(engine)
    options, workers = Options(on_error=on_error), whole_number("num_workers", num_workers, 0)
    plans = {name: part._plan for name, part in parts.items() if isinstance(part, Dataset)}
    if len(plans) < len(parts) and (workers or resume or engine != "local"):
        _warn(
            "num_workers, engine and resume apply to a Dataset, and other samples are written by this "
            "process from their start. Write or convert the input first, and do the work in its map."
        )
        resume = len(plans) == len(parts) and resume
    job = repr((codec, bool(cluster), [(name, job_name(plan)) for name, plan in plans.items() if resume]))
    destination = Destination(
        path,
        parts,
        form,
        overwrite=overwrite,
        storage_options=storage_options,
        append=append,
        job=job if resume else None,
        functions=functions_name(plans.values()) if resume else "",
        trust=resume == "trust",
    )
    shown = is_shown(progress) if plans else bool(progress)
    jobs: dict[str, Sequence[Any]] = {}
    for name, part in parts.items() if not destination.published else ():
        if name in plans:
            whole = plan_job(plans[name], destination, name, codec, options, workers, shown)
            jobs[name] = whole.for_cluster(destination) if cluster else [whole]
        else:
            jobs[name] = [
                _Iterated(
                    part,
                    _codec(destination, name, codec),
                    len(part) if shown and isinstance(part, Sequence) else None,
                )
            ]
    write_parts(jobs, destination, cluster, shown)
    types = [
        *(plan.sample_type for plan in plans.values()),
        *(job.sample_type for own in jobs.values() for job in own),
    ]
    return written_dataset(destination, _own_type(destination, types))


def plan_job(
    plan: Plan,
    destination: Destination,
    split: str,
    codec: str,
    options: Options,
    workers: int = 0,
    shown: bool = False,
) -> PlanJob:
    """Return the job that writes all of a plan. What the split can't take is refused now."""
    chosen = _codec(destination, split, codec, plan)
    if old := destination.existing(split):
        whole, [_, cast] = Schema.unify(Schema.of_labels(old.class_names), Schema.of_labels(plan.classes))
        if cast.numbers:
            plan = plan.with_branches(
                lambda b: replace(b.then(Renumber(cast.numbers)), classes=whole.classes)
            )
    encoder = new_encoder(destination, split, chosen, plan.classes)
    if is_sample_type(plan.sample_type):
        encoder.declare(plan.sample_type)
    seed = destination.seed(split, plan_seed(plan))
    counted = shown and (plan.listed or not plan.streamable or not plan.whole)
    renumber = numbers_clash(plan) or (destination.appends and not _is_new_share(plan, destination, split))
    return PlanJob(
        plan, chosen, options, renumber, seed, workers, size=plan.rows.count() if counted else None
    )


def _is_new_share(plan: Plan, destination: Destination, split: str) -> bool:
    """Whether it is a function's results for some of a dataset's rows, appended to those for others.

    They keep their keys, so that `join` can put them beside those rows, whichever rank came first.
    """
    old = destination.existing(split)
    if plan.whole or plan.flat or not plan.transforms or not plan.measurable:
        return False
    if not (old and old.shards):
        return True
    if not all(entry.copied for entry in old.shards):
        return False
    there = written_dataset(destination, None)[split]._plan
    ours, theirs = (KeyTable.of(own, "Appending").numbers for own in (plan, there))
    return not np.isin(ours, theirs).any()


def _own_type(destination: Destination, types: list[Any]) -> type | None:
    """Return the caller's class, unless the stored type has come to hold more."""
    cls = next(filter(is_sample_type, types), None)
    if cls is None or not destination.appends:
        return cls
    stored = (split.schema for split in destination.manifest.splits.values() if split.schema)
    own = {field.name: field.type for field in Schema.of(cls).values()}
    same = all({f.name: f.type for f in Schema.of(rebuild(schema)).values()} == own for schema in stored)
    # A split without a class has taken the decoded values, which a marker would decode again.
    plain = layout_of(cls).marked and not all(split.schema for split in destination.manifest.splits.values())
    return cls if same and not plain else None


@dataclass
class _Iterated(Job):
    """Samples that can only be taken one after the other."""

    samples: Iterable[Any]
    codec: str
    size: int | None
    portable = False

    def write(self, out: Output) -> Written:
        encoder = new_encoder(out.destination, out.split, self.codec, {}, out.shards, out.first)
        for sample in self.samples:
            encoder.add(*encoder.encode(sample))
            out.advance(1)
        self.sample_type = encoder.sample_type
        return encoder.written()


class DatasetWriter:
    """Writes one sample at a time. They are published by `close`, or when the `with` block ends normally.

    A sample that is refused is not written, and the writer can go on. `path`, `split`, `max_shard_size`,
    `max_shard_samples`, `codec`, `compression`, `overwrite`, `storage_options` and `append` are as in
    `write_dataset`.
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
        self._split, self._first, codec = (
            split,
            self._destination.first(split),
            _codec(self._destination, split, codec),
        )
        self._encoder = new_encoder(self._destination, split, codec, {}, None, self._first)
        self._state = "open"

    def __del__(self) -> None:
        if getattr(self, "_state", None) == "open" and self._encoder.count > self._first:
            _warn(
                f"The writer to {self._destination} was never closed, so its samples were not published. "
                "Use it in a `with` block, or call close()."
            )

    def write(self, sample: Any, key: str | None = None) -> None:
        """Add a `sample`, under `key` or else its number."""
        self._must_be_open()
        encoded = self._encoder.encode(sample, key)
        try:
            self._encoder.add(*encoded)

        except ArgumentError:
            raise
        except BaseException:
            self._state = "failed"  # Samples that were accepted may not have reached the file.
            with self._or_nothing():
                raise

    def close(self) -> None:
        """Publish the samples. Leaving the `with` block does this."""
        if self._state != "closed":
            self._must_be_open()
            self._state = "failed"
            with self._or_nothing():
                keyed = [self._split] * self._encoder.written().keyed
                self._destination.publish({self._split: self._encoder.close()}, keyed=keyed)
            self._state = "closed"

    @contextmanager
    def _or_nothing(self) -> Iterator[None]:
        with or_nothing(self._destination):
            try:
                yield
            finally:
                self._encoder.shards.abort()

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
            self._encoder.shards.abort()
            self._destination.discard()


def _codec(destination: Destination, split: str, codec: str, plan: Plan | None = None) -> str:
    chosen, old = codec_for(plan, codec) if plan else codec, destination.existing(split)
    if old and old.codec and old.codec != chosen:
        if old.codec != codec:
            raise SchemaError(
                f"The split '{split}' of {destination} is stored with codec={old.codec!r}, not {codec!r}. "
                "Pass that codec to append to it."
            )
        chosen = codec
    return chosen
