"""Python values as Arrow arrays. Arrow's own inference would turn text into bytes, or cut a time off."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from itertools import chain
from json import dumps, loads
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from atdata.kit.samples import (
    Kind,
    Mismatch,
    as_python,
    describe,
    format_of,
    is_pillow_image,
    is_sample_type,
    kinds,
    kinds_of,
    npy,
)
from atdata_arrow._export_columns import Columns, columns_of
from atdata_arrow._export_files import MediaFile, PictureFile, saved

_SCALARS = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "str": pa.large_string(),
    "bytes": pa.large_binary(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "datetime with a zone": pa.timestamp("us", "UTC"),
}
_FORMS: dict[type, str] = {
    cls: cls.__name__ for cls in (bool, int, float, str, bytes, dt.date, dt.datetime, list, dict)
}
_FORMS |= {tuple: "list", np.ndarray: "array", PictureFile: "picture", MediaFile: "sound"}
PICTURE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
"""As HF datasets stores one."""
Json = bool | Literal["always"]
_MOST_KEYS = 1000
"""A dict that has more different keys is a list of pairs, not a struct. HF datasets reads no map."""


class ArrowColumn:
    """Converts one field's values, run after run. Its type widens as the values demand, and never narrows.

    An `exact` column refuses, with a `Mismatch`, what would come back from Arrow as another Python type.
    With `json`, dicts that differ in their keys or their values' types are JSON text; with "always", any are.
    """

    def __init__(self, kind: Kind | None, *, exact: bool = False, json: Json = False) -> None:
        self._kind = kind = kind.inner if isinstance(kind, kinds.Nullable) else kind
        self._exact, self._json, self._is_json = exact, json, False
        self._outlines: set[frozenset[Any]] = set()
        self._types: set[tuple[Any, type]] = set()
        self._form = _declared_form(kind)
        self._unsigned = False
        is_map = isinstance(kind, kinds.Dictionary) and kind.key.wire not in (str, Any)
        self._keys: set[Any] | None = None if is_map else set()
        """Of dicts, as long as they pass as a struct."""
        self._holds_none = False
        self._media: str | None = None
        """What HF datasets calls its dicts, if they are a file's bytes and path."""
        self._dtype: np.dtype[Any] | None = None
        self._flat = True
        self._parts: dict[Any, ArrowColumn] = {}
        self._fields = Fields(kind, exact=exact, json=json)

    def take(self, values: Sequence[Any]) -> Any:
        classes = set(map(type, values)) - {type(None)}
        if not classes <= _FORMS.keys():
            values = list(map(self._plain, values))
            classes = set(map(type, values)) - {type(None)}
        if {"picture", "array"} <= {self._form, *map(_FORMS.get, classes)}:
            values = [v.pixels if type(v) is PictureFile and v.pixels is not None else v for v in values]
            classes, self._form = set(map(type, values)) - {type(None)}, "array"
        forms = {_FORMS.get(cls) or ("dict" if issubclass(cls, dict) else "packable") for cls in classes}
        if "datetime" in forms:
            zoned = {v.tzinfo is not None for v in values if type(v) is dt.datetime}
            forms = forms - {"datetime"} | {"datetime" + " with a zone" * zone for zone in zoned}
        forms |= {self._form} if self._form else set()
        if self._exact and (tuple in classes or forms & {"dict", "array"}):
            raise Mismatch("has no exact Arrow type")
        if forms == {"int", "float"} and not self._exact:
            forms = {"float"}
        if len(forms) > 1:
            raise Mismatch(f"holds values of the types {' and '.join(sorted(forms))}")
        self._form = forms.pop() if forms else None
        if self._form in ("picture", "sound"):
            return pa.array([value and {"bytes": value.data} for value in values], PICTURE)
        if self._form == "list":
            return self._lists(values)
        if self._form in ("dict", "packable"):
            return self._records(values)
        return self._arrays(values) if self._form == "array" else self._scalars(values)

    def feature(self) -> Any:
        """Return what `features.restored` needs to give the values back, or None if it needs nothing."""
        if self._is_json:
            return {"_type": "Json"}
        if self._form == "picture":
            return {"_type": "Image"}
        if self._form == "sound" or (self._form == "dict" and self._media):
            rate = getattr(getattr(self._kind, "field_type", None), "rate", None)
            return {"_type": self._media or "Audio", **({"sampling_rate": rate} if rate else {})}
        if self._form == "array":
            return {"_type": "Npy" if "stored" in self._parts else "Array"}
        if self._form == "list":
            return (item := self._part("item").feature()) and {"_type": "List", "feature": item}
        if self._form == "dict" and not self._keys:
            return {"_type": "Pairs", "feature": {"value": self._part("value").feature()}}
        if self._form == "dict" and not self._holds_none:  # So each null stands for a key that was absent.
            return {"_type": "Keys", "fields": self._fields.features()}
        return self._fields.features() or None

    def _plain(self, value: Any) -> Any:
        value = as_python(value.value if isinstance(value, Enum) else value)
        if value is None or type(value) in _FORMS or isinstance(value, dict) or is_sample_type(type(value)):
            return value
        if is_pillow_image(value) and not self._exact and (file := saved(value)):
            return file
        if isinstance(self._kind, kinds.Plugged) and not self._exact:
            return self._kind.encode(value)
        raise Mismatch(f"is {describe(value)}")

    def _part(self, name: str, kind: Kind | None = None) -> ArrowColumn:
        if name not in self._parts:
            self._parts[name] = ArrowColumn(kind, exact=self._exact, json=self._json)
        return self._parts[name]

    def _scalars(self, values: Sequence[Any]) -> Any:
        if self._form is None:
            declared = self._kind.name if isinstance(self._kind, kinds.Moment) else ""
            return pa.nulls(len(values), _SCALARS.get(declared, pa.null()))
        if self._form == "int":
            self._unsigned |= max(filter(None, values), default=0) >= 1 << 63
            if self._unsigned and self._exact:
                raise Mismatch("can't be joined to a column of signed numbers")
        try:
            return pa.array(
                values, pa.uint64() if self._unsigned and self._form == "int" else _SCALARS[self._form]
            )
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise Mismatch(f"holds values that no one Arrow type has ({error})") from None

    def _lists(self, values: Sequence[Any]) -> Any:
        item = self._part("item", self._kind.item if isinstance(self._kind, kinds.Items) else None)
        return _listed(values, item.take(list(chain.from_iterable(filter(None, values)))))

    def _records(self, values: Sequence[Any]) -> Any:
        present = [value for value in values if value is not None]
        if self._form == "dict" and present and all(value.keys() == {"bytes", "path"} for value in present):
            known = format_of(present[0]["bytes"])
            self._media = self._media or (known and {"sound": "Audio", "video": "Video"}.get(known.kind))
            if self._media:
                return pa.array(values, PICTURE)
        if self._form == "dict" and self._json and (texts := self._as_json(values, present)) is not None:
            return pa.array(texts, pa.string())
        if self._form == "dict" and self._keys is not None:
            self._keys.update(*present)
            if len(self._keys) > _MOST_KEYS or not all(type(key) is str for key in self._keys):
                self._keys = None
        if self._form == "dict" and not self._keys:  # Parquet has no empty struct.
            return self._pairs(values, present)
        if self._form == "dict":
            self._holds_none |= any(item is None for value in present for item in value.values())
        fields = self._fields.take(columns_of(present))
        if not fields:
            return pa.nulls(len(values))
        return with_nulls(pa.StructArray.from_arrays(list(fields.values()), list(fields)), values)

    def _as_json(self, values: Sequence[Any], present: list[dict[Any, Any]]) -> list[str | None] | None:
        """Return the dicts as text, unless a struct holds them exactly, or JSON doesn't."""
        if not self._is_json:
            self._outlines.update(map(frozenset, present))
            self._types |= {(k, type(v)) for value in present for k, v in value.items() if v is not None}
            differ = len(self._outlines) > 1 or len(dict(self._types)) < len(self._types)
            self._is_json = differ or self._json == "always"
        with suppress(TypeError, ValueError):
            texts = [
                value if value is None else dumps(value, allow_nan=False) for value in values if self._is_json
            ]
            if self._is_json and [text and loads(text) for text in texts] == list(values):
                return texts
        self._json, self._is_json = not self._is_json, False
        return None

    def _pairs(self, values: Sequence[Any], present: list[dict[Any, Any]]) -> Any:
        key, item = (
            (self._kind.key, self._kind.value) if isinstance(self._kind, kinds.Dictionary) else (None, None)
        )
        keys = self._part("key", key).take(list(chain.from_iterable(present)))
        items = self._part("value", item).take([item for value in present for item in value.values()])
        if keys.null_count:
            raise Mismatch("has None as a key")
        keys = keys.cast(pa.large_string()) if keys.type == pa.null() else keys
        return _listed(values, pa.StructArray.from_arrays([keys, items], ["key", "value"]))

    def _arrays(self, values: Sequence[Any]) -> Any:
        """Vectors are lists. Other arrays are a flat list and a shape, which also holds for an empty axis."""
        present = [value for value in values if value is not None]
        dtypes = {array.dtype for array in present} | ({self._dtype} if self._dtype is not None else set())
        if len(dtypes) > 1:
            raise Mismatch(f"holds arrays of {' and '.join(sorted(map(str, dtypes)))}")
        self._dtype = dtype = dtypes.pop()
        if not is_arrow_number(dtype):
            stored = self._kind.encode if isinstance(self._kind, kinds.Plugged) else npy.dump
            return self._part("stored").take([None if value is None else stored(value) for value in values])
        self._flat = self._flat and all(array.ndim == 1 for array in present)
        data = pa.array(np.concatenate([np.empty(0, dtype), *(array.ravel() for array in present)]))
        lists = pa.LargeListArray.from_arrays(_offsets([array.size for array in present]), data)
        if self._flat:
            return with_nulls(lists, values)
        shapes = pa.array([array.shape for array in present], pa.list_(pa.int64()))
        return with_nulls(pa.StructArray.from_arrays([lists, shapes], ["data", "shape"]), values)


