"""The functions of `atdata.kit`, which take datasets where the core takes plans."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from atdata._dataset.dataset import Dataset
from atdata._dataset.dataset_dict import DatasetDict
from atdata._reading import columns, views
from atdata._reading import scan as scanning
from atdata._reading.combining import unified
from atdata._reading.options import OnError, Options, whole_number
from atdata._reading.plan import Plan
from atdata._samples.decoder import Decoder
from atdata._shards.part import Part
from atdata._workers.engines import cluster_for, runner_for
from atdata._workers.runner import Runner
from atdata.errors import ArgumentError

if TYPE_CHECKING:
    from atdata._publishing.destination import Destination
    from atdata._publishing.driver import Job


def plan_of(dataset: Dataset[Any] | Plan) -> Plan:
    """Return all that a `dataset` is: its parts, the rows taken from them, and what is done to each."""
    return dataset if isinstance(dataset, Plan) else dataset._plan


def history_of(dataset: Dataset[Any]) -> str:
    """Return how `dataset` was made, in words."""
    return dataset._history


def split_of(dataset: Dataset[Any]) -> str | None:
    """Return the split that `dataset` was loaded as."""
    return dataset._split


def view(dataset: Dataset[Any], plan: Plan, words: str, split: str | None = None) -> Dataset[Any]:
    """Return a `plan` that was made from that of `dataset`, as a dataset of the same or another `split`.

    `words` say how, for its lineage.
    """
    made = dataset._view(plan, words)
    made._split = split or made._split
    return made


def dataset(
    parts: Part | Iterable[Part] | Plan, history: str | None = None, split: str | None = None
) -> Dataset[Any]:
    """Return the rows of a plan, or of some `parts` one after the other, under one schema.

    `history` is its lineage, and `split` the split that it counts as.
    """
    if isinstance(parts, Plan):
        return Dataset._of(parts, history or ", ".join(map(str, parts.shards[:3])), split)
    listed = [parts] if isinstance(parts, Part) else list(parts)
    if not listed or not all(isinstance(part, Part) for part in listed):
        raise ArgumentError("dataset takes a Part, or a list of one or more.")
    plans = [
        Plan.of([part], Decoder.of(schema.sample_type if schema else None), schema.classes if schema else {})
        for part, schema in ((part, part.schema) for part in listed)
    ]
    return dataset(Plan.chain(unified(plans)), history, split)


def scan(
    dataset: Dataset[Any] | Plan,
    fields: Sequence[str] | None = None,
    runner: Runner | None = None,
    *,
    on_error: OnError = "raise",
    files: bool = False,
    seed: int | None = None,
) -> Iterator[scanning.ViewBlock]:
    """Yield all rows of `dataset` in order, as blocks, with just these `fields`.

    A `runner` decodes ahead of the caller. `on_error` is as in `ordered`. With `files`, a block notes as it
    decodes which files its untouched fields came from. `seed` fixes what functions draw.

    >>> [n for block in atdata.kit.scan(ds[:3], ["number"]) for n in block.column("number")]
    [0, 1, 2]
    """
    plan = plan_of(dataset) if fields is None else columns.narrowed(plan_of(dataset), fields)
    return scanning.scan(plan, runner, on_error=on_error, files=files, seed=seed)


def read(
    dataset: Dataset[Any] | Plan, rows: Any, fields: Iterable[str] | None = None, strict: bool = True
) -> scanning.ViewBlock:
    """Return these `rows` of `dataset` as a block. It is how a part reads its children.

    Fields outside `fields` may stay unread. Unless `strict`, damage counts only for the rows that it touches.
    """
    plan, numbers = plan_of(dataset), views.row_numbers(rows)
    if plan.filtered:
        plan.length("Reading by number")
    if not len(numbers) or numbers.min() < 0 or plan.rows.count(int(numbers.max()) + 1) <= numbers.max():
        shown = np.array2string(numbers, threshold=8)
        raise ArgumentError(f"read takes one or more row numbers of the dataset, not {shown}.")
    return scanning.read(plan, numbers, None if fields is None else frozenset(fields), strict)


def runner(num_workers: int = 0, engine: str = "local") -> Runner:
    """Return what runs tasks: this process, `num_workers` others, or the cluster of a plugin's `engine`."""
    return cluster_for(engine) or runner_for(whole_number("num_workers", num_workers, 0), ahead=4, balanced=1)


def destination(
    path: Any,
    splits: Iterable[str] = ("train",),
    *,
    max_shard_size: int | str = "256MB",
    max_shard_samples: int | None = None,
    compression: str | None = None,
    overwrite: bool = False,
    append: bool = False,
    job: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Destination:
    """Return the folder `path`, to write `splits` to. With a `job`, which names the input, it can resume.

    `max_shard_size`, `max_shard_samples`, `compression`, `overwrite`, `append` and `storage_options` are as
    in `write_dataset`.
    """
    from atdata._dataset.write import sharding_of
    from atdata._publishing.destination import Destination

    form = sharding_of(max_shard_size, max_shard_samples, compression)
    return Destination(
        path, splits, form, overwrite=overwrite, append=append, job=job, storage_options=storage_options
    )


def write_parts(
    parts: Mapping[str, Sequence[Job | Part | Dataset[Any]]],
    destination: Destination,
    runner: Runner | None = None,
    *,
    progress: bool = False,
    sample_type: type | None = None,
) -> DatasetDict[Any]:
    """Write each split's `parts` to `destination`, and publish them all at once or none.

    Each is one task of the `runner`, and reads and writes for itself. A `Job` makes its samples in a way of
    its own. `progress` shows a bar. The result is read as `sample_type`, or else as the stored type.
    """
    from atdata._dataset.write import plan_job, written_dataset
    from atdata._publishing import driver
    from atdata._publishing.originals import numbers_clash

    jobs: dict[str, list[Any]] = {split: list(listed) for split, listed in parts.items()}
    for split, listed in jobs.items():
        given = {n: part for n, part in enumerate(listed) if not isinstance(part, driver.Job)}
        plans = [plan_of(dataset(part) if isinstance(part, Part) else part) for part in given.values()]
        plans = unified(plans) if plans else []
        for number, plan in zip(given, plans, strict=True):
            listed[number] = plan_job(plan, destination, split, "msgpack", Options(), shown=progress)
            listed[number].renumber |= len(plans) < len(listed) or numbers_clash(Plan.chain(plans))
    driver.write_parts(jobs, destination, runner, progress)
    return written_dataset(destination, sample_type)
