"""For plugins that look inside tar shards: records, offsets, and the kernel."""

from atdata import _kernel as kernel
from atdata._ints import Ints, grouped, ranges
from atdata._shards import counting, manifest, tar
from atdata._shards.block import Failed, Fields, keyed, sample_from
from atdata._shards.counts import ShardCounts, over
from atdata._shards.format import PartFormat
from atdata._shards.grouping import open_record
from atdata._shards.manifest import NAME, STAGING, Manifest, ShardEntry, Split
from atdata._shards.offsets import Offsets
from atdata._shards.part import Access
from atdata._shards.reader import Chunk, Read, ShardReader, WholeSteps, keep_freed_memory
from atdata._shards.records import Lost, Records
from atdata._shards.scan import Found
from atdata._shards.shard import Shard
from atdata._shards.shard_columns import add_columns
from atdata._shards.side_by_side import Side, SideBySide
from atdata._shards.tar import BLOCK, MAX_SAMPLE
from atdata._shards.tar_block import explained, keys_in
from atdata._shards.writer import Sharding, ShardsWriter

__all__ = [
    "BLOCK", "MAX_SAMPLE", "NAME", "STAGING", "Access", "Chunk", "Failed", "Fields", "Found", "Ints", "Lost",
    "Manifest", "Offsets", "PartFormat", "Read", "Records", "Shard", "ShardCounts", "ShardEntry",
    "ShardReader", "Sharding", "ShardsWriter", "Side", "SideBySide", "Split", "WholeSteps", "add_columns",
    "counting", "explained", "grouped", "keep_freed_memory", "kernel", "keyed", "keys_in", "manifest",
    "open_record", "over", "ranges", "sample_from", "tar",
]  # fmt: skip
