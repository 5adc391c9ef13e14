"""For plugins that look inside tar shards: records, offsets, and the kernel."""

from atdata import _kernel as kernel
from atdata._ints import Ints, grouped
from atdata._shards import counting, manifest, tar, verify
from atdata._shards.block import Failed, Fields, keyed
from atdata._shards.counts import ShardCounts, over
from atdata._shards.format import PartFormat
from atdata._shards.grouping import open_record
from atdata._shards.manifest import ShardEntry, Split
from atdata._shards.noted_counts import NotedCounts
from atdata._shards.part import Access
from atdata._shards.reader import ShardReader, keep_freed_memory
from atdata._shards.records import Lost, Records
from atdata._shards.shard import Shard
from atdata._shards.shard_columns import add_columns
from atdata._shards.tar import MAX_SAMPLE
from atdata._shards.tar_block import explained, keys_in
from atdata._shards.writer import Sharding, ShardsWriter

__all__ = [
    "MAX_SAMPLE", "Access", "Failed", "Fields", "Ints", "Lost", "NotedCounts", "PartFormat", "Records",
    "Shard", "ShardCounts", "ShardEntry", "ShardReader", "Sharding", "ShardsWriter", "Split", "add_columns",
    "counting", "explained", "grouped", "keep_freed_memory", "kernel", "keyed", "keys_in", "manifest",
    "open_record", "over", "tar", "verify",
]  # fmt: skip
