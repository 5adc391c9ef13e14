"""What a writer noted about Arrow columns beyond their types: Hugging Face's features, and our own."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from atdata.errors import FormatError
from atdata.kit.samples import StoredSchema, npy
from atdata_arrow._pylists import pylist

KEY, VERSION = b"atdata", 1
FileReader = Callable[[bytes | None, str | None, str], Any]
"""Makes the value of a cell that is a file, from its bytes, its path and its feature's name."""

_FILES = ("Image", "Audio", "Video", "Pdf", "Nifti")
TENSORS = ("Array2D", "Array3D", "Array4D", "Array5D")
_OURS = ("Array", "Npy", "Pairs", "Keys")


def features_of(schema: Any) -> dict[str, Any]:
    """Return each column's tree of features, as `datasets.Features.to_dict` spells one."""
    try:
        found = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, KeyError, ValueError, RecursionError):
        found = {}
    ours = _noted(schema).get("features")
    return found | (ours if type(ours) is dict else {})


def has_keys(schema: Any) -> bool:
    """Whether a column gives the rows' keys."""
    return "__key__" in schema.names and "string" in str(schema.field("__key__").type)


def hides_keys(schema: Any) -> bool:
    """Whether `to_parquet` added that column, so that it is no field."""
    return has_keys(schema) and _noted(schema).get("keys") is True


def stated_schema(schema: Any) -> StoredSchema | None:
    """Return the sample type that `to_parquet` noted, if the file still has exactly its columns."""
    try:
        stated, names = (
            _noted(schema)["schema"],
            [n for n in schema.names if n != "__key__" or not hides_keys(schema)],
        )
        return stated if [field["name"] for field in stated["types"][0]["fields"]] == names else None
    except (TypeError, LookupError):
        return None


def _noted(schema: Any) -> dict[str, Any]:
    try:
        noted = dict(json.loads(schema.metadata[KEY]))
    except (TypeError, KeyError, ValueError, RecursionError):
        return {}
    if noted.get("version") != VERSION:
        raise FormatError(
            f"A Parquet file has atdata's notes in version {noted.get('version')!r}, and this release reads "
            f"{VERSION}. Upgrade atdata."
        )
    return noted


def classes_of(feature: Any) -> list[str] | None:
    """Return the names of a `ClassLabel`, or of a list of them."""
    while (inner := item_of(feature)) is not None:
        feature = inner
    names = feature.get("names") if name_of(feature) == "ClassLabel" else None
    return list(map(str, names)) if type(names) is list else None


def name_of(feature: Any) -> str | None:
    name = feature.get("_type") if type(feature) is dict else None
    return name if type(name) is str else None


def item_of(feature: Any) -> Any:
    if type(feature) is list:
        return feature[0] if feature else None
    return feature.get("feature") if name_of(feature) in ("List", "LargeList", "Sequence") else None


def matters(feature: Any) -> bool:
    if name := name_of(feature):
        return name in (*_FILES, *TENSORS, *_OURS, "Json") or matters(item_of(feature))
    inner = feature.values() if type(feature) is dict else feature if type(feature) is list else ()
    return any(map(matters, inner))


def restored(array: Any, feature: Any, file: FileReader) -> list[Any] | None:
    """Return a column's values as its features mean them, or None if they add nothing to its type."""
    if not matters(feature) and "arrow.json" not in str(array.type):
        return None
    return _values(array, feature, file)


def _values(array: Any, feature: Any, file: FileReader) -> list[Any]:
    name = "Json" if getattr(array.type, "extension_name", "") == "arrow.json" else name_of(feature)
    array = getattr(array, "storage", array)
    if array.null_count:
        present = iter(_values(array.drop_null(), {"_type": name} if name == "Json" else feature, file))
        return [next(present) if valid else None for valid in array.is_valid().to_pylist()]
    if not len(array):
        return []
    kind = str(array.type)
    is_list, is_struct = kind.startswith(("list<", "large_list<", "fixed_size_list<")), kind[:7] == "struct<"
    if name == "Json" and kind.endswith("string"):
        return list(map(json.loads, array.to_pylist()))
    if name == "Npy" and kind.endswith("binary"):
        return list(map(npy.load, array.to_pylist()))
    if name in _FILES and is_struct:
        return [file(cell["bytes"], cell["path"], str(name)) for cell in array.to_pylist()]
    if name == "Array" and is_struct:
        data, shapes = _values(array.field("data"), feature, file), array.field("shape").to_pylist()
        return [flat.reshape(shape) for flat, shape in zip(data, shapes, strict=True)]
    if name in (*TENSORS, "Array") and is_list:
        return [_tensor(row.values) for row in array]
    if is_list:
        items = _values(array.flatten(), feature["feature"] if name == "Pairs" else item_of(feature), file)
        lists = [items[a:b] for a, b in pairwise(accumulate(array.value_lengths().to_pylist(), initial=0))]
        return [{p["key"]: p["value"] for p in pairs} for pairs in lists] if name == "Pairs" else lists
    if is_struct and array.type.num_fields:
        return _records(array, feature, file)
    return pylist(array)


def _records(array: Any, feature: Any, file: FileReader) -> list[Any]:
    name, fields = name_of(feature), feature
    if name == "Keys":
        fields = feature["fields"]
    elif type(item_of(feature)) is dict:  # A Sequence of a dict is stored as a dict of lists.
        fields = {key: [inner] for key, inner in item_of(feature).items()}
    names = [field.name for field in array.type]
    inner = (fields.get(key) if type(fields) is dict else None for key in names)
    columns = [_values(child, found, file) for child, found in zip(array.flatten(), inner, strict=True)]
    rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    return [{k: v for k, v in row.items() if v is not None} for row in rows] if name == "Keys" else rows


def _tensor(values: Any) -> Any:
    shape = [len(values)]
    while hasattr(values.type, "value_type"):
        values = values.flatten()
        shape.append(len(values) // max(math.prod(shape), 1))
    if values.null_count:
        raise ValueError("an array has missing values")
    return np.array(values.to_numpy(zero_copy_only=False)).reshape(shape)
