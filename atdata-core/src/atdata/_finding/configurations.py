"""The files that a plugin gives a folder, as a dataset card does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from atdata import plugins
from atdata._finding import splits
from atdata._finding.splits import Verdict, some
from atdata._finding.suffixes import Suffixes
from atdata._storage import urls
from atdata._storage.source import Source
from atdata.errors import ArgumentError, MissingFileError, UnsupportedError, _warn


def files_of(
    folder: str, name: str | None, source: Source, suffixes: Suffixes
) -> list[tuple[str, Verdict]] | None:
    """Return paths below the folder with their splits, or None if no plugin has a say."""
    kind: Any = Mapping
    answer = plugins._first("atdata_configuration", kind, url=folder, name=name, source=source)
    shown = urls.redact(folder)
    if answer is None:
        if name is None:
            return None
        raise ArgumentError(
            f"{shown} has no configurations, so there is no {name!r}. Leave name out.{plugins._failures()}"
        )
    plugin, given = answer
    found: list[tuple[str, Verdict]] = []
    unread: list[str] = []
    for split, paths in given.items():
        shards = dict.fromkeys(path for path in paths if suffixes.is_shard(path) or suffixes.is_table(path))
        unread += [path for path in paths if path not in shards]
        if split is None:
            found += splits.detect(list(shards), folder, "", searched=False, hub=True).items()
        else:
            found += [(path, (split, f"the plugin '{plugin.name}' says so")) for path in shards]
    if unread:
        problem = f"{some(unread)} can't be read in place. Make shards of such files with `atdata convert`"
        if not found:
            raise UnsupportedError(f"{shown}: {problem}.{plugins._failures()}")
        _warn(f"{shown}: left out files, since {problem}.")
    if not found:
        raise MissingFileError(f"No data files: none in {shown} is of its configuration. Pass data_files.")
    if empty := [split for split, paths in given.items() if split and not paths]:
        _warn(f"{shown}: left out the splits {some(empty)}, whose files are not there.")
    return found
