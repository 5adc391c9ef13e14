"""What the steps of a record may hold. Views are lazy, so damage would else show only deep in a read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

_Count = Annotated[int, Meta(ge=0, lt=1 << 62)]
_Positive = Annotated[int, Meta(ge=1, lt=1 << 62)]
_End = Annotated[str, Meta(pattern=r"^-?[0-9]{1,18}((\.[0-9]{1,9})?%)?$")] | None

_TYPES: dict[str, dict[str, Any]] = {
    "shards": {"count": _Count},
    "slice": {"start": int | None, "stop": int | None, "step": int | None},
    "share": {"start": _End, "stop": _End},
    "shard": {"num_shards": _Positive, "index": _Count},
    "shuffle": {"seed": int},
    "interleave": {"weights": list[Annotated[float, Meta(gt=1e-100, lt=1e100)]], "seed": int | None},
}


def check(op: str, arguments: Mapping[str, Any]) -> None:
    """Raise `ValueError` or `KeyError`. A plugin's operation is checked where it is made."""
    for name, wanted in _TYPES.get(op, {}).items():
        try:
            msgspec.convert(arguments[name], wanted)
        except msgspec.ValidationError as error:
            raise ValueError(f"the {name} of its {op}: {error}") from None
    if op == "slice" and arguments["step"] == 0:
        raise ValueError("the step of its slice is 0")
    if op == "shard" and arguments["index"] >= arguments["num_shards"]:
        raise ValueError("it takes a shard past the last")
    below = arguments.get("of", [])
    for part in below if type(below) is list else [below]:
        check(part["op"], part)
