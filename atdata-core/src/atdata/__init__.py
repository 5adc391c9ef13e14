"""Typed machine-learning datasets on plain WebDataset tar shards."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from atdata import _forwarded, errors
from atdata._samples import extensions as _extensions
from atdata._version import VERSION as _VERSION
from atdata.errors import AtdataError, SchemaError, ShardError

if TYPE_CHECKING:
    from atdata import kit as kit
    from atdata import local as local
    from atdata import media as media
    from atdata import plugins
    from atdata import ray as ray
    from atdata import text as text
    from atdata import torch as torch
    from atdata import transformers as transformers
    from atdata._builtin.splits import SplitRules
    from atdata._dataset.combine import concatenate, diff, interleave
    from atdata._dataset.dataset import Dataset
    from atdata._dataset.dataset_dict import DatasetDict
    from atdata._dataset.write import DatasetWriter, write_dataset
    from atdata._importer import Importer
    from atdata._load import load_dataset
    from atdata._reading.options import Budget
    from atdata._samples.batch import SampleBatch
    from atdata._samples.extensions import Codec, FieldType
    from atdata._samples.markers import Member, Pad, Ragged
    from atdata._samples.sample import DictSample, PackableSample, packable
    from atdata._samples.schema import Schema
    from atdata._shards.compression import Compression
    from atdata._shards.format import Outline, RangedFile, ShardFormat
    from atdata._storage.source import FileInfo, Source
    from atdata.hookspecs import hookimpl
    from atdata_arrays.api import from_arrays
    from atdata_convert.api import convert
    from atdata_edit.api import purge
    from atdata_fsspec.source import FsspecSource
    from atdata_http.source import HttpSource
    from atdata_join.api import join
    from atdata_mix.api import mix
    from atdata_names import Index, open_index
    from atdata_s3.source import S3Source as S3Source

__version__ = _VERSION

__all__ = [
    "AtdataError", "Budget", "Codec", "Compression", "Dataset", "DatasetDict", "DatasetWriter", "DictSample",
    "FieldType", "FileInfo", "FsspecSource", "HttpSource", "Importer", "Index", "Member", "Outline",
    "PackableSample", "Pad", "Ragged", "RangedFile", "SampleBatch", "Schema", "SchemaError", "ShardError",
    "ShardFormat", "Source", "SplitRules", "concatenate", "convert", "diff", "errors", "from_arrays",
    "hookimpl", "interleave", "join", "load_dataset", "mix", "open_index", "packable", "plugins", "purge",
    "write_dataset",
]  # fmt: skip

# Each is imported on first use, so that a program which only reads never loads the writer or the index.
_EXPORTS = {
    "_builtin.splits": ("SplitRules",),
    "_importer": ("Importer",),
    "_dataset.combine": ("concatenate", "diff", "interleave"),
    "_dataset.dataset": ("Dataset",),
    "_dataset.dataset_dict": ("DatasetDict",),
    "_load": ("load_dataset",),
    "_dataset.write": ("DatasetWriter", "write_dataset"),
    "_reading.options": ("Budget",),
    "_samples.batch": ("SampleBatch",),
    "_samples.schema": ("Schema",),
    "_samples.extensions": ("Codec", "FieldType"),
    "_samples.markers": ("Member", "Pad", "Ragged"),
    "_samples.sample": ("DictSample", "PackableSample", "packable"),
    "_shards.compression": ("Compression",),
    "_shards.format": ("Outline", "RangedFile", "ShardFormat"),
    "_storage.source": ("FileInfo", "Source"),
    "hookspecs": ("hookimpl",),
}

if not TYPE_CHECKING:  # Type checkers would take any name for valid.

    def __getattr__(name: str) -> Any:
        if name in ("kit", "local", "media", "plugins", "ray", "testing", "text", "torch", "transformers"):
            return importlib.import_module(f"atdata.{name}")
        if plugin := _forwarded.NAMES.get(name):
            return getattr(_forwarded.module(plugin, name), name)
        for module, names in _EXPORTS.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(f"atdata.{module}"), name))
        raise AttributeError(f"module 'atdata' has no attribute {name!r}.{errors._suggest(name, __all__)}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


# Sample types lie below the plugins, and ask them only through this.
_extensions.current = lambda: importlib.import_module("atdata.plugins")._extensions()
