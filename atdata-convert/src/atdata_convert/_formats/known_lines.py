"""Checking that lines of JSON add nothing to a survey, several times sooner than surveying them."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import or_
from types import GenericAlias, NoneType
from typing import Annotated, Any

import msgspec

from atdata_convert._shape import Shape
from atdata_convert._survey import Survey

_EXACT_INT = Annotated[int, msgspec.Meta(ge=-(1 << 53), le=1 << 53)]
_NO_INT = Annotated[int, msgspec.Meta(ge=1, le=0)]
"""Beside `float`, which would take an int too."""
_MOST_COLUMNS = 200


def known_line(survey: Survey) -> Callable[[bytes], object] | None:
    """Return a decoder that raises unless a line has just the survey's columns and types."""
    columns = survey.columns
    if not 0 < len(columns) <= _MOST_COLUMNS or any(c.count != survey.count for c in columns.values()):
        return None
    try:
        fields = [(f"f{n}", _annotation(column.shape)) for n, column in enumerate(columns.values())]
        names = {field: name for (field, _), name in zip(fields, columns, strict=True)}
        row = msgspec.defstruct("Row", fields, rename=names, forbid_unknown_fields=True, gc=False)
        return msgspec.json.Decoder(row).decode
    except (KeyError, TypeError, ValueError):  # A type or a name that it can't vouch for.
        return None


def _annotation(shape: Shape) -> Any:
    plain = {int: _EXACT_INT, float: float, str: str, bool: bool, NoneType: NoneType}
    options = [
        GenericAlias(list, (_annotation(shape.items),)) if cls is list and shape.items else plain[cls]
        for cls in shape.types
    ]
    return reduce(or_, options + [_NO_INT] * (float in shape.types and int not in shape.types))
