"""From shards that were found to the plans that read them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from atdata._finding import splits
from atdata._finding.finder import Contents, Finder, Found
from atdata._finding.patterns import Location, has_magic, location_of
from atdata._finding.sources import open_source
from atdata._reading.plan import Plan
from atdata._samples.decoder import Decoder
from atdata._samples.rebuild import rebuild
from atdata._shards.manifest import Split
from atdata._storage import urls
from atdata._storage.source import Source
from atdata.errors import ArgumentError


def plans_of(contents: Contents, sample_type: type | None, where: str) -> dict[str, Plan]:
    by_split: dict[str, list[Found]] = {name: [] for name in contents.empty}
    for found in contents.shards:
        by_split.setdefault(found.split, []).append(found)
    names = splits.in_order(by_split)
    return {name: _plan(by_split[name], sample_type, where, contents.empty.get(name)) for name in names}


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
    options: Mapping[str, Any] | None,
    cache: bool | Location | None,
    offline: bool | None,
) -> tuple[Plan, str]:
    """Return the plan of `Dataset[T](shards)`, and its location in words."""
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
    return _plan(found, sample_type, where), where


def _names_one_shard(location: str) -> bool:
    if not urls.scheme(location):
        return os.path.isfile(location)
    return not has_magic(location) and urls.name(location).lower().endswith((".tar", ".tar.gz"))
