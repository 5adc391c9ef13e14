"""Samples as standard JSON.

What JSON lacks is written as an object with one key: `{"__atdata_bytes__": base64}`,
`{"__atdata_float__": "nan"}`, and `{"__atdata_pairs__": [[key, value], ...]}` for a dict with other keys
than strings. Anyone else's JSON is read as `json.loads` reads it.
"""

from __future__ import annotations

import base64
import json
import math
from typing import Any

import atdata

_BYTES, _FLOAT, _PAIRS = "__atdata_bytes__", "__atdata_float__", "__atdata_pairs__"
_TAGS = frozenset((_BYTES, _FLOAT, _PAIRS))
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Json(atdata.Codec):
    name = "json"

    def encode(self, data: Any) -> bytes:
        return _dumps(_tagged(data)).encode()

    def decode(self, payload: bytes) -> Any:
        return json.loads(payload, object_hook=_untagged) if b'"__atdata_' in payload else json.loads(payload)


def _tagged(data: Any) -> Any:
    cls = type(data)
    if cls is dict:
        if all(type(key) is str and key not in _TAGS for key in data):
            return dict(zip(data, map(_tagged, data.values()), strict=True))
        return {_PAIRS: list(zip(map(_tagged, data), map(_tagged, data.values()), strict=True))}
    if cls is list:
        return list(map(_tagged, data))
    if cls is bytes:
        return {_BYTES: base64.b64encode(data).decode()}
    if cls is float and not math.isfinite(data):
        return {_FLOAT: str(data)}
    if data is None or cls in (str, int, float, bool):
        return data
    raise TypeError(f"a {cls.__name__} is no plain data")


def _untagged(found: dict[str, Any]) -> Any:
    if len(found) == 1:
        if _BYTES in found:
            return base64.b64decode(found[_BYTES], validate=True)
        if _FLOAT in found:
            return float(found[_FLOAT])
        if _PAIRS in found:
            return dict(found[_PAIRS])
    return found
