"""From a path, a pattern or a URL to the files to convert, each with its importer and its split."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from atdata import plugins
from atdata._builtin.splits import WORDS
from atdata._finding import patterns, splits
from atdata._finding.finder import Finder
from atdata._finding.sources import open_source
from atdata._finding.suffixes import Suffixes
from atdata._importing.formats.pictures import Pictures, arranged
from atdata._importing.formats.shards import Shards
from atdata._importing.importer import Importer
from atdata._importing.inputs import Input
from atdata._shards import manifest as manifests
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.local import LocalSource
from atdata._storage.source import Source
from atdata.errors import ArgumentError, FormatError, MissingFileError, PluginError, _warn

Located = tuple[Importer, Input]

# What lies beside data, and is none.
_PAPERS = re.compile(
    r"(readme|licen[cs]e|citation).*|.*\.(md|py|ipynb|offsets|crc|lock)|thumbs\.db|desktop\.ini|_success"
    r"|_(common_)?metadata|dataset_infos?\.json|atdata\.json",
    re.IGNORECASE,
)


class _State(msgspec.Struct):
    """What `save_to_disk` writes for a Dataset."""

    files: list[dict[str, str]] = msgspec.field(name="_data_files")
    split: str | None = msgspec.field(name="_split", default=None)


class _Splits(msgspec.Struct):
    """And for a DatasetDict."""

    splits: list[str]


class Discovery:
    def __init__(self, options: Mapping[str, Any] | None, output: str) -> None:
        self._options, self._output = options, output
        self._importers = plugins._every("atdata_importers", Importer)
        for importer in self._importers:
            if not isinstance(getattr(importer, "suffixes", None), tuple):
                raise PluginError(
                    f"The importer '{importer.name}' needs `suffixes`, a tuple such as ('.xml',)."
                )
        self._compressions = {".zst": "zstd", ".zstd": "zstd"} | {
            suffix.removeprefix(".tar"): compression.name
            for compression in plugins._compressions()
            for suffix in compression.suffixes
            if suffix.startswith(".tar.")
        }
        self._suffixes = Suffixes()
        self._sources: dict[str, Source] = {}

    def find(self, typed: str | os.PathLike[str], split: str | None) -> list[Located]:
        """Return the files in order. With `split`, no split is detected."""
        location = patterns.location_of(typed, "source")
        host = urls.host(location)
        if host not in self._sources:
            self._sources[host] = open_source(location, self._options, cache=False)
        source, text = self._sources[host], urls.split_query(os.fspath(typed))[0]
        files = self._listing(source, location)
        if files is not None and (stated := self._stated(source, location, files)) is not None:
            if split and len(names := dict.fromkeys(stated.values())) > 1:
                _warn(
                    f"{urls.redact(location)} has the splits {', '.join(names)}, which all go into '{split}'."
                )
            return [self._located(source, url, urls.name(url), split or name) for url, name in stated.items()]
        if files is None:
            root, pattern = patterns.split_root(location)
            paths = patterns.expand(source, root, pattern, lambda path: self._importer(path) is not None)
            text = text.removesuffix(pattern)
        else:
            root, paths = location, self._data_in(location, files)
        if not paths:
            raise MissingFileError(
                f"No data files: {urls.redact(location)} holds or matches no file that can be converted. "
                f"Check the path. {self._known()}"
            )
        name = urls.name(text.partition("://")[2].partition("/")[2] if urls.scheme(location) else text)
        return self._with_splits(source, root, paths, name, split, searched=files is not None)

    def _listing(self, source: Source, location: str) -> list[str] | None:
        """Return a folder's files, or None if the location is no folder."""
        if isinstance(source, LocalSource):
            return list(source.list(location)) if os.path.isdir(location) else None
        base = urls.split_query(location)[0]
        if "*" in base or (not base.endswith("/") and (patterns.has_magic(location) or self._importer(base))):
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

    def _stated(self, source: Source, folder: str, files: list[str]) -> dict[str, str] | None:
        """Return the URLs and splits of a folder that says what it holds."""
        if manifests.NAME in files:
            others = list(filter(self._is_no_shard, patterns.visible(files)))
            if others and folder.rstrip("/") == self._output.rstrip("/"):
                raise ArgumentError(
                    f"{urls.redact(folder)} holds a dataset and {splits.some(others)}, and either could be "
                    "meant to replace it. Name the files with a pattern, or write to another folder."
                )
            found = Finder(source).find(urls.join(folder, "")).shards
            return {item.shard.file.url: item.split for item in found}
        if "dataset_dict.json" in files:
            names = _read(source, folder, "dataset_dict.json", _Splits).splits
            return {
                url: name for name in names for url in _saved(source, urls.join(folder, _inside(name)))[0]
            }
        if "state.json" in files and "dataset_info.json" in files:
            found_urls, name = _saved(source, folder)
            own = WORDS.get(urls.name(folder).lower())
            return dict.fromkeys(found_urls, own or (name if name and name.isidentifier() else "train"))
        return None

    def _is_no_shard(self, path: str) -> bool:
        return self._family(path) not in (None, "shards") and not _PAPERS.fullmatch(urls.name(path))

    def _data_in(self, folder: str, files: list[str]) -> list[str]:
        """Return the files of the kind that a folder has most of, and warn about the rest."""
        datasets = tuple(p.removesuffix(manifests.NAME) for p in files if p.endswith(f"/{manifests.NAME}"))
        output = self._output.rstrip("/") + "/"
        families = {
            path: "dataset"
            if path.startswith(datasets) and self._family(path) == "shards"
            else self._family(path)
            for path in sorted(patterns.visible(files), key=patterns.natural)
            if not _PAPERS.fullmatch(urls.name(path)) or self._family(path) == "pictures"
            if not (path.startswith(datasets) and urls.join(folder, path).startswith(output))
        }
        counts = Counter(filter(None, families.values()))
        # Plots lie beside tables, and so do settings in JSON, and earlier results.
        classes = any(family == "pictures" and "/" in path for path, family in families.items())
        weak = {"json"} if classes else {"json", "pictures"}
        chosen = max(
            counts, key=lambda f: (f != "dataset", f not in weak, counts[f], f == "tables"), default=None
        )
        if chosen and (left := [path for path, family in families.items() if family != chosen]):
            _warn(
                f"{urls.redact(folder)}: left out {splits.some(left)}, as of another kind than the rest. "
                "To choose the files, give a pattern."
            )
        return [path for path, family in families.items() if chosen and family == chosen]

    def _family(self, path: str) -> str | None:
        importer = self._importer(path)
        if importer is None:
            return None
        if isinstance(importer, Shards | Pictures):
            return "shards" if isinstance(importer, Shards) else "pictures"
        return "json" if self._bare(path).endswith(".json") else "tables"

    def _with_splits(
        self, source: Source, root: str, paths: list[str], root_name: str, split: str | None, searched: bool
    ) -> list[Located]:
        pictures = arranged([path for path in paths if self._family(path) == "pictures"], root)
        others = [path for path in paths if path not in pictures]
        if split:
            found = dict.fromkeys(paths, split)
        else:
            # As in `load_dataset`, a stray such as dist/x.tar.gz is no shard.
            strays = searched and self._family(paths[0]) == "shards"
            found = {p: v[0] for p, v in splits.detect(others, root, root_name, searched=strays).items()}
        if pictures and not split:
            [(usual, _)] = splits.detect(["_"], root, root_name, searched=False).values()
            found |= {path: name or usual for path, (name, _) in pictures.items()}
            if 0 < len(unruled := [path for path, (name, _) in pictures.items() if not name]) < len(pictures):
                _warn(
                    f"{urls.redact(root)}: no folder gives a split to {splits.some(unruled)}, "
                    f"so they count as {usual}."
                )
        return [
            self._located(source, urls.join(root, path), path, found[path], pictures.get(path, ("", ""))[1])
            for path in paths
            if path in found
        ]

    def _located(self, source: Source, url: str, path: str, split: str, group: str = "") -> Located:
        importer = self._importer(path)
        if importer is None:
            raise ArgumentError(f"No importer reads {urls.redact(url)}, going by its name. {self._known()}")
        name = None if isinstance(importer, Shards) else self._compressions.get(_extension(path))
        return importer, Input(File(source, url), path, split, self._suffixes.named(name), group)

    def _bare(self, path: str) -> str:
        extension = _extension(path)
        return path.lower().removesuffix(extension if extension in self._compressions else "")

    def _importer(self, path: str) -> Importer | None:
        bare = self._bare(path)
        return next((importer for importer in self._importers if bare.endswith(importer.suffixes)), None)

    def _known(self) -> str:
        known = ", ".join(
            dict.fromkeys(suffix for importer in self._importers for suffix in importer.suffixes)
        )
        return f"Names may end in {known}, and then in .gz or .zst.{plugins._failures()}"


def _extension(path: str) -> str:
    return "." + path.rpartition(".")[2].lower()


def _saved(source: Source, folder: str) -> tuple[list[str], str | None]:
    state = _read(source, folder, "state.json", _State)
    return [urls.join(folder, _inside(file.get("filename", ""))) for file in state.files], state.split


def _inside(name: str) -> str:
    if "/" in name or name in ("", ".", ".."):
        raise FormatError(f"A save_to_disk folder lists {name!r}, which is no name inside it. Save it again.")
    return name


def _read(source: Source, folder: str, name: str, kind: Any) -> Any:
    file = File(source, urls.join(folder, name))
    try:
        return msgspec.json.decode(file.read_all(64 << 20), type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise FormatError(
            f"{file} is not as save_to_disk writes it: {error}. Save the dataset again."
        ) from None
