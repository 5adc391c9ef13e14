"""Datasets with names and versions. Users get `Index` and `open_index` from `atdata`."""

from atdata_names._index import Index
from atdata_names._opening import index_of, open_name
from atdata_names._prefixes import open_index, reference_to
from atdata_names._record import Entry
from atdata_names._references import checked as checked_name
from atdata_names._references import is_name
from atdata_names._references import parse as parse_reference

__all__ = [
    "Entry",
    "Index",
    "checked_name",
    "index_of",
    "is_name",
    "open_index",
    "open_name",
    "parse_reference",
    "reference_to",
]
