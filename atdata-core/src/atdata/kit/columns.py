"""For plugins that ask about columns, or change them: cells, keys, and parts that overlay a dataset."""

from atdata._progress import late_bar
from atdata._reading.cells import all_names, ask_for, cells, nothing_within
from atdata._reading.columns import names_of, narrowed, no_field, within
from atdata._reading.keys import KeyTable, positions_of
from atdata._reading.overlay import Overlay
from atdata._reading.repeats import repeated_row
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
from atdata._shards.field_cells import Ask, field_cells
from atdata._shards.part import Origin
from atdata._shards.record_columns import key_cells

__all__ = [
    "ARRAY", "BOOL", "BYTES", "FILE", "FLOAT", "HEADER", "IDENTITY", "INT", "LIST", "LOST", "MAP", "MEDIA",
    "NONE", "NUMBER", "OTHER", "TEXT", "VALUE", "Ask", "Cells", "KeyTable", "Origin", "Overlay", "all_names",
    "ask_for", "cells", "cells_of", "field_cells", "key_cells", "late_bar", "names_of", "narrowed",
    "no_field", "nothing_within", "positions_of", "repeated_row", "within",
]  # fmt: skip
