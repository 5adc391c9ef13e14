"""`atdata.json`: a folder's splits, their schema and their shards. See docs/format.md."""

from __future__ import annotations

import itertools
import re
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from atdata._samples.schema import classes_in
from atdata._shards import tar
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.source import Source
from atdata.errors import ArgumentError, FormatError, ShardError

NAME = "atdata.json"
STAGING = ".atdata-staging"
"""The folder in which shards wait until their write is complete."""
VERSION = 2
"""The newest that this release reads. It writes the lowest that holds the content."""
LARGEST = 512 << 20
_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 42)]
_Key = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


class ShardEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """A shard that atdata wrote has all of these. One that it found in the folder has only a path."""

    path: str
    samples: _Count | None = None
    size: Annotated[int, msgspec.Meta(ge=0)] | None = None
    data_size: Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)] | None = None
    digest: str | None = None
    keyed: bool = False
    """Whether the keys were given, and are not numbers of ours."""
    copied: bool = False
    """Whether they are the numbers of the rows that a function made these from."""

    def __post_init__(self) -> None:
        _check_path(self.path)
        if len({value is None for value in (self.samples, self.size, self.data_size, self.digest)}) > 1:
            raise ValueError(f"the facts about {self.path!r} are incomplete")
        if (self.samples or 0) * tar.BLOCK > (self.data_size or 0):
            raise ValueError(f"{self.path!r} is too small for its {self.samples:,} samples")


class Split(msgspec.Struct, frozen=True):
    shards: list[ShardEntry]
    codec: str | None = None
    schema: dict[str, Any] | None = None
    classes: dict[str, list[str]] | msgspec.UnsetType = msgspec.UNSET
    """The class names of samples that have no schema to hold them."""
    next_key: _Key | msgspec.UnsetType = msgspec.UNSET
    """One more than the highest key that is a number. An append goes on from it."""

    @property
    def class_names(self) -> dict[str, tuple[str, ...]]:
        return classes_in(self.schema) or {name: tuple(names) for name, names in (self.classes or {}).items()}

    @property
    def staged(self) -> bool:
        """Whether its shards still wait for their final names."""
        return any(is_staged(entry.path) for entry in self.shards)


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    version: int
    splits: dict[str, Split]
    obsolete: list[str] = []
    """Shards that a write has replaced, and has not removed yet."""
    abandoned: list[str] = []
    """Stages of other writers that a write has overtaken, and has not removed yet."""
    appended: list[str] = []
    """The splits whose staged shards were appended, which a later write must not take for a first try."""
    retired: list[str] = []
    """Names that no shard gets again, since a writer that stalled may yet delete them."""
    revision: int = 0
    """Tells this manifest from an earlier one of the same shards, where a stalled writer must know."""

    def __post_init__(self) -> None:
        for path in (*self.obsolete, *self.abandoned):
            _check_path(path)
        if strange := [path for path in self.abandoned if path.rpartition("/")[0] != STAGING]:
            raise ValueError(f"{strange[0]!r} is no stage")
        paths = [entry.path for split in self.splits.values() for entry in split.shards]
        if len(set(paths)) != len(paths):
            raise ValueError("a shard is listed twice")

    @property
    def unsettled(self) -> bool:
        """Whether the files in the folder are a mix of two writes. The manifest itself is right."""
        return bool(self.obsolete or self.abandoned) or any(split.staged for split in self.splits.values())


class NotAManifest(FormatError):
    """A web page in a manifest's place."""


class _Versioned(msgspec.Struct):
    version: int


def _check_path(path: str) -> None:
    if "\0" in path or "\\" in path or {"", ".", ".."} & set(path.split("/")):
        raise ValueError(f"{path!r} is no path inside the folder")


def parse(data: bytes, name: str) -> Manifest:
    if data.lstrip().startswith(b"<"):
        raise NotAManifest(f"{name} is no manifest: it looks like a web page. Check the address.")
    try:
        version = msgspec.json.decode(data, type=_Versioned).version
        if version <= VERSION:
            return msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise FormatError(
            f"{name} is no valid manifest: {error}. Copy it again, or delete it: the shards load without it."
        ) from None
    raise FormatError(
        f"{name} has format version {version}, and this release reads up to {VERSION}. Upgrade atdata."
    )


def read(source: Source, folder: str) -> Manifest:
    file = File(source, urls.join(folder, NAME))
    for _ in range(4):
        with suppress(ShardError):  # A writer replaced it just now.
            return parse(file.afresh().read_all(LARGEST), str(file))
    return parse(file.read_all(LARGEST), str(file))


def dump(manifest: Manifest) -> bytes:
    # A reader of version 1 ignores the keys that it doesn't know. These two it would finish wrongly.
    special = manifest.appended or (manifest.retired and manifest.unsettled)
    lowest = msgspec.structs.replace(manifest, version=2 if special else 1)
    return msgspec.json.format(msgspec.json.encode(lowest), indent=1) + b"\n"


def final_names(manifest: Manifest) -> dict[str, str]:
    """Return the name that each staged shard is to get. They count on from those that the split has."""
    finals, retired = {}, set(manifest.retired)
    for name, split in manifest.splits.items():
        if split.staged:
            named = [entry.path for entry in split.shards if not is_staged(entry.path)]
            ours = re.compile(rf"{re.escape(checked_name(name))}-([0-9]{{6,18}})\.")
            taken = (int(match[1]) + 1 for path in named if (match := ours.match(path)))
            numbers = itertools.count(max([len(named), *taken]))
            for path in filter(is_staged, (entry.path for entry in split.shards)):
                suffix = urls.name(path).partition(".")[2]
                free = (f"{name}-{number:06d}.{suffix}" for number in numbers)
                finals[path] = next(final for final in free if final not in retired)
    return finals


def is_staged(path: str) -> bool:
    return path.startswith(f"{STAGING}/")


def checked_name(split: object) -> str:
    if not isinstance(split, str) or not re.fullmatch(r"\w[\w.-]{0,99}", split):
        raise ArgumentError(f"A split's name is up to 100 letters, digits, '_', '-' and '.', not {split!r}.")
    return split
