"""From shards that were found to the plans that read them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from atdata._finding import lists, splits, tables
from atdata._finding.finder import Contents, Finder, Found
from atdata._finding.patterns import Location, has_magic, location_of
from atdata._finding.sources import open_source
from atdata._finding.suffixes import Suffixes
from atdata._reading.combining import numbered_alike, unified
from atdata._reading.plan import Plan
from atdata._samples.decoder import Decoder
from atdata._samples.rebuild import rebuild
from atdata._samples.schema import Classes
from atdata._samples.written import written_type
from atdata._shards.manifest import Split
from atdata._storage import urls
from atdata._storage.source import Source
from atdata.errors import ArgumentError

_TYPED_TOGETHER = 64


def plans_of(contents: Contents, sample_type: type | None, where: str) -> dict[str, Plan]:
    by_split: dict[str, list[Found]] = {name: [] for name in contents.empty}
    for found in contents.shards:
        by_split.setdefault(found.split, []).append(found)
    names = splits.in_order(by_split)
    sample_type = sample_type or tables.type_of([found.shard for found in contents.shards], where)
    plans = [_plan(by_split[name], sample_type, where, contents.empty.get(name)) for name in names]
    return dict(zip(names, numbered_alike(plans), strict=True))


def narrowed(contents: Contents, split: str) -> Contents:
    """Leave out the splits that `split` doesn't name, if opening all their tables would be slow."""
    words = {splits.canonical(term.partition("[")[0].strip()).lower() for term in split.split("+")}
    kept = [found for found in contents.shards if splits.canonical(found.split).lower() in words]
    left = sum(not found.shard.streamable for found in contents.shards) - len(kept)
    whole = len({found.split for found in kept}) < len(words) or left <= _TYPED_TOGETHER
    return contents if whole else Contents(kept, contents.empty)


def finders(
    options: Mapping[str, Any] | None,
    cache: bool | Location | None,
    offline: bool | None,
    suffixes: Suffixes,
    typed: bool,
    given: Source | None = None,
) -> lists.FinderFor:
    made: dict[str, Finder] = {}

    def finder_for(path: str) -> Finder:
        location = location_of(path)
        if (host := urls.host(location)) not in made:
            source = open_source(location, options, cache=cache, offline=offline, source=given)
            made[host] = Finder(source, typed=typed, suffixes=suffixes)
        return made[host]

    return finder_for


def _plan(found: Sequence[Found], sample_type: type | None, where: str, empty: Split | None = None) -> Plan:
    alike = groupby(found, key=lambda item: (id(item.stored), _own_classes(item), item.shard.stated))
    runs = [list(run) for _, run in alike]
    plans = []
    for run in runs or [[]]:
        stored = run[0].stored if run else empty
        schema = stored and stored.schema
        cls = sample_type or (rebuild(schema, f"The manifest of {where}") if schema else None)
        classes = stored.class_names if stored else _own_classes(run[0]) if run else {}
        written = written_type(schema or (run[0].shard.stated if run else None))
        decoder = Decoder.of(cls, stored.codec if stored else None).over(written)
        plans.append(Plan.of([item.shard for item in run], decoder, classes))
    return Plan.chain(unified(plans))


def _own_classes(found: Found) -> Classes:
    return schema.classes if (schema := found.shard.schema) else {}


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
    suffixes = Suffixes()
    items = listed if many else lists.parts_of(listed, suffixes) if isinstance(listed, str) else [listed]
    locations = [location_of(item, "shards") for item in items]
    if not locations:
        raise ArgumentError("A dataset needs at least one shard.")
    finder_for = finders(options, cache, offline, suffixes, typed, given)
    found: list[Found] = []
    runs = groupby(locations, key=lambda url: (urls.host(url), bool(given) or _names_one_shard(url)))
    for (_, plain), run in runs:
        group = list(run)
        finder = finder_for(group[0])
        if plain:
            found += finder.named([(finder.pinned(url), ("train", "it was named")) for url in group])
        else:
            found += [item for url in group for item in finder.find(url, detect=False).shards]
    where = splits.some([urls.redact(location) for location in locations], 2)
    sample_type = sample_type or tables.type_of([item.shard for item in found], where)
    return _plan(found, sample_type, where), where


def _names_one_shard(location: str) -> bool:
    if not urls.scheme(location):
        return os.path.isfile(location)
    return not has_magic(location) and urls.name(location).lower().endswith((".tar", ".tar.gz"))
