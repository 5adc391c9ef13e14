"""For plugins that ask about columns, or change them: cells, keys, and parts that overlay a dataset."""

from atdata._progress import late_bar
from atdata._reading.cells import all_names, ask_for, cells, column, nothing_within
from atdata._reading.columns import first_fields, names_of, narrowed, no_field, within
from atdata._reading.keys import KeyTable, positions_of
from atdata._samples.cells import (
    ARRAY,
    BOOL,
    BYTES,
    FILE,
    FLOAT,
    HEADER,
    IDENTITY,
    INT,
    LIST,
    LOST,
    MAP,
    MEDIA,
    NONE,
    NUMBER,
    OTHER,
    TEXT,
    VALUE,
    Cells,
)
from atdata._samples.summary import cells_of
from atdata._shards import shard_columns
from atdata._shards.field_cells import Ask, field_cells
from atdata._shards.part import Origin
from atdata._shards.record_columns import key_cells

__all__ = [
    "ARRAY", "BOOL", "BYTES", "FILE", "FLOAT", "HEADER", "IDENTITY", "INT", "LIST", "LOST", "MAP", "MEDIA",
    "NONE", "NUMBER", "OTHER", "TEXT", "VALUE", "Ask", "Cells", "KeyTable", "Origin", "all_names", "ask_for",
    "cells", "cells_of", "column", "field_cells", "first_fields", "key_cells", "late_bar", "names_of",
    "narrowed", "no_field", "nothing_within", "positions_of", "shard_columns", "within",
]  # fmt: skip
