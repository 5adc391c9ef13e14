"""The narrowest stored type that holds the values of two others. It works on schemas as JSON."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from atdata._samples.kinds import SCALARS
from atdata._samples.stored_schema import VERSION, StoredSchema

_CONTAINERS = ("list", "tuple_of")


class Clash(Exception):
    """Two fields can't be one. The argument is the field's name."""


def widened(first: StoredSchema, second: StoredSchema) -> StoredSchema:
    """Return a schema with the fields of both, in the order of the first. It leaves class names out."""
    types = deepcopy(first["types"]) + _shifted(second["types"], len(first["types"]))
    _Widener(types).struct(0, len(first["types"]))
    return {"version": VERSION, "types": types}


def _shifted(value: Any, by: int) -> Any:
    if isinstance(value, list):
        return [_shifted(item, by) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"ref"}:
        return {"ref": value["ref"] + by}
    return {key: item if key == "members" else _shifted(item, by) for key, item in value.items()}


class _Widener:
    def __init__(self, types: list[dict[str, Any]]) -> None:
        self._types, self._met = types, set[tuple[int, int]]()

    def struct(self, into: int, other: int) -> None:
        """Widen one named type so that it holds another's values too."""
        ours, theirs = self._types[into], self._types[other]
        if (into, other) in self._met:  # A type that contains itself.
            return
        self._met.add((into, other))
        if "fields" not in ours or "fields" not in theirs:
            if ours.get("members") != theirs.get("members"):
                raise Clash
            return
        own, more = ({field["name"]: field for field in kind["fields"]} for kind in (ours, theirs))
        ours["fields"] = [self._field(name, own.get(name), more.get(name)) for name in own | more]

    def _field(self, name: str, a: dict[str, Any] | None, b: dict[str, Any] | None) -> dict[str, Any]:
        if a is None or b is None:
            # Only a field that some samples lack already may be lacked by a whole dataset.
            if (only := a or b or {}).get("default", ...) is not None:
                raise Clash(name)
            return only
        try:
            field = b | a | {"type": self._type(a["type"], b["type"], False)}
        except Clash:
            raise Clash(name) from None
        if members := list(dict.fromkeys([*a.get("members", ()), *b.get("members", ())])):
            field["members"] = members
        if "pad" in field:
            field.pop("ragged", None)
        if "pad" in field and "optional" in _as_dict(field["type"]):
            del field["pad"]
        return field

    def _type(self, a: Any, b: Any, mixed: bool) -> Any:
        """`mixed` says that it is of the values of dicts, which need not be alike."""
        if a == b:
            return a
        if "Any" in (a, b):
            return "Any"
        first, second = _as_dict(a), _as_dict(b)
        if {"literal": [None]} in (a, b):
            other = b if a == {"literal": [None]} else a
            return other if "optional" in _as_dict(other) else {"optional": other}
        if "optional" in first or "optional" in second:
            inner = self._type(first.get("optional", a), second.get("optional", b), mixed)
            return inner if inner == "Any" else {"optional": inner}
        for container in _CONTAINERS:
            if container in first and container in second:
                return {container: self._type(first[container], second[container], mixed)}
        if "dict" in first and "dict" in second:
            keys = first["dict"][0] if first["dict"][0] == second["dict"][0] else "Any"
            return {"dict": [keys, self._type(first["dict"][1], second["dict"][1], True)]}
        if "ref" in first and "ref" in second:
            self.struct(first["ref"], second["ref"])
            return a
        if "literal" in first and "literal" in second:
            return {"literal": first["literal"] + [v for v in second["literal"] if v not in first["literal"]]}
        if (ours := _scalars(a)) and (theirs := _scalars(b)):
            return _one_scalar(ours, theirs, mixed)
        return "Any" if mixed else _one_array(a, b)


def _as_dict(described: Any) -> dict[str, Any]:
    return described if isinstance(described, dict) else {}


def _scalars(described: Any) -> set[str]:
    if isinstance(described, str):
        return {described} & SCALARS.keys()
    return {*described.get("union", ()), *(type(value).__name__ for value in described.get("literal", ()))}


def _one_scalar(a: set[str], b: set[str], mixed: bool) -> Any:
    names = sorted(a | b)
    if len(a) == len(b) == 1 and names == ["float", "int"] and not mixed:
        return "float"
    if not (mixed or a <= b or b <= a) or not SCALARS.keys() >= set(names):
        raise Clash
    return names[0] if len(names) == 1 else {"union": names}


def _one_array(a: Any, b: Any) -> Any:
    """An array of any dtype takes the other's dtype, and a marker such as `Picture()` takes a plain file."""
    for plain, other in ((a, b), (b, a)):
        if plain == "array" and isinstance(other, str) and other.startswith("array["):
            return plain
        if plain in ("array", "bytes") and "(" in _as_dict(other).get("plugin", ""):
            return other
    raise Clash
