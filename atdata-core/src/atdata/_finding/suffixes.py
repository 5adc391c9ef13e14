"""Telling shards, their formats and how they are compressed, by their names."""

from __future__ import annotations

from typing import Any

from atdata import _forwarded, plugins
from atdata._shards.compression import Compression
from atdata._shards.format import PartFormat, ShardFormat
from atdata._shards.manifest import ShardEntry
from atdata._shards.part import Part
from atdata._shards.shard import Shard
from atdata._storage import urls
from atdata._storage.file import File
from atdata.errors import ArgumentError, NotInstalledError, _install_hint, _suggest

# Shards all the same: leaving them out of a folder would lose samples silently.
_UNREAD = (".tar.zst", ".tzst", ".tar.bz2", ".tar.xz", ".tar.lz4")


class Suffixes:
    def __init__(self) -> None:
        self._compressions = plugins._compressions()
        self._known: tuple[str, ...] = (
            ".tar",
            *(suffix for c in self._compressions for suffix in c.suffixes),
            *_UNREAD,
        )
        self.formats = plugins._formats()
        self._table_files: Any = None
        self._tables = tuple(suffix for known in self.formats for suffix in known.suffixes)
        self._chosen: ShardFormat | None = None

    def is_shard(self, path: str) -> bool:
        """Whether it is a tar."""
        return path.lower().endswith(self._known)

    def is_table(self, path: str) -> bool:
        return path.lower().endswith(self._tables)

    def likeliest(self, paths: list[str]) -> list[str]:
        """Of the tables in a folder, leave out those whose ending other programs use too, as `.idx`."""
        weak = tuple(end for known in self.formats if isinstance(known, PartFormat) for end in known.suffixes)
        return [path for path in paths if not path.lower().endswith(weak)] or paths

    def choose_format(self, name: str) -> bool:
        """Take files for this format whatever their names, unless nothing provides it."""
        self._chosen = next((known for known in self.formats if known.name == name), None)
        if self._chosen is not None:
            self._known = ()
        return self._chosen is not None

    def shard(self, file: File, entry: ShardEntry | None = None, partitions: int = 0) -> Part:
        name = urls.name(file.url).lower()
        if found := self._chosen or next((f for f in self.formats if name.endswith(tuple(f.suffixes))), None):
            return self._table(file, found, partitions)
        return Shard(file, self.compression_of(file.url), entry)

    def table(self, file: File, format: str, partitions: int) -> Part:
        """Return a shard of the format that an index recorded for it."""
        for known in self.formats:
            if known.name == format:
                return self._table(file, known, partitions)
        remedy = _install_hint("parquet") if format == "parquet" else "Install the plugin that provides it."
        raise NotInstalledError(f"Nothing installed reads {file}, as {format}. {remedy}{plugins._failures()}")

    def _table(self, file: File, format: ShardFormat, partitions: int) -> Part:
        if isinstance(format, PartFormat):
            return format.part(file)
        self._table_files = self._table_files or _forwarded.module("tables").TableFiles()
        return self._table_files.part(file, format, partitions)

    def compression_of(self, url: str) -> Compression | None:
        name = urls.name(url).lower()
        for compression in self._compressions:
            if name.endswith(tuple(compression.suffixes)):
                return compression
        if name.endswith(_UNREAD):
            remedy = (
                _remedy("zstd" if name.endswith("zst") else "")
                or "Unpack it to a .tar, or install a plugin for it."
            )
            raise NotInstalledError(
                f"Nothing installed reads the compression of {urls.redact(url)}. "
                f"{remedy}{plugins._failures()}"
            )
        return None

    def named(self, name: str | None) -> Compression | None:
        if name is None:
            return None
        for compression in self._compressions:
            if compression.name == name:
                return compression
        known = [compression.name for compression in self._compressions]
        if remedy := _remedy(name):
            raise NotInstalledError(
                f"The compression {name!r} is not installed. {remedy}{plugins._failures()}"
            )
        raise ArgumentError(
            f"compression must be None or one of {', '.join(known)}, not {name!r}."
            f"{_suggest(str(name), known)}{plugins._failures()}"
        )


def _remedy(name: str) -> str:
    return _install_hint("codecs") if name == "zstd" else ""
