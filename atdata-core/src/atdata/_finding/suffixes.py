"""Telling shards, and how they are compressed, by their names."""

from __future__ import annotations

from atdata import plugins
from atdata._shards.compression import Compression
from atdata._storage import urls
from atdata.errors import ArgumentError, NotInstalledError, _install_hint, _suggest

# Shards all the same: leaving them out of a folder would lose samples silently.
_UNREAD = (".tar.zst", ".tzst", ".tar.bz2", ".tar.xz", ".tar.lz4")


class Suffixes:
    def __init__(self) -> None:
        self._compressions = plugins._compressions()
        self._known = (".tar", *(suffix for c in self._compressions for suffix in c.suffixes), *_UNREAD)

    def is_shard(self, path: str) -> bool:
        return path.lower().endswith(self._known)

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
