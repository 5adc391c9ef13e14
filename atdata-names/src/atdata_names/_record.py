"""One version of one name, as an index stores it. The format is described in docs/format.md."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import replace

from atdata.errors import ArgumentError, FormatError
from atdata.kit.orders import Recipe, walk
from atdata.kit.shards import Ints

FORMAT = 3
"""Joins, packs, mixtures, folds and Parquet need 2. New labels, drops, chunks and plugins' views need 3."""
CORE_OPS = {
    **dict.fromkeys(
        ("shards", "concatenate", "slice", "share", "shard", "select", "shuffle", "interleave"), 1
    ),
    "folded": 2,
    "drop": 3,
}
"""The core's operations on rows, each with the first format that has it."""
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


@dataclass(frozen=True)
class Entry:
    """One `version` of the dataset `name`, with its `splits`, `description` and `tags`.

    `created` is in UTC. `num_samples` has each split's count, or None if its shards are uncounted.
    """

    name: str
    version: int
    splits: tuple[str, ...]
    description: str
    tags: tuple[str, ...]
    created: datetime
    num_samples: Mapping[str, int | None]
    """Of each split; None where counting would have meant reading the shards."""


class SavedShard(msgspec.Struct, frozen=True, omit_defaults=True):
    url: str
    size: _Count | None
    codec: str | None = None
    # A shard that atdata wrote is known by these three.
    samples: _Count | None = None
    data_size: _Count | None = None
    digest: str | None = None
    # Any other is known by its source's version, by a hash of all its bytes, or by both.
    version: str | None = None
    content: str | None = None
    probe: str | None = None
    """A hash of some of the bytes, for a local file that was too large to read."""
    format: str | None = None
    """Of a file that is no tar."""
    partitions: _Count = 0
    """Folders above such a file whose names give it columns."""
    view: SavedView | None = None
    """In place of a file, for a part that is made of others, such as a join or a pack."""
    keyed: bool = False
    """Whether its keys were given, and are not numbers of ours."""
    numbers: tuple[tuple[str, tuple[_Count, ...]], ...] = ()
    """For some fields, the number that each of its classes has in the whole dataset."""


class SavedSplit(msgspec.Struct, frozen=True, omit_defaults=True):
    samples: _Count | None
    schema: dict[str, Any] | None
    shards: list[SavedShard]
    rows: dict[str, Any]
    classes: dict[str, list[str]] = {}
    """The class names of samples that have no schema to hold them."""

    def leaves(self) -> list[SavedShard]:
        """Return the shards that are files, also those inside joins and packs."""
        return [shard for split in walk(self, _parts_of) for shard in split.shards if not shard.view]


class SavedView(msgspec.Struct, frozen=True):
    op: str
    arguments: dict[str, Any]
    parts: list[SavedSplit]


def format_of(splits: Iterable[SavedSplit]) -> int:
    """Return the lowest format that holds these splits."""
    formats = [1]
    for split in (below for top in splits for below in walk(top, _parts_of)):
        formats += [2 if op == "mix" else CORE_OPS.get(op, 3) for op in ops_of(split.rows)]
        formats += [2 for s in split.shards if s.view or s.format]
        formats += [3 for s in split.shards if s.numbers or (s.view and s.view.op not in ("join", "pack"))]
        formats += [3 for s in split.shards if s.view and s.view.arguments.get("chunk")]
    return max(formats)


def _parts_of(split: SavedSplit) -> list[SavedSplit]:
    return [part for shard in split.shards if shard.view for part in shard.view.parts]


def ops_of(recipe: Recipe) -> set[str]:
    below = recipe.get("of", [])
    own = {recipe["op"], *(step[0] for step in recipe.get("steps", ()))}
    return own.union(*map(ops_of, below if type(below) is list else [below]))


class Record(msgspec.Struct, frozen=True):
    format: int
    created: datetime
    description: str
    tags: tuple[str, ...]
    store: str
    needs: list[str]
    """The folders of the store that its shards are in."""
    history: dict[str, str]
    ancestry: list[str]
    """The lineage of the entries that it was made from, which may be removed later."""
    splits: dict[str, SavedSplit]

    def entry(self, name: str, version: int) -> Entry:
        counts = {split: saved.samples for split, saved in self.splits.items()}
        return Entry(name, version, tuple(self.splits), self.description, self.tags, self.created, counts)

    def lineage(self, reference: str) -> list[str]:
        many = len(self.history) > 1
        own = [f"{f'{split} of ' * many}{reference} = {words}" for split, words in self.history.items()]
        return [*own, *self.ancestry]

    def dump(self) -> str:
        try:
            return msgspec.json.encode(replace(self, format=format_of(self.splits.values()))).decode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"{error.object!r} is not UTF-8, so it can't be saved. Rename it.") from None


class _Versioned(msgspec.Struct):
    format: int


def parse(text: str, reference: str) -> Record:
    try:
        found = msgspec.json.decode(text, type=_Versioned).format
        if found <= FORMAT:
            return msgspec.json.decode(text, type=Record)
    except (msgspec.DecodeError, RecursionError, TypeError, ValueError) as error:
        raise damaged(reference, error) from None
    raise FormatError(
        f"{reference} has format version {found}, and this release reads up to {FORMAT}. Upgrade atdata."
    )


def damaged(reference: str, cause: object) -> FormatError:
    return FormatError(
        f"The index's record of {reference} is damaged ({cause}). Restore the index, or remove that version."
    )


def packed(recipe: Recipe) -> dict[str, Any]:
    """Return a recipe as plain JSON."""
    return _with_rows(recipe, _pack)


def unpacked(stored: dict[str, Any]) -> Recipe:
    return _with_rows(stored, _unpack)


def _with_rows(recipe: Recipe, change: Any) -> Recipe:
    changed = dict(recipe)
    if "rows" in recipe:
        changed["rows"] = change(recipe["rows"])
    if (below := recipe.get("of")) is not None:
        many = isinstance(below, list)
        changed["of"] = [_with_rows(part, change) for part in below] if many else _with_rows(below, change)
    return changed


def _pack(rows: Ints) -> dict[str, Any]:
    # Differences are small after a filter. Their bytes are sorted by weight, so that the zeros lie together.
    steps = np.diff(rows, prepend=0)
    planes = ((steps << 1) ^ (steps >> 63)).astype("<i8").view(np.uint8).reshape(-1, 8).T
    return {"count": len(rows), "data": base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()}


def _unpack(stored: dict[str, Any]) -> Ints:
    size, inflater = 8 * stored["count"], zlib.decompressobj()
    data = inflater.decompress(base64.b64decode(stored["data"], validate=True), size + 1)
    if len(data) != size or not inflater.eof:
        raise ValueError("its row numbers are cut short")
    words = np.frombuffer(data, np.uint8).reshape(8, -1).T.copy().view("<u8").reshape(-1)
    return np.cumsum((words >> np.uint64(1)).astype(np.int64) ^ -(words & np.uint64(1)).astype(np.int64))
