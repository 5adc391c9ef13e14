"""From datasets to what a record holds."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from atdata import Dataset, Schema, write_dataset
from atdata.errors import ArgumentError, UnsupportedError
from atdata.kit import Part, Plan, plan_of, split_of
from atdata.kit.columns import ARRAY, Ask, cells, first_fields
from atdata.kit.files import in_order, urls
from atdata.kit.hooks import warn
from atdata.kit.orders import has_changes
from atdata.kit.reading import Branch, Convert, Map, views
from atdata.kit.samples import Decoder
from atdata_names import _record
from atdata_names._pins import PinnedFile, pinned
from atdata_names._record import Record, SavedShard, SavedSplit, SavedView
from atdata_names._references import is_name
from atdata_names._store import FOLDER, Store

_DEEPEST = 100
"""Levels of views in one record. JSON parsers take no more."""


def splits_of(data: Any) -> dict[str, Dataset[Any]]:
    splits = {split_of(data) or "train": data} if isinstance(data, Dataset) else data
    if not (
        isinstance(splits, Mapping)
        and splits
        and all(isinstance(name, str) and name and isinstance(ds, Dataset) for name, ds in splits.items())
    ):
        raise ArgumentError(
            f"save takes a Dataset, or a mapping of split to Dataset, not this {type(data).__name__}. "
            "Write other samples with write_dataset, and save what it returns."
        )
    return {name: splits[name] for name in in_order(splits)}


def text_of(value: Any, what: str) -> str:
    try:
        return str.encode(value).decode()
    except (TypeError, UnicodeEncodeError):
        raise ArgumentError(f"{what} must be text, not {value!r}.") from None


def tags_of(tags: Any) -> tuple[str, ...]:
    many = isinstance(tags, Iterable) and not isinstance(tags, str)
    return tuple(dict.fromkeys(text_of(tag, "A tag") for tag in (tags if many else [tags])))


def copied(dataset: Dataset[Any], split: str, store: Store, folder: str) -> Plan:
    """Write a dataset's samples to a folder of the store, and return the plan that reads them."""
    if has_changes(plan_of(dataset)):
        raise UnsupportedError(
            "Saving this dataset takes a copy, and shuffling a copy would undo the changes of its mixture. "
            "Write each source, after any map, with write_dataset; mix what that returns; and save it "
            "without copy=True."
        )
    name = split if is_name(split) and len(split) <= 100 else "train"
    return plan_of(write_dataset(dataset, store.at(folder), split=name, storage_options=store.options)[name])


def described(plan: Plan) -> SavedSplit:
    """Describe a plan that only picks rows. A lazy filter is run here."""
    plan = views.settled(plan)
    _check_rates(plan)
    recipe = plan.rows.recipe()
    files = [shard for shard in plan.shards if shard.operation is None]
    pins = iter(pinned(files))
    shards = [
        _with_branch(_described_view(shard) if shard.operation else next(pins), branch)
        for shard, branch in zip(plan.shards, plan.branch_of_each_shard(), strict=True)
    ]
    if shortened := [s for s in files if s.file and urls.redact(s.file.url) != s.file.url]:
        warn(
            f"{shortened[0]} is saved without its query or password, since an index stores no credentials. "
            "If it can't be read without them, save it with copy=True."
        )
    layout = plan.branches[0].decoder.layout
    schema = Schema.of(layout.cls, plan.classes).stored() if layout else None
    classes = {} if layout else {name: list(names) for name, names in plan.classes.items()}
    count = plan.rows.count() if plan.rows.counted() else None
    if count is not None:
        plan.rows.check()
    return SavedSplit(count, schema, shards, _record.packed(recipe), classes)


def _check_rates(plan: Plan) -> None:
    """A record's schema gives arrays their rate. Reading one that has none raises the error."""
    names = {name for branch in plan.branches for name in _newly_rated(branch.decoder)}
    if not names or not any(shard.entry or (shard.file and not shard.streamable) for shard in plan.shards):
        return
    first_fields(plan)
    for name in names if plan.listed and plan.rows.count() else ():
        found = cells(plan.retyped(dict), [Ask(name, (), frozenset())], seed=0)
        arrays = np.flatnonzero(np.concatenate([own.forms for [own] in found]) == ARRAY)
        views.samples_at(plan, arrays[np.unique(plan.rows.resolve(arrays)[0], return_index=True)[1]])


def _newly_rated(decoder: Decoder) -> list[str]:
    """Return the fields whose marker has a rate that they were not written with."""
    rates = {name: own.rate for name, own in Schema.of(decoder.written).items()} if decoder.written else {}
    fields = Schema.of(decoder.sample_type).values() if decoder.layout else ()
    return [field.name for field in fields if field.rate not in (None, rates.get(field.name))]


def needs_copy(plan: Plan) -> bool:
    """Whether a record can't say what its samples are: they come of code, or of parts that can't be saved."""
    parts = (part for below in plan.tree for part in below.shards)
    deep = plan.depth + max(below.rows.depth for below in plan.tree) > _DEEPEST
    restores = any(branch.decoders[-1].restores for below in plan.tree for branch in below.branches)
    return deep or restores or plan.has(Map | Convert) or any(not (p.file or p.operation) for p in parts)


def _with_branch(saved: SavedShard, branch: Branch) -> SavedShard:
    return replace(saved, codec=branch.decoder.codec, numbers=tuple(branch.numbers.items()))


def _described_view(view: Part) -> SavedShard:
    name = str(view.operation)
    return SavedShard(
        name, None, view=SavedView(name, dict(view.arguments), list(map(described, view.children)))
    )


def folders_of(splits: Iterable[SavedSplit]) -> list[str]:
    """Return the folders of a store that the shards are in, also by way of a link."""
    places = {shard.url for split in splits for shard in split.leaves()}
    places |= {os.path.realpath(url) for url in places if not urls.scheme(url)}
    return sorted({folder for url in places for folder in FOLDER.findall(url)})


def ancestry_of(datasets: Iterable[Dataset[Any]]) -> list[str]:
    files = (shard.file for dataset in datasets for shard in plan_of(dataset).leaves)
    origins = {id(file.origin): file.origin for file in files if isinstance(file, PinnedFile)}
    return list(dict.fromkeys(line for origin in origins.values() for line in origin.lineage))


def is_same(old: Record, new: Record) -> bool:
    """Whether a new version would add nothing. Two copies of the same samples are the same."""

    def essence(saved: Record) -> bytes:
        splits = {
            name: (split.schema, split.classes, split.rows, [
                replace(s, url=_in_store(s.url, saved.store), version=None if s.content else s.version)
                for s in split.shards
            ])
            for name, split in saved.splits.items()
        }  # fmt: skip
        return msgspec.json.encode((saved.description, sorted(saved.tags), splits), order="sorted")

    return essence(old) == essence(new)


def _in_store(url: str, store: str) -> str:
    return "" if url.startswith(f"{store}/copy-") else url
