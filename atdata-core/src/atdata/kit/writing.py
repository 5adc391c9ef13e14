"""For plugins that write shards: encoders, shard writers, and progress."""

from atdata._dataset.write import sharding_of, written_dataset
from atdata._progress import Advance, bar, is_shown, unwatched
from atdata._publishing.encoder import SplitEncoder, checked_key
from atdata._publishing.payloads import Packer, Payload, member_of

__all__ = [
    "Advance", "Packer", "Payload", "SplitEncoder", "bar", "checked_key", "is_shown", "member_of",
    "sharding_of", "unwatched", "written_dataset",
]  # fmt: skip
