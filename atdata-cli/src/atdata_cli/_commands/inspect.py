"""`atdata inspect`."""

from __future__ import annotations

from itertools import groupby, takewhile
from operator import itemgetter
from typing import Any

from atdata import Dataset, load_dataset
from atdata.errors import ShardError
from atdata.kit import Part, plan_of
from atdata.kit.files import Suffixes, datasets_of, finders, is_index_name, lists
from atdata.kit.samples import Kind, SampleLayout, describe_file, media_in, schema_of, size_text
from atdata.kit.shards import over
from atdata_cli._commands import output
from atdata_cli._first_rows import head_rows
from atdata_cli._preview import field_types, summary

_READ_TO_COUNT = 100_000_000
"""Shards that have to be read through to be counted are, if together they hold no more than this."""
_LISTED = 10
_SAMPLED = 8


def inspect(path: output.DatasetPath, as_json: output.Json = False, config: output.Config = None) -> None:
    """Show the schema, the splits, and why each shard is in its split."""
    facts = _facts(path, config)
    if as_json:
        output.json_line(facts)
    else:
        _print(facts)


def _facts(path: str, config: str | None) -> dict[str, Any]:
    datasets: dict[str, Dataset[Any]]
    reasons: dict[Part, str] = {}
    if is_index_name(path, None):
        datasets = load_dataset(path, name=config)
    else:
        suffixes = Suffixes()
        contents = lists.find(path, None, config, finders(None, None, None, suffixes, False), suffixes)
        datasets = datasets_of(contents, None, lists.redacted(path))
        reasons = {found.shard: found.reason for found in contents.shards}
    shards = [shard for dataset in datasets.values() for shard in plan_of(dataset).leaves]
    sizes = dict(
        zip(
            shards,
            over(lambda s: s.entry.size if s.entry else s.file.info.size if s.file else None, shards),
            strict=True,
        )
    )
    counts = _counts(sizes)
    splits = {}
    for name, dataset in datasets.items():
        plan = plan_of(dataset)
        known = all(counts[shard] is not None for shard in plan.leaves)
        splits[name] = {
            "samples": plan.rows.count() if known else None,
            "size": _total([sizes[shard] for shard in dict.fromkeys(plan.leaves)]),
            "shards": [
                {
                    "path": str(shard),
                    "samples": counts[shard],
                    "size": sizes[shard],
                    "checksums": shard.ours,
                    "reason": reasons.get(shard, "the index says so"),
                }
                for shard in plan.leaves
            ],
        }
    return {"path": lists.redacted(path), **_type_of(list(datasets.values())), "splits": splits}


def _total(sizes: list[int | None]) -> int | None:
    return None if None in sizes else sum(filter(None, sizes))


def _counts(sizes: dict[Part, int | None]) -> dict[Part, int | None]:
    shards = list(sizes)
    quick = list(over(_counts_quickly, shards))
    slow = _total([size for size, is_quick in zip(sizes.values(), quick, strict=True) if not is_quick])
    wanted = [s for s, is_quick in zip(shards, quick, strict=True) if is_quick or _within(slow)]
    counts: dict[Part, int | None] = dict.fromkeys(shards)
    counts.update(zip(wanted, over(lambda shard: shard.count(), wanted), strict=True))
    for shard in wanted:
        if problem := shard.damage:
            raise ShardError(problem)
    return counts


def _counts_quickly(shard: Part) -> bool:
    return not shard.streamable or shard.ours or (shard.local and shard.seekable)


def _within(size: int | None) -> bool:
    return size is not None and size <= _READ_TO_COUNT


def _type_of(datasets: list[Dataset[Any]]) -> dict[str, Any]:
    layout = plan_of(datasets[0]).layout if datasets else None
    damaged: list[str] = []
    # A stored type says all, so its samples are left unread unless they may be files.
    wanted = datasets and (
        not layout or any(field.members or any(media_in(field.kind)) for field in layout.fields)
    )
    first = list(head_rows(plan_of(datasets[0]), _SAMPLED, skip=damaged.append)) if wanted else []
    for problem in damaged:
        output.remark("warning", problem)
    files = {name: describe_file(file) for look in reversed(first) for name, file in look.files.items()}
    return {
        "type": layout.name if layout else None,
        "fields": field_types(layout, [look.sample for look in first]),
        **({"files": files, "first_key": first[0].key} if files else {}),
        "nested": {inner.name: field_types(inner, []) for inner in _nested(layout)},
        "schema": schema_of(layout) if layout else None,
    }


def _nested(layout: SampleLayout | None) -> list[SampleLayout]:
    """Return the sample types that a type's fields refer to, at any depth."""
    found = [layout] if layout else []

    def refer(kind: Kind) -> int:
        if isinstance(kind, SampleLayout) and kind not in found:
            found.append(kind)
        return 0

    for outer in found:  # Grows on the way.
        for field in outer.fields:
            field.kind.schema(refer)
    return found[1:]


def _print(facts: dict[str, Any]) -> None:
    splits = facts["splits"]
    about = (
        f"{facts['type']} samples" if facts["type"] else "no stored schema; the fields are the first samples'"
    )
    output.line(f"{facts['path']}: {about}")
    output.line()
    for owner, fields in [("", facts["fields"]), *facts["nested"].items()]:
        lines: list[tuple[str, ...]]
        lines = [(summary(name, 60), summary(kind, 200)) for name, kind in fields.items()]
        heads, files = [f"field of {owner}" if owner else "field", "type"], facts.get("files")
        if files and not owner:
            heads.append(f"in the first samples, from {summary(facts['first_key'], 40)}")
            lines = [(*line, files.get(name) or "") for line, name in zip(lines, fields, strict=True)]
        output.table(heads, lines)
        output.line()
    rows = [(name, *_figures(split), f"{len(split['shards']):,}") for name, split in splits.items()]
    output.table(["split", "samples", "size", "shards"], rows, numeric=["samples", "size", "shards"])
    output.line()
    paths = [shard["path"] for split in splits.values() for shard in split["shards"]]
    root = _common_folder(paths)
    listed = []
    for name, split in splits.items():
        for reason, run in groupby(sorted(split["shards"], key=itemgetter("reason")), itemgetter("reason")):
            alike = list(run)
            listed += [(s["path"].removeprefix(root), *_figures(s), name, reason) for s in alike[:_LISTED]]
            if len(alike) > _LISTED:
                listed.append((f"and {len(alike) - _LISTED:,} more", "", "", name, reason))
    output.table(["shard", "samples", "size", "split", "because"], listed, numeric=["samples", "size"])
    if any(split["samples"] is None for split in splits.values()):
        output.line()
        output.line("? = counting would read the whole shard. `atdata verify` does that.", "dim")


def _common_folder(paths: list[str]) -> str:
    first, last = (end(paths, default="").split("/")[:-1] for end in (min, max))
    return "".join(
        f"{a}/" for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    )


def _figures(facts: dict[str, Any]) -> tuple[str, str]:
    samples, size = facts["samples"], facts["size"]
    return "?" if samples is None else f"{samples:,}", "?" if size is None else size_text(size)
