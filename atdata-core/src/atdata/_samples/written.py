"""What the type that samples were written with says of their values, when any type reads them.

An array has the rate that its marker declared, and boxes that were stored alone have been moved already.
"""

from __future__ import annotations

import copy
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from atdata._samples import kinds
from atdata._samples.layout import SampleLayout, kinds_of, layout_of
from atdata._samples.media import Media, media_in
from atdata._samples.rebuild import rebuild
from atdata._samples.stored_schema import StoredSchema
from atdata.errors import AtdataError


def written_type(schema: StoredSchema | None) -> type | None:
    """Return the class of a stored schema, if it says anything that the values don't."""
    with suppress(AtdataError):  # A class of the user's may read what the stored one can't.
        if schema and _tells(layout_of(cls := rebuild(schema))):
            return cls
    return None


def _tells(kind: kinds.Kind) -> bool:
    return any(marker.is_detached or getattr(marker, "rate", None) for marker in media_in(kind))


@lru_cache(maxsize=256)
def reading(kind: Any, written: kinds.Kind, above: tuple[kinds.Kind, ...] = ()) -> Any:
    """Return a kind whose markers each know the one that their values were `written` under."""
    if kind in above or not (any(media_in(kind)) and _tells(written)):
        return kind
    made, above = copy.copy(kind), (*above, kind)
    match kind, kinds.required(written):
        case kinds.Nullable(), _:
            made.inner = reading(kind.inner, written, above)
        case Media(), Media() as stored:
            made.written = stored.field_type
        case kinds.Items(), kinds.Items() as stored:
            made.item = reading(kind.item, stored.item, above)
        case kinds.Dictionary(), kinds.Dictionary() as stored:
            made.value = reading(kind.value, stored.value, above)
        case kinds.FixedTuple(), kinds.FixedTuple() as stored if len(kind.items) == len(stored.items):
            made.items = [reading(a, b, above) for a, b in zip(kind.items, stored.items, strict=True)]
        case SampleLayout(), SampleLayout() as stored:
            held, made.fields = kinds_of(stored), list(kind.fields)
            for place, field in enumerate(kind.fields):
                if name := next((name for name in (field.name, *field.members) if name in held), None):
                    made.fields[place] = replace(field, kind=reading(field.kind, held[name], above))
    return made
