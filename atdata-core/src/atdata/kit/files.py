"""For plugins that find and read files: sources, URLs, patterns and splits."""

from atdata._builtin.splits import WORDS, by_numbered_names, by_words, worded_split, words_of
from atdata._dataset.splits import datasets_of
from atdata._finding import lists, patterns, splits
from atdata._finding.finder import Finder, patterns_by_split
from atdata._finding.layout import layout_of_folder
from atdata._finding.merging import check_no_copies, check_one_table
from atdata._finding.partitions import partition_texts, partition_type, partition_value
from atdata._finding.patterns import Location, glob_matches, location_of
from atdata._finding.plans import finders
from atdata._finding.sources import open_source
from atdata._finding.splits import in_order, some
from atdata._finding.suffixes import Suffixes
from atdata._finding.tables import is_scratch
from atdata._index import names
from atdata._index.opening import index_of
from atdata._index.record import Entry
from atdata._load import is_index_name
from atdata._storage import cache, urls
from atdata._storage.cache import CachedFile
from atdata._storage.cached_source import CachedSource
from atdata._storage.file import File
from atdata._storage.local import LocalSource
from atdata._storage.readahead import ReadAhead, each
from atdata._storage.remote import scrub
from atdata._storage.sizes import parse_size
from atdata._storage.source import Writable

__all__ = [
    "WORDS",
    "CachedFile",
    "CachedSource",
    "Entry",
    "File",
    "Finder",
    "LocalSource",
    "Location",
    "ReadAhead",
    "Suffixes",
    "Writable",
    "by_numbered_names",
    "by_words",
    "cache",
    "check_no_copies",
    "check_one_table",
    "datasets_of",
    "each",
    "finders",
    "glob_matches",
    "in_order",
    "index_of",
    "is_index_name",
    "is_scratch",
    "layout_of_folder",
    "lists",
    "location_of",
    "names",
    "open_source",
    "parse_size",
    "partition_texts",
    "partition_type",
    "partition_value",
    "patterns",
    "patterns_by_split",
    "scrub",
    "some",
    "splits",
    "urls",
    "worded_split",
    "words_of",
]  # fmt: skip