class Fields:
    """The columns of a sample type, or of dicts, with those that later samples add."""

    def __init__(self, layout: Kind | None, *, exact: bool = False, json: Json = False) -> None:
        self._kinds, self._exact, self._json = kinds_of(layout), exact, json
        self._others = layout.value if isinstance(layout, kinds.Dictionary) else None
        self._columns: dict[str, ArrowColumn] = {}

    def features(self) -> dict[str, Any]:
        return {name: found for name, column in self._columns.items() if (found := column.feature())}

    def take(self, columns: Columns) -> dict[str, Any]:
        arrays = {}
        for name in dict.fromkeys([*self._kinds, *self._columns, *columns.values]):
            try:
                if type(name) is not str:
                    raise Mismatch("has a name that is no str")
                if name not in self._columns:
                    kind = self._kinds.get(name, self._others)
                    self._columns[name] = ArrowColumn(kind, exact=self._exact, json=self._json)
                arrays[name] = self._columns[name].take(columns.values.get(name) or [None] * columns.length)
            except Mismatch as mismatch:
                raise mismatch.within(f".{name}") from None
        return arrays


def is_arrow_number(dtype: np.dtype[Any]) -> bool:
    return (
        dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8 and dtype.type.__module__ == "numpy"
    )


def _declared_form(kind: Kind | None) -> str | None:
    if isinstance(kind, kinds.Scalar):
        return kind.name
    if isinstance(kind, kinds.Items | kinds.FixedTuple):
        return "list"
    return "dict" if isinstance(kind, kinds.Dictionary) else None


def _offsets(lengths: list[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *lengths], dtype=np.int64)


def _listed(values: Sequence[Any], items: Any) -> Any:
    lengths = [len(value) for value in values if value is not None]
    return with_nulls(pa.LargeListArray.from_arrays(_offsets(lengths), items), values)


def with_nulls(array: Any, values: Sequence[Any]) -> Any:
    """Put nulls between the items of `array`, where `values` has None."""
    if len(array) == len(values):
        return array
    absent = np.array([value is None for value in values])
    return array.take(pa.array(np.cumsum(~absent) - 1, mask=absent))
