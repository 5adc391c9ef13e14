"""What a footer's statistics add to a schema. Writers call nearly every column nullable."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from atdata_arrow._parquet_chunks import Chunk


def leaves_of(schema: Any) -> dict[str, range]:
    leaves, first = {}, 0
    for field in schema:
        leaves[field.name] = range(first, first := first + _width(field.type))
    return leaves


def _width(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_width(kind.field(number).type) for number in range(kind.num_fields)) or 1


def tightened(schema: Any, columns: Sequence[Sequence[Chunk]]) -> Any:
    """Return the schema as the values need it. `columns` has the chunks of each stored column."""
    import pyarrow as pa

    leaves = iter(columns)
    return pa.schema([_field(field, leaves) for field in schema], schema.metadata)


def _field(field: Any, leaves: Iterator[Sequence[Chunk]]) -> Any:
    import pyarrow as pa

    kind, own = field.type, list(islice(leaves, _width(field.type)))
    inner = iter(own)
    if pa.types.is_struct(kind):
        kind = pa.struct([_field(part, inner) for part in kind])
    elif pa.types.is_map(kind):
        kind = pa.map_(_field(kind.key_field, inner), _field(kind.item_field, inner))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = pa.list_(_field(kind.value_field, inner))
    elif pa.types.is_timestamp(kind) and kind.unit == "ns":  # pandas writes those, whatever it has.
        used = any(end % 1000 for chunk in own[0] for end in chunk.extremes)
        kind = kind if used else pa.timestamp("us", kind.tz)
    # A null is counted in every stored column below it, so one that has none rules it out.
    whole = any(all(chunk.has_no_null for chunk in chunks) for chunks in own)
    return pa.field(field.name, kind, field.nullable and not whole)
