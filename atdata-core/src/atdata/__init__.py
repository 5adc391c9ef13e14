"""Typed machine-learning datasets on plain WebDataset tar shards."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from atdata import errors, plugins
from atdata._builtin.splits import SplitRules
from atdata._dataset import above as _above
from atdata._dataset.combine import concatenate, interleave
from atdata._dataset.dataset import Dataset
from atdata._dataset.dataset_dict import DatasetDict
from atdata._index.index import Index
from atdata._index.opening import open_name as _open_name
from atdata._loading.load import load_dataset
from atdata._loading.load import open_shards as _open_shards
from atdata._loading.write import DatasetWriter, write_dataset
from atdata._samples.batch import SampleBatch
from atdata._samples.extensions import Codec, FieldType
from atdata._samples.markers import Member, Pad, Ragged
from atdata._samples.sample import DictSample, PackableSample, packable
from atdata._shards.compression import Compression
from atdata._storage.source import FileInfo, Source
from atdata.errors import AtdataError, SchemaError, ShardError
from atdata.hookspecs import hookimpl

if TYPE_CHECKING:
    from atdata._convert.convert import convert as convert
    from atdata._convert.importer import Importer as Importer
    from atdata._storage.fsspec import FsspecSource as FsspecSource
    from atdata_s3 import S3Source as S3Source

__version__ = "1.0.0"

__all__ = [
    "AtdataError",
    "Codec",
    "Compression",
    "Dataset",
    "DatasetDict",
    "DatasetWriter",
    "DictSample",
    "FieldType",
    "FileInfo",
    "Index",
    "Member",
    "PackableSample",
    "Pad",
    "Ragged",
    "SampleBatch",
    "SchemaError",
    "ShardError",
    "Source",
    "SplitRules",
    "concatenate",
    "errors",
    "hookimpl",
    "interleave",
    "load_dataset",
    "packable",
    "plugins",
    "write_dataset",
]

# Imported on first use, so that `import atdata` stays quick.
_LAZY = {
    "FsspecSource": "atdata._storage.fsspec",
    "Importer": "atdata._convert.importer",
    "S3Source": "atdata_s3",
    "convert": "atdata._convert.convert",
}
_SUBMODULES = ("local", "ray", "testing", "torch")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"atdata.{name}")
    if name == "S3Source":
        return errors.require(_LAZY[name], extra="s3", purpose="S3Source").S3Source
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'atdata' has no attribute {name!r}")


def _on_use(module: str, name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(importlib.import_module(module), name)(*arguments)


_above.open_shards = _open_shards
_above.open_name = _open_name
_above.as_html = _on_use("atdata._convert.html", "as_html")
_above.to_pandas = _on_use("atdata._convert.export", "to_pandas")
_above.to_parquet = _on_use("atdata._convert.export", "to_parquet")
