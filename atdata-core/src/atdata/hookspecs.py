"""The hooks that a plugin can answer. They run while a dataset is planned, never for each sample."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pluggy

__all__ = ["hookimpl"]

hookimpl = pluggy.HookimplMarker("atdata")
_hookspec = pluggy.HookspecMarker("atdata")


@_hookspec(firstresult=True)
def atdata_source(url: str, options: dict[str, Any]) -> Any:
    """Return the `Source` that serves this path or URL, or None. `options` are the `storage_options`."""


@_hookspec
def atdata_codecs() -> Iterable[Any]:
    """Return `Codec`s."""
    return ()


@_hookspec
def atdata_field_types() -> Iterable[Any]:
    """Return `FieldType`s."""
    return ()


@_hookspec
def atdata_compressions() -> Iterable[Any]:
    """Return `Compression`s."""
    return ()


@_hookspec
def atdata_shard_formats() -> Iterable[Any]:
    """Return `ShardFormat`s, which read tables in place."""
    return ()


@_hookspec(firstresult=True)
def atdata_pin(url: str, source: Any) -> str | None:
    """Return a URL that will always name what this one names now, or None. Ask only `source`."""


@_hookspec(firstresult=True)
def atdata_layout(listing: Any) -> Any:
    """Return the `kit.Layout` of the folder that a `kit.Listing` describes, or None if it is not yours."""


@_hookspec(firstresult=True)
def atdata_detect_split(path: str, root: str) -> str | None:
    """Return the split of the shard at `path`, a POSIX path relative to `root`, or None."""


@_hookspec(firstresult=True)
def atdata_index(name: str) -> Any:
    """Return the `Index` behind `@name/...`, or None."""


@_hookspec(firstresult=True)
def atdata_runner(engine: str) -> Any:
    """Return the `kit.Runner` that `engine=` names, or None."""


@_hookspec
def atdata_operations() -> Iterable[Any]:
    """Return the classes of parts and rows that have an `operation`, so that an index can restore them."""
    return ()


@_hookspec
def atdata_commands() -> Iterable[Any]:
    """Return functions, each a command of `atdata` under its name. Typer reads their signatures."""
    return ()


@_hookspec(firstresult=True)
def atdata_html(value: Any) -> str | None:
    """Return how a dataset, its splits, a batch or a sample looks in a notebook, or None."""


@_hookspec
def atdata_importers() -> Iterable[Any]:
    """Return `Importer`s, which read other formats for `convert`."""
    return ()
