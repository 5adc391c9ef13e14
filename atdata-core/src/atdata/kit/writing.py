"""For plugins that write shards: encoders, shard writers, and progress."""

from atdata._dataset.write import sharding_of, written_dataset
from atdata._progress import Advance, bar, is_shown, unwatched
from atdata._publishing import replaced_shards, stages
from atdata._publishing.encoder import SplitEncoder, checked_key
from atdata._publishing.folder import Folder, Survey
from atdata._publishing.originals import copies_records
from atdata._publishing.payloads import Packer, Payload, member_of
from atdata._publishing.replaced_shards import KEPT, kept_path, purge_mark

__all__ = [
    "KEPT", "Advance", "Folder", "Packer", "Payload", "SplitEncoder", "Survey", "bar", "checked_key",
    "copies_records", "is_shown", "kept_path", "member_of", "purge_mark", "replaced_shards", "sharding_of",
    "stages", "unwatched", "written_dataset",
]  # fmt: skip
