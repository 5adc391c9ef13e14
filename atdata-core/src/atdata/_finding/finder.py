"""From a path, in any of its forms, to shards in splits. No shard is opened."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from atdata import plugins
from atdata._finding import partitions, patterns, splits, tables
from atdata._finding.layout import Layout, Listing, layout_of_folder, no_configurations
from atdata._finding.merging import check_no_copies, check_one_table
from atdata._finding.splits import Verdict, some
from atdata._finding.suffixes import Suffixes
from atdata._shards import manifest as manifests
from atdata._shards.manifest import STAGING, Manifest, ShardEntry, Split
from atdata._shards.part import Part
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.local import LocalSource
from atdata._storage.moving_file import MovingFile
from atdata._storage.readahead import each
from atdata._storage.source import Source
from atdata.errors import AccessError, ArgumentError, MissingFileError, ShardError, UnsupportedError, _warn


@dataclass(frozen=True)
class Found:
    shard: Part
    split: str
    reason: str
    """Why it is in that split."""
    stored: Split | None
    """The manifest's split that lists it, for the schema and the codec."""

    @property
    def url(self) -> str:
        return self.shard.file.url if self.shard.file else ""


@dataclass(frozen=True)
class Contents:
    shards: list[Found]
    empty: Mapping[str, Split]
    """Splits of the manifest that have no shards."""


