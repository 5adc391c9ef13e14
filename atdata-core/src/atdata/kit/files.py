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
from atdata._load import is_index_name
from atdata._storage import urls
from atdata._storage.file import File
from atdata._storage.home import cache_home, data_home
from atdata._storage.local import TEMPORARY, DiskCopy, DiskSource, LocalSource, explained
from atdata._storage.lock import LOCK_FILES, Hold, locked
from atdata._storage.moving_file import MovingFile
from atdata._storage.readahead import BUDGET, CONNECTIONS, ReadAhead, each
from atdata._storage.remote import RETRIES, Retries, replaced, scrub
from atdata._storage.sizes import parse_size
from atdata._storage.source import Writable

__all__ = [
    "BUDGET", "CONNECTIONS", "LOCK_FILES", "RETRIES", "TEMPORARY", "WORDS", "DiskCopy", "DiskSource", "File",
    "Finder", "Hold", "LocalSource", "Location", "MovingFile", "ReadAhead", "Retries", "Suffixes", "Writable",
    "by_numbered_names", "by_words", "cache_home", "check_no_copies", "check_one_table", "data_home",
    "datasets_of", "each", "explained", "finders", "glob_matches", "in_order", "is_index_name", "is_scratch",
    "layout_of_folder", "lists", "location_of", "locked", "open_source", "parse_size", "partition_texts",
    "partition_type", "partition_value", "patterns", "patterns_by_split", "replaced", "scrub", "some",
    "splits", "urls", "worded_split", "words_of",
]  # fmt: skip
