"""Changing a dataset's folder all at once.

New shards are written to a hidden staging folder. One write of the manifest, which points there, makes
them the dataset. Only then do they get their final names, and the old ones go. So wherever a writer
stops, the manifest describes a whole dataset, and the next writer can finish or clear what was left.
"""

from __future__ import annotations

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from atdata._finding import splits
from atdata._finding.finder import Finder
from atdata._finding.patterns import folder_name, location_of
from atdata._finding.sources import open_source
from atdata._finding.suffixes import Suffixes
from atdata._samples.compare import differences
from atdata._samples.layout import layout_of
from atdata._samples.rebuild import rebuild
from atdata._samples.schema import Schema
from atdata._shards import manifest as manifests
from atdata._shards.manifest import STAGING, Manifest, ShardEntry, Split
from atdata._shards.writer import ShardFormat, ShardsWriter
from atdata._storage import urls
from atdata._storage.local import TEMPORARY, LocalSource, explained
from atdata._storage.lock import locked
from atdata._storage.readahead import each
from atdata.errors import ArgumentError, AtdataError, DatasetExistsError, SchemaError, StorageError


class Destination:
    """One write of some splits to a folder. It pickles, so that other processes can write shards."""

    def __init__(
        self,
        path: Any,
        names: Iterable[str],
        form: ShardFormat,
        *,
        overwrite: bool,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        self.folder, self.form, self._overwrite = location_of(path), form, overwrite
        self._stages = {_checked_name(name): f"{STAGING}/{name}.{secrets.token_hex(8)}" for name in names}
        if isinstance(path, str) and path.startswith("@"):
            raise ArgumentError(f"{path} is a name in an index, not a folder. Use index.save(name, dataset).")
        if os.path.isfile(self.folder) or Suffixes().is_shard(urls.name(self.folder)):
            raise ArgumentError(f"{self} names a file, but a dataset is a folder of shards. Give a folder.")
        self.source = open_source(self.folder, storage_options, cache=False)
        if urls.is_http(self.folder):
            raise self.source._read_only(self.folder)
        self._local = isinstance(self.source, LocalSource)
        self._typed_name, self._committing = folder_name(os.fspath(path)), False
        self._before, files = self._survey()
        self._check_names(self._before)
        if not self._before.unsettled:  # Refuse now what would be refused after hours of writing.
            self._check_free((f"{name}-000000{form.suffix}" for name in self._stages), self._before, files)

    def __str__(self) -> str:
        return urls.redact(self.folder)

    def writer(self, split: str, prefix: str = "") -> ShardsWriter:
        """Return a writer of staged shards. Each writer of one split needs its own `prefix`, without dots."""
        stem, suffix = f"{self._stages[split]}/{prefix}", self.form.suffix
        return ShardsWriter(self.source, self.folder, lambda number: f"{stem}{number:06d}{suffix}", self.form)

    def check_schema(self, schema: Schema | None, manifest: Manifest | None = None) -> None:
        """Refuse a type other than that of the splits that stay."""
        for name, split in (manifest or self._before).splits.items():
            if name not in self._stages and schema and split.schema and split.schema != schema:
                new, old = layout_of(rebuild(schema)), layout_of(rebuild(split.schema))
                if found := differences(old, new) or differences(new, old):
                    raise SchemaError(
                        f"{self} holds {old.name} samples in '{name}', and {new.name} is another type: "
                        f"{'; '.join(found)}. Write to another folder, or overwrite all splits at once."
                    )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other writers from publishing."""
        with ExitStack() as stack:
            with explained(str(self)):
                if self._local:
                    os.makedirs(self.folder, exist_ok=True)
                stack.enter_context(locked(self.source, self.folder))
            yield

    def publish(self, written: Mapping[str, Split]) -> None:
        """Make the staged shards that `written` lists the dataset's splits, and remove all others."""
        with self.held():
            old, files = self._survey()
            self._check_names(old)
            if old.unsettled:
                self._settle(old)
                old, files = self._survey()
            self._check(old, written, files)
            everything = {**old.splits, **written}
            ordered = {name: everything[name] for name in splits.in_order(everything)}
            new = Manifest(manifests.VERSION, ordered, self._obsolete(old, files))
            self._committing = True
            manifests.write(self.source, self.folder, new)
            self._settle(new)
            with suppress(StorageError):  # The write is complete, and the next one clears what is left.
                # What killed writers of these splits left goes too. One that runs is refused in the end.
                self._clear(lambda stage: stage.removeprefix(f"{STAGING}/").rpartition(".")[0] in written)
                self._remove(filter(TEMPORARY.fullmatch, files))

    def discard(self) -> None:
        """Remove what was staged, unless the manifest came to rely on it."""
        if self._committing and not self._local:  # A request that seemed to fail may still arrive.
            return
        with suppress(AtdataError):
            manifest = Finder(self.source).manifest(self.folder) or Manifest(manifests.VERSION, {})
            used = {_stage_of(entry.path) for split in manifest.splits.values() for entry in split.shards}
            self._clear(lambda stage: stage in self._stages.values() and stage not in used)

    def _survey(self) -> tuple[Manifest, set[str]]:
        """Return the dataset that is there, and the folder's files."""
        finder = Finder(self.source)
        files = set(self.source.list(self.folder))
        return finder.manifest(self.folder) or self._adopt(finder.shard_paths(files), files), files

    def _adopt(self, paths: list[str], files: set[str]) -> Manifest:
        """List the shards of a folder without a manifest, so that writing one doesn't hide them."""
        others = tuple(
            path.removesuffix(manifests.NAME) for path in files if path.endswith(f"/{manifests.NAME}")
        )
        found: dict[str, list[ShardEntry]] = {}
        for path in paths:
            verdict = None if path.startswith(others) else splits.by_rule(path, self.folder)
            if verdict or "/" not in path:
                split, _ = verdict or splits.by_root(self._typed_name)
                found.setdefault(split, []).append(ShardEntry(path))
        return Manifest(manifests.VERSION, {name: Split(entries) for name, entries in found.items()})

    def _obsolete(self, old: Manifest, files: set[str]) -> list[str]:
        """Return the shards that this write replaces and that atdata wrote. No other is ever deleted."""
        replaced = [entry for name in self._stages if name in old.splits for entry in old.splits[name].shards]
        return [entry.path for entry in replaced if entry.digest or urls.offsets_of(entry.path) in files]

    def _check_names(self, old: Manifest) -> None:
        for name in self._stages:
            # A write that was adding this split, and never finished, can be run again as it was.
            unfinished = name in old.splits and old.splits[name].staged and not old.obsolete
            if name in old.splits and not (self._overwrite or unfinished):
                raise DatasetExistsError(
                    f"{self} already holds the split '{name}'. Pass overwrite=True to replace it, or choose "
                    "another split or folder."
                )
            for other in (*old.splits, *self._stages):
                if other != name and other.casefold() == name.casefold():
                    raise ArgumentError(
                        f"The splits '{other}' and '{name}' differ only in letter case, so on some disks "
                        "their shards would replace each other. Choose another name."
                    )

    def _check_free(self, finals: Iterable[str], old: Manifest, files: set[str]) -> None:
        if taken := sorted(files.intersection(finals).difference(self._obsolete(old, files))):
            raise DatasetExistsError(
                f"{self} holds {splits.some(taken)}, which atdata didn't write and won't replace. Move that "
                "away, or write to another folder."
            )

    def _check(self, old: Manifest, written: Mapping[str, Split], files: set[str]) -> None:
        staged = set(self._staged())
        for name, split in written.items():
            self.check_schema(split.schema, old)
            if not split.shards and name in old.splits and old.splits[name].shards:
                raise ArgumentError(
                    f"There are no samples for '{name}', so {self} is left as it is. "
                    "Was the iterator used up?"
                )
            if not all({entry.path, urls.offsets_of(entry.path)} <= staged for entry in split.shards):
                raise self.overtaken()
            self._check_free((_final_path(name, n, e.path) for n, e in enumerate(split.shards)), old, files)

    def overtaken(self) -> StorageError:
        return StorageError(
            f"The shards staged in {self} are gone: another writer finished the same split first, or they "
            "were deleted. Nothing of this write was published; run it again."
        )

    def _settle(self, manifest: Manifest) -> None:
        """Give staged shards their final names, and remove replaced ones. It is safe to do again."""
        moves: dict[str, str] = {}
        settled = {}
        for name, split in manifest.splits.items():
            entries = list(split.shards)
            for number, entry in enumerate(entries):
                if entry.path.startswith(f"{STAGING}/"):
                    entries[number] = replace(
                        entry, path=_final_path(_checked_name(name), number, entry.path)
                    )
                    final = entries[number].path
                    moves |= {entry.path: final, urls.offsets_of(entry.path): urls.offsets_of(final)}
            settled[name] = replace(split, shards=entries)
        self._each(lambda path: self.source.copy(self._url(path), self._url(moves[path])), moves)
        self._remove({*manifest.obsolete, *map(urls.offsets_of, manifest.obsolete)} - set(moves.values()))
        manifests.write(self.source, self.folder, Manifest(manifests.VERSION, settled))
        with suppress(StorageError):
            self._clear(set(map(_stage_of, moves)).__contains__)

    def _url(self, path: str) -> str:
        return urls.join(self.folder, path)

    def _staged(self) -> list[str]:
        return [f"{STAGING}/{path}" for path in self.source.list(self._url(STAGING))]

    def _each(self, function: Any, paths: Iterable[str]) -> None:
        list((map if self._local else each)(function, paths))

    def _remove(self, paths: Iterable[str]) -> None:
        self._each(lambda path: self.source.delete(self._url(path)), list(paths))

    def _clear(self, unwanted: Callable[[str], bool]) -> None:
        """Remove whole stages, each of which holds one writer's shards of one split."""
        if not self._local:
            self._remove(path for path in self._staged() if unwanted(_stage_of(path)))
            return
        with suppress(OSError):  # There is no staging folder, or it is still in use.
            for name in os.listdir(self._url(STAGING)):
                if unwanted(f"{STAGING}/{name}"):
                    shutil.rmtree(self._url(f"{STAGING}/{name}"), ignore_errors=True)
            os.rmdir(self._url(STAGING))


def _checked_name(split: Any) -> str:
    if not isinstance(split, str) or not re.fullmatch(r"\w[\w.-]{0,99}", split):
        raise ArgumentError(f"A split's name is up to 100 letters, digits, '_', '-' and '.', not {split!r}.")
    return split


def _stage_of(path: str) -> str:
    return "/".join(path.split("/")[:2])


def _final_path(split: str, number: int, staged: str) -> str:
    return f"{split}-{number:06d}.{urls.name(staged).partition('.')[2]}"
