"""From a path, a pattern or a URL to the files to convert. Each file is used, no data, or named."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

from atdata import Importer, Source
from atdata.errors import ArgumentError, MissingFileError
from atdata.kit import Listing
from atdata.kit.files import (
    File,
    Finder,
    LocalSource,
    by_words,
    check_no_copies,
    check_one_table,
    layout_of_folder,
    open_source,
    patterns,
    patterns_by_split,
    splits,
    urls,
    worded_split,
)
from atdata.kit.shards import manifest as manifests
from atdata_convert._choosing import (
    CHOOSE,
    Chosen,
    columns_of,
    main_kind,
    splits_of,
    tell_of_merging,
    without_copies,
)
from atdata_convert._folder import Folder
from atdata_convert._formats.arrays import arrays_in, is_array_file
from atdata_convert._formats.media import SIDECARS, Item
from atdata_convert._inputs import Input, TableOptions
from atdata_convert._joining import items_of
from atdata_convert._metadata_tables import GivenRows, MetadataTables
from atdata_convert._names import Names, is_zip
from atdata_convert._parts import Rows
from atdata_convert._zipped import ZipSource

Located = tuple[Importer, Input] | tuple[str, Rows] | Item


class Discovery:
    def __init__(self, options: Mapping[str, Any] | None, output: str, table: TableOptions) -> None:
        self._options, self._output, self._names = options, output.rstrip("/") + "/", Names(table)
        self._sources: dict[str, Source] = {}
        self.left_out: list[str] = []

    def find(
        self, typed: str | os.PathLike[str], split: str | None, among_others: bool = False
    ) -> list[Located]:
        """Return the files in order. With `split`, no split is detected."""
        location, text = patterns.location_of(typed, "source"), urls.split_query(os.fspath(typed))[0]
        source = self._source(location)
        if (files := self._listing(source, location)) is not None:
            found = self._in_folder(self._folder(source, location, text), files, split, among_others)
        else:
            root, pattern = patterns.split_root(location)
            paths = self._expand(source, root, pattern)
            found = self._named(self._folder(source, root, text.removesuffix(pattern)), paths, split, None)
        if not found:
            raise self._nothing(urls.redact(location))
        return found

    def choose(self, typed: str | os.PathLike[str], wanted: Mapping[str | None, Any]) -> list[Located]:
        """Return the files that `data_files` names below a folder, by split."""
        location = patterns.location_of(typed, "source")
        source = self._source(location)
        if is_zip(urls.name(location)) and not os.path.isdir(location):
            source = ZipSource(File(source, location))
        elif isinstance(source, LocalSource) and not os.path.isdir(location):
            raise ArgumentError(f"With data_files, source must be a folder, and {location} is none.")
        folder, files = self._folder(source, location, os.fspath(typed)), patterns.listing(source, location)
        found: list[Located] = []
        for split, given in wanted.items():
            paths = []
            for text in _patterns(given):
                if not (matched := self._expand(source, location, text)):
                    raise self._nothing(f"'{text}' in {folder}")
                paths += matched
            found += self._named(folder, list(dict.fromkeys(paths)), split, files)
        return found

    def _source(self, location: str) -> Source:
        host = urls.host(location)
        if host not in self._sources:
            self._sources[host] = open_source(location, self._options, cache=False)
        return self._sources[host]

    def _folder(self, source: Source, url: str, typed: str) -> Folder:
        return Folder(source, url, patterns.folder_name(typed), self._names, self.left_out)

    def _expand(self, source: Source, root: str, pattern: str) -> list[str]:
        """Arrays count only where nothing else matches, since they also lie beside pictures."""
        listings: dict[Any, list[str]] = {}
        paths = patterns.expand(source, root, pattern, self._is_wanted, listings)
        return paths or patterns.expand(source, root, pattern, is_array_file, listings)

    def _is_wanted(self, path: str) -> bool:
        return self._names.readable(path) and not re.search(r"(^|/)(_temporary|_delta_log|__MACOSX)/", path)

    def _nothing(self, where: str) -> MissingFileError:
        return MissingFileError(
            f"No data files: {where} holds or matches no file that can be converted. "
            f"Check the path. {self._names.known()}"
        )

    def _listing(self, source: Source, location: str) -> list[str] | None:
        """Return a folder's files, or None if the location is no folder."""
        if isinstance(source, LocalSource):
            return list(source.list(location)) if os.path.isdir(location) else None
        base = urls.split_query(location)[0]
        if "*" in base or (
            not base.endswith("/") and (patterns.has_magic(location) or self._names.readable(base))
        ):
            # Spark names its folders like files.
            spark = base.endswith(".parquet") and not urls.is_http(base) and not patterns.has_magic(location)
            return (patterns.listing(source, location) or None) if spark else None
        if not urls.is_http(location):
            return list(source.list(location)) or None
        if Finder(source).manifest(location, certain=False):
            return [manifests.NAME]
        if base.endswith("/"):
            raise MissingFileError(
                f"No data files: HTTP can't list {urls.redact(location)}. Name the files, with braces if "
                "there are many, as in part-{000..099}.jsonl."
            )
        return None

    def _in_folder(self, folder: Folder, files: list[str], split: str | None, among: bool) -> list[Located]:
        files = sorted(files, key=patterns.natural)
        if manifests.NAME in files:
            return self._dataset(folder, files, split)
        layout = layout_of_folder(Listing(folder.source, folder.url, files, None, among))
        if layout is None:
            return self._searched(folder, files, split, {})
        said = {path: name for name, paths in layout.splits.items() for path in paths}
        if layout.rows:
            return [*items_of(folder, [], GivenRows(folder, files, layout.rows, said), split)[0]]
        if not layout.exact:
            return self._searched(folder, sorted(said, key=patterns.natural), split, said)
        data = [path for path in self._data(files) if self._names.readable(path)]
        said = {
            path: name
            for path, name in said.items()
            if self._names.readable(path) and not self._names.is_no_data(path)
        }
        media = {path for path in data if self._names.family(path) == "media"}
        if not said or (
            media and media <= said.keys()
        ):  # Class folders and tables of media say more than a card.
            return self._searched(folder, files, split, {})
        others = [
            path for path in data if path not in said and path not in media and path not in layout.records
        ]
        folder.leave_out(others, f"which {layout.reason} lacks. To choose others, pass data_files.")
        tell_of_merging(folder, said.values(), split)
        return self._named(folder, list(said), split, files, said)

    def _dataset(self, folder: Folder, files: list[str], split: str | None) -> list[Located]:
        others = [p for p in self._data(files) if self._names.family(p) not in (None, "shards")]
        if others and folder.url.rstrip("/") + "/" == self._output:
            raise ArgumentError(
                f"{folder} holds a dataset and {splits.some(others)}, and either could be "
                "meant to replace it. Name the files with a pattern, or write to another folder."
            )
        found = Finder(folder.source).find(urls.join(folder.url, "")).shards
        tell_of_merging(folder, [item.split for item in found], split)
        inputs = (
            Input(File(folder.source, url := item.url), urls.name(url), split or item.split) for item in found
        )
        return [(self._names.needed_importer(given), given) for given in inputs]

    def _data(self, files: list[str]) -> list[str]:
        return [path for path in files if not self._names.is_no_data(path)]

    def _searched(self, folder: Folder, files: list[str], split: str | None, said: Chosen) -> list[Located]:
        """Take the kind of file that a folder has most of, with all that belongs to those files."""
        datasets = tuple(p.removesuffix(manifests.NAME) for p in files if p.endswith(f"/{manifests.NAME}"))
        families = {
            path: "dataset" if path.startswith(datasets) and family == "shards" else family
            for path in self._data(files)
            if not (path.startswith(datasets) and urls.join(folder.url, path).startswith(self._output))
            for family in [self._names.family(path)]
        }
        named = {path for path, family in families.items() if family == "json" and by_words(path)}
        if "tables" in families.values() and not {"media", "shards"} & set(families.values()):
            families |= dict.fromkeys(named, "tables")  # Settings in JSON are not named for a split.
        kind = main_kind(self._names, families)
        if kind in (None, "json") and "media" not in families.values() and any(map(is_array_file, families)):
            folder.leave_out([p for p in families if not is_array_file(p)], f"beside arrays. {CHOOSE}")
            return [*arrays_in(folder, list(filter(is_array_file, families)), split)]
        media = [path for path, family in families.items() if family == "media"]
        tables = [p for p, family in families.items() if family in ("tables", "json") and kind != "shards"]
        metadata = MetadataTables(folder, tables, media)
        if metadata.tables or kind == "media":
            rest = [path for path in families if path not in metadata.tables]
            items, left = items_of(folder, rest, metadata, split)
            folder.leave_out(left, f"which belong to no picture, sound or video. {CHOOSE}")
            return [*items]
        if zips := kind in (None, "json", "dataset") and list(filter(is_zip, families)):
            folder.leave_out([p for p in families if not is_zip(p)], f"beside zip archives. {CHOOSE}")
            return self._named(folder, zips, split, None)
        paths = [path for path, family in families.items() if kind and family == kind]
        others = [path for path, family in families.items() if kind and family != kind]
        folder.leave_out(others, f"as of another kind than the rest. {CHOOSE}")
        if kind in ("tables", "json"):
            paths = without_copies(folder, paths)
        elif kind == "shards":
            check_no_copies(str(folder), paths)
        # As in `load_dataset`, a stray such as dist/x.tar.gz is no shard.
        found = self._located(folder, paths, split, said, searched=kind in ("shards", "dataset"))
        # A folder of JSON files often has one sample in each.
        if kind == "tables":
            of_path = {given.path: given.split for _, given in cast(list[tuple[Importer, Input]], found)}
            check_one_table(str(folder), of_path, partial(columns_of, folder))
        return found

    def _named(
        self,
        folder: Folder,
        paths: list[str],
        split: str | None,
        files: list[str] | None,
        said: Chosen | None = None,
    ) -> list[Located]:
        """Take exactly these files. If the folder's `files` are known, tables bring their media along."""
        family, said = self._names.family, said or {}
        if paths and all(map(is_array_file, paths)):
            return [*arrays_in(folder, paths, split)]
        tables = [path for path in paths if family(path) in ("tables", "json")]
        media = [path for path in paths if family(path) == "media"]
        beside = media if files is None else [path for path in self._data(files) if family(path) == "media"]
        metadata = MetadataTables(folder, tables, beside, whole=files is not None, said=said)
        found: list[Located] = []
        if media or metadata.tables:
            sidecars = [p for p in self._data(files or []) if self._names.extension(p) in SIDECARS]
            found += items_of(folder, media + sidecars, metadata, split, said)[0]
        rest = [p for p in paths if family(p) != "media" and p not in metadata.tables and not is_zip(p)]
        found += self._located(folder, rest, split, said, searched=False)
        for path in filter(is_zip, paths):
            source, name = ZipSource(folder.file(path)), self._names.stem(urls.name(path))
            inner = replace(folder, source=source, url=folder.file(path).url, name=worded_split(name) or name)
            found += self._in_folder(inner, list(source.list(inner.url)), split or said.get(path), False)
        return found

    def _located(
        self, folder: Folder, paths: list[str], split: str | None, said: Chosen, searched: bool
    ) -> list[Located]:
        found = dict.fromkeys(paths, split) if split else splits_of(folder, paths, said, searched)
        inputs = [folder.input(path, found[path]) for path in paths if path in found]
        return [(self._names.needed_importer(given), given) for given in inputs]


def _patterns(given: Any) -> list[str]:
    texts = patterns_by_split({"train": given})["train"]
    if outside := [text for text in texts if urls.scheme(text) or os.path.isabs(text)]:
        raise ArgumentError(
            f"data_files are relative to source, and {urls.redact(outside[0])} is not. Give it as a source."
        )
    return [text.removeprefix("./") for text in texts]
