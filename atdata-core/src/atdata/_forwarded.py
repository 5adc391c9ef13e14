"""The one table of the plugins that the core names: those behind `atdata.convert` and the like."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from atdata.errors import NotInstalledError, require

_MODULES = {
    "arrays": "atdata_arrays.api",
    "batching": "atdata_batching.api",
    "cache": "atdata_cache",
    "causal": "atdata_torch.causal",
    "cli": "atdata_cli",
    "convert": "atdata_convert.api",
    "edit": "atdata_edit.api",
    "exports": "atdata_arrow.exports",
    "fsspec": "atdata_fsspec.source",
    "http": "atdata_http.source",
    "join": "atdata_join.api",
    "local": "atdata_index_sqlite.index",
    "media": "atdata_media",
    "mix": "atdata_mix.api",
    "names": "atdata_names",
    "notebook": "atdata_cli.notebook",
    "processes": "atdata_workers.processes",
    "query": "atdata_query.api",
    "ray": "atdata_ray.data",
    "s3": "atdata_s3.source",
    "tables": "atdata_arrow.tables",
    "testing": "atdata_testing",
    "text": "atdata_text.api",
    "torch": "atdata_torch.api",
    "transformers": "atdata_torch.transformers",
    "webdataset": "atdata_webdataset.pipeline",
    "windows": "atdata_windows.api",
    "workers": "atdata_workers",
}
NAMES = {
    "FsspecSource": "fsspec",
    "HttpSource": "http",
    "Index": "names",
    "S3Source": "s3",
    "convert": "convert",
    "from_arrays": "arrays",
    "join": "join",
    "mix": "mix",
    "open_index": "names",
    "purge": "edit",
}
"""The names in `atdata` that are those modules'."""
_LIBRARIES = {
    "query": ("duckdb", "pyarrow"),
    "torch": ("torch",),
    "transformers": ("torch", "accelerate", "transformers"),
}
"""What some of those modules import at once. The extra that installs it has the same name."""
ENGINES = ("ray",)
EXTRAS = {"atdata_codecs": "codecs"}
"""The extra that installs a plugin which a stored schema may name."""


def module(name: str, purpose: str = "This") -> Any:
    """Import a plugin's module, or raise an error that says what to install."""
    for library in _LIBRARIES.get(name, ()):
        require(library, extra=name, purpose=purpose)
    try:
        return importlib.import_module(_MODULES[name])
    except ModuleNotFoundError as error:
        if error.name != (top := _MODULES[name].partition(".")[0]):
            raise
        package = top.replace("_", "-")
        raise NotInstalledError(
            f"{purpose} needs the plugin {package}, which is not installed. In a checkout of atdata, run pip "
            f"install ./{package}."
        ) from error


def getter(name: str, names: list[str]) -> Callable[[str], Any]:
    """Return the `__getattr__` of the module `atdata.<name>`, whose `names` are a plugin's."""

    def get(attribute: str) -> Any:
        if attribute not in names:
            raise AttributeError(f"module 'atdata.{name}' has no attribute {attribute!r}")
        return getattr(module(name, attribute), attribute)

    return get
