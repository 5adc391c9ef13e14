"""From a path, in any of its forms, to shards in splits. No shard is opened."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from atdata._finding import patterns, splits
from atdata._finding.splits import Verdict, some
from atdata._finding.suffixes import Suffixes
from atdata._shards import manifest as manifests
from atdata._shards.manifest import STAGING, Manifest, ShardEntry, Split
from atdata._shards.shard import Shard
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.local import LocalSource
from atdata._storage.readahead import each
from atdata._storage.source import Source
from atdata.errors import AccessError, ArgumentError, MissingFileError, ShardError, UnsupportedError, _warn


@dataclass(frozen=True)
class Found:
    shard: Shard
    split: str
    reason: str
    """Why it is in that split."""
    stored: Split | None
    """The manifest's split that lists it, for the schema and the codec."""


@dataclass(frozen=True)
class Contents:
    shards: list[Found]
    empty: Mapping[str, Split]
    """Splits of the manifest that have no shards."""


class Finder:
    def __init__(self, source: Source, *, typed: bool = False) -> None:
        self._source, self._typed, self._suffixes = source, typed, Suffixes()
        self._local = isinstance(source, LocalSource)

    def find(self, typed_path: str, data_files: Any = None, *, detect: bool = True) -> Contents:
        """`typed_path` is as the user wrote it, since the root folder's name counts only if it was typed."""
        location = patterns.location_of(typed_path)
        if data_files is not None:
            return Contents(self._data_files(location, data_files), {})
        if (contents := self._folder(location, patterns.folder_name(typed_path), detect)) is not None:
            return contents
        root, pattern = patterns.split_root(location)
        paths = patterns.expand(self._source, root, pattern, self._suffixes.is_shard)
        if not paths:
            raise self._nothing(root, f"nothing matches {urls.redact(location)}")
        name = patterns.folder_name(urls.split_query(typed_path)[0].removesuffix(pattern))
        verdicts = splits.detect(paths, root, name, searched=False) if detect else _all_train(paths)
        return Contents(self.named([(urls.join(root, p), verdict) for p, verdict in verdicts.items()]), {})

    def _folder(self, folder: str, typed_name: str, detect: bool) -> Contents | None:
        """Return None if the location is no folder."""
        base = urls.split_query(folder)[0]
        certain = os.path.isdir(folder) if self._local else base.endswith("/") and "*" not in base
        if not certain and (self._local or self._suffixes.is_shard(base) or "*" in base):
            return None
        files = None
        manifest = self.manifest(folder, certain)
        if manifest is not None or not urls.is_http(folder):
            files = patterns.listing(self._source, folder)
        if manifest is not None:
            return self.from_manifest(folder, manifest, files)
        if not certain and not files and (self._is_file(folder) or patterns.has_magic(folder)):
            return None
        if files is None and urls.is_http(folder):
            raise MissingFileError(
                f"No data files: {urls.redact(folder)} has no {manifests.NAME}, and HTTP can't list a "
                "folder. Check the address, or name the shards with braces, as in data-{000..099}.tar."
            )
        # A listing that was refused is asked for again, to raise that refusal.
        paths = self.shard_paths(self._source.list(folder) if files is None else files)
        if not paths:
            raise self._nothing(folder, f"{urls.redact(folder)} holds no .tar or .tar.gz shard")
        verdicts = splits.detect(paths, folder, typed_name, searched=True) if detect else _all_train(paths)
        return Contents(self.named([(urls.join(folder, p), verdict) for p, verdict in verdicts.items()]), {})

    def _is_file(self, url: str) -> bool:
        try:
            self._source.stat(url)
        except MissingFileError:
            return False
        return True

    def shard_paths(self, files: Iterable[str]) -> list[str]:
        return sorted(filter(self._suffixes.is_shard, patterns.visible(files)), key=patterns.natural)

    def manifest(self, folder: str, certain: bool = True) -> Manifest | None:
        try:
            return manifests.read(self._source, folder)
        except MissingFileError:
            return None
        except (AccessError, manifests.NotAManifest) as error:
            # Some servers refuse what they don't have, and some answer with a page.
            if self._local or (certain and urls.is_http(folder)):
                raise
            if isinstance(error, AccessError) and self._shows_manifest(folder):
                raise
            return None

    def _shows_manifest(self, folder: str) -> bool:
        try:
            return manifests.NAME in self._source.list(folder, depth=1)
        except (AccessError, MissingFileError, UnsupportedError):
            return False

    def from_manifest(self, folder: str, manifest: Manifest, files: list[str] | None) -> Contents:
        listed = {entry.path for split in manifest.splits.values() for entry in split.shards}
        if files is not None:
            staged = {path for path in listed if path.startswith(f"{STAGING}/")}
            missing = sorted(listed - staged - set(files))
            nested = tuple(
                path.removesuffix(manifests.NAME) for path in files if path.endswith(f"/{manifests.NAME}")
            )
            strays = [p for p in self.shard_paths(set(files) - listed) if not p.startswith(nested)]
            if (missing or strays) and (newer := self.manifest(folder)) and newer != manifest:
                return self.from_manifest(
                    folder, newer, patterns.listing(self._source, folder)
                )  # A writer is at work.
            if missing:
                raise MissingFileError(
                    f"{urls.redact(folder)} lacks {some(missing)}, which its manifest lists. "
                    "Copy the dataset again."
                )
            if strays and not manifest.unsettled:
                _warn(
                    f"{urls.redact(folder)}: left out {some(strays)}, which its manifest doesn't list. "
                    "To include them, pass data_files."
                )
        found = [
            Found(self._shard(urls.join(folder, entry.path), entry), name, "the manifest says so", split)
            for name, split in manifest.splits.items()
            for entry in split.shards
        ]
        return Contents(found, {name: split for name, split in manifest.splits.items() if not split.shards})

    def _data_files(self, root: str, data_files: Any) -> list[Found]:
        if self._local and not os.path.isdir(root):
            error = ArgumentError if os.path.exists(root) or patterns.has_magic(root) else MissingFileError
            raise error(f"With data_files, path must be a folder, and {root} is none.")
        given = data_files if isinstance(data_files, Mapping) else {"train": data_files}
        located: dict[tuple[str, str], str] = {}
        for split, value in given.items():
            many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
            texts = [os.fspath(p) if isinstance(p, os.PathLike) else p for p in (value if many else [value])]
            if not (
                isinstance(split, str) and split and texts and all(isinstance(t, str) and t for t in texts)
            ):
                raise ArgumentError(_DATA_FILES)
            for text in texts:
                folder, pattern = root, text.removeprefix("./")
                if urls.scheme(text) or (self._local and text.startswith(("/", "~"))):
                    folder, pattern = patterns.split_root(patterns.location_of(text))
                if urls.scheme(folder) != urls.scheme(root):
                    raise ArgumentError(
                        f"data_files are relative to path, and {urls.redact(text)} is elsewhere."
                    )
                paths = patterns.expand(self._source, folder, pattern, self._suffixes.is_shard)
                if not paths:
                    raise self._nothing(root, f"'{urls.redact(text)}' matches nothing in {urls.redact(root)}")
                for url in (urls.join(folder, path) for path in paths):
                    located.setdefault((split, os.path.normpath(url) if self._local else url), url)
        if not located:
            raise ArgumentError(_DATA_FILES)
        if shared := [urls.redact(url) for url, n in Counter(url for _, url in located).items() if n > 1]:
            _warn(f"data_files puts {some(shared)} in more than one split. If that is not meant, narrow it.")
        return self.named([(url, (split, "data_files says so")) for (split, _), url in located.items()])

    def named(self, located: list[tuple[str, Verdict]]) -> list[Found]:
        """Make shards of files that were named one by one. A manifest beside them still knows their type."""
        folders = list(dict.fromkeys(urls.parent(url) for url, _ in located))
        if not self._local:  # Each costs a request, and a signature is valid for one object only.
            needless = self._typed and len(located) == 1
            folders = [folder for folder in folders if urls.redact(folder) == folder and not needless]
        known: dict[str, tuple[ShardEntry, Split]] = {}
        read = map if self._local else each
        for folder, manifest in zip(folders, read(lambda f: self.manifest(f, False), folders), strict=True):
            if manifest is not None and manifest.unsettled:
                raise ShardError(
                    f"A write to {urls.redact(folder)} didn't finish, so its files are a mix of old and new. "
                    "Load the folder itself, which is whole, or run the write again."
                )
            for split in manifest.splits.values() if manifest else ():
                known |= {urls.join(folder, entry.path): (entry, split) for entry in split.shards}
        found = []
        for url, (name, reason) in located:
            entry, stored = known.get(url, (None, None))
            found.append(Found(self._shard(url, entry), name, reason, stored))
        return found

    def _shard(self, url: str, entry: ShardEntry | None) -> Shard:
        return Shard(File(self._source, url), self._suffixes.compression_of(url), entry)

    def _nothing(self, folder: str, problem: str) -> MissingFileError:
        staging = urls.join(folder, STAGING)
        if os.path.isdir(staging) if self._local else patterns.listing(self._source, staging):
            return MissingFileError(
                f"No data files: a write to {urls.redact(folder)} didn't finish. Run it again."
            )
        return MissingFileError(
            f"No data files: {problem}. Check the path; other formats become shards with `atdata convert`."
        )


_DATA_FILES = "data_files must be a pattern, a list of patterns, or a mapping of split to either; none empty."


def _all_train(paths: Iterable[str]) -> dict[str, Verdict]:
    return dict.fromkeys(paths, ("train", "it was named"))