class Finder:
    def __init__(self, source: Source, *, typed: bool = False, suffixes: Suffixes | None = None) -> None:
        self._source, self._typed, self._suffixes = source, typed, suffixes or Suffixes()
        self._local = isinstance(source, LocalSource)

    def find(
        self, typed_path: str, data_files: Any = None, *, detect: bool = True, name: str | None = None
    ) -> Contents:
        """`typed_path` is as the user wrote it, since the root folder's name counts only if it was typed."""
        location = patterns.location_of(typed_path)
        if (pinned := self.pinned(location)) != location:
            location = typed_path = pinned
        if data_files is not None:
            if name is not None:
                raise ArgumentError("name and data_files both choose the files. Give one of them.")
            return Contents(self._data_files(location, data_files), {})
        if (contents := self._folder(location, patterns.folder_name(typed_path), detect, name)) is not None:
            return contents
        if name is not None:
            raise no_configurations(location, name)
        root, pattern = patterns.split_root(location)
        paths = self._expand(root, pattern)
        if not paths and (others := patterns.expand(self._source, root, pattern, lambda path: True)):
            raise MissingFileError(
                f"No data files: {urls.redact(location)} matches {some(others)}, and no shard. Check the "
                "pattern; other formats become shards with `atdata convert`."
            )
        if not paths:
            raise self._nothing(root, f"nothing matches {urls.redact(location)}")
        typed_name = patterns.folder_name(urls.split_query(typed_path)[0].removesuffix(pattern))
        return self._in_splits(paths, root, typed_name if detect else None, searched=False)

    def pinned(self, location: str) -> str:
        answer = None if self._local else plugins._first("atdata_pin", str, url=location, source=self._source)
        return answer[1] if answer else location

    def _laid_out(self, folder: str, layout: Layout, detect: bool) -> Contents:
        shown, found, unread = urls.redact(folder), list[tuple[str, Verdict]](), list[str]()
        for split, paths in layout.splits.items():
            shards = dict.fromkeys(
                p for p in paths if self._suffixes.is_shard(p) or self._suffixes.is_table(p)
            )
            unread += [path for path in paths if path not in shards]
            if split is None:
                table = any(map(self._suffixes.is_table, shards))
                found += splits.detect(
                    list(shards), folder, "", searched=False, hub=True, tables=table
                ).items()
            else:
                found += [(path, (split, f"{layout.reason} says so")) for path in shards]
        if unread:
            problem = (
                f"{some(unread)} can't be read in place. Make shards of such files with `atdata convert`"
            )
            remedy = ", or name the others with data_files" * bool(found)
            raise UnsupportedError(f"{shown}: {problem}{remedy}.{plugins._failures()}")
        if not found:
            raise MissingFileError(
                f"No data files: none in {shown} is of its configuration. Pass data_files."
            )
        if empty := [split for split, paths in layout.splits.items() if split and not paths]:
            _warn(f"{shown}: left out the splits {some(empty)}, whose files are not there.")
        found = found if detect else list(_all_train(path for path, _ in found).items())
        return Contents(
            self.named([(urls.join(folder, path), verdict) for path, verdict in found], folder), {}
        )

    def _expand(self, root: str, pattern: str) -> list[str]:
        """A wildcard finds tars or, only where there is none, tables."""
        listings: dict[Any, list[str]] = {}
        paths = patterns.expand(self._source, root, pattern, self._suffixes.is_shard, listings)
        return paths or self._suffixes.likeliest(
            patterns.expand(self._source, root, pattern, self._is_finished_table, listings)
        )

    def _is_finished_table(self, path: str) -> bool:
        return self._suffixes.is_table(path) and not tables.is_scratch(path)

    def _in_splits(self, paths: list[str], root: str, typed_name: str | None, searched: bool) -> Contents:
        """With no `typed_name`, all are of one split."""
        table = self._suffixes.is_table(paths[0])
        if typed_name is None:
            verdicts = _all_train(paths)
        else:
            hub = table or urls.scheme(root) == "hf"
            verdicts = splits.detect(paths, root, typed_name, searched=searched, hub=hub, tables=table)
        found = self.named([(urls.join(root, p), v) for p, v in verdicts.items()], root)
        if searched and table:
            parts = {path: item.shard for path, item in zip(verdicts, found, strict=True)}
            of_path = {path: split for path, (split, _) in verdicts.items()}
            check_one_table(urls.redact(root), of_path, lambda path: (parts[path].field_names() or (), True))
        elif searched:
            check_no_copies(urls.redact(root), verdicts)
        return Contents(found, {})

    def _folder(self, folder: str, typed_name: str, detect: bool, name: str | None) -> Contents | None:
        """Return None if the location is no folder."""
        base = urls.split_query(folder)[0]
        certain = os.path.isdir(folder) if self._local else base.endswith("/") and "*" not in base
        # In a bucket, Spark's "x.parquet" is a folder.
        one_file = self._suffixes.is_shard(base) or (urls.is_http(base) and self._suffixes.is_table(base))
        if not certain and (self._local or one_file or "*" in base):
            return None
        files = None
        manifest = self.manifest(folder, certain)
        if manifest is not None or not urls.is_http(folder):
            files = patterns.listing(self._source, folder)
        layout = layout_of_folder(Listing(self._source, folder, files, name)) if files else None
        if layout and layout.exact:
            return self._laid_out(folder, layout, detect)
        if name is not None:
            return None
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
        files = list(self._source.list(folder)) if files is None else files
        files = [path for paths in layout.splits.values() for path in paths] if layout else files
        paths = self.shard_paths(files) or self._suffixes.likeliest(
            sorted(filter(self._is_finished_table, patterns.visible(files)), key=patterns.natural)
        )
        if not paths:
            others = "".join(f", and no {known.name} file" for known in self._suffixes.formats)
            raise self._nothing(folder, f"{urls.redact(folder)} holds no .tar or .tar.gz shard{others}")
        return self._in_splits(paths, folder, typed_name if detect else None, searched=True)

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
        finals = manifests.final_names(manifest)

        def shard(entry: ShardEntry) -> Part:
            url, final = urls.join(folder, entry.path), finals.get(entry.path)
            file = (
                MovingFile(self._source, url, urls.join(folder, final)) if final else File(self._source, url)
            )
            return self._suffixes.shard(file, entry, 0)

        found = [
            Found(shard(entry), name, "the manifest says so", split)
            for name, split in manifest.splits.items()
            for entry in split.shards
        ]
        return Contents(found, {name: split for name, split in manifest.splits.items() if not split.shards})

    def _data_files(self, root: str, data_files: Any) -> list[Found]:
        if self._local and not os.path.isdir(root):
            error = ArgumentError if os.path.exists(root) or patterns.has_magic(root) else MissingFileError
            raise error(f"With data_files, path must be a folder, and {root} is none.")
        located: dict[tuple[str, str], str] = {}
        for split, texts in (wanted := patterns_by_split(data_files)).items():
            for text in texts:
                folder, pattern = root, text.removeprefix("./")
                if urls.scheme(text) or (self._local and text.startswith(("/", "~"))):
                    folder, pattern = patterns.split_root(patterns.location_of(text))
                if urls.scheme(folder) != urls.scheme(root):
                    raise ArgumentError(
                        f"data_files are relative to path, and {urls.redact(text)} is elsewhere."
                    )
                folder = folder if folder == root else self.pinned(folder)
                paths = self._expand(folder, pattern)
                if not paths:
                    raise self._nothing(root, f"'{urls.redact(text)}' matches nothing in {urls.redact(root)}")
                for url in (urls.join(folder, path) for path in paths):
                    located.setdefault((split, os.path.normpath(url) if self._local else url), url)
        check_apart(located, wanted)
        return self.named([(url, (split, "data_files says so")) for (split, _), url in located.items()], root)

    def named(self, located: list[tuple[str, Verdict]], root: str | None = None) -> list[Found]:
        """Make shards of files that were named one by one. A manifest beside them still knows their type."""
        tars = [url for url, _ in located if not self._suffixes.is_table(urls.name(url))]
        folders = list(dict.fromkeys(map(urls.parent, tars)))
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
            found.append(Found(self._shard(url, entry, partitions.depth_of(url, root)), name, reason, stored))
        return found

    def _shard(self, url: str, entry: ShardEntry | None, partitions: int = 0) -> Part:
        return self._suffixes.shard(File(self._source, url), entry, partitions)

    def _nothing(self, folder: str, problem: str) -> MissingFileError:
        staging = urls.join(folder, STAGING)
        if os.path.isdir(staging) if self._local else patterns.listing(self._source, staging):
            return MissingFileError(
                f"No data files: a write to {urls.redact(folder)} didn't finish. Run it again."
            )
        return MissingFileError(
            f"No data files: {problem}. Check the path; other formats become shards with `atdata convert`."
        )


def patterns_by_split(data_files: Any) -> dict[str, list[str]]:
    given = data_files if isinstance(data_files, Mapping) else {"train": data_files}
    found: dict[Any, list[Any]] = {}
    for split, value in given.items():
        many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
        found[split] = [
            os.fspath(p) if isinstance(p, os.PathLike) else p for p in (value if many else [value])
        ]
    words = [word for split, texts in found.items() for word in (split, *texts)]
    if not (found and all(found.values()) and all(isinstance(word, str) and word for word in words)):
        raise ArgumentError(
            "data_files must be a pattern, a list of patterns, or a mapping of split to either; none empty."
        )
    return found


def check_apart(located: Iterable[tuple[str, str]], patterns: Mapping[str, list[str]]) -> None:
    """Refuse a file that is in two splits, unless they were given the very same patterns."""
    seen: dict[str, str] = {}
    for split, url in located:
        if patterns[first := seen.setdefault(url, split)] != patterns[split]:
            raise ArgumentError(
                f"data_files puts {urls.redact(url)} in both '{first}' and '{split}'. Narrow the patterns; "
                "or, to have it in both, load each split by a call of its own."
            )


def _all_train(paths: Iterable[str]) -> dict[str, Verdict]:
    return dict.fromkeys(paths, ("train", "it was named"))
