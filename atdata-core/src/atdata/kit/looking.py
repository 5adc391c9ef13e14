"""For plugins that show samples: reading just those rows, files left undecoded, and passes that can stop."""

from atdata._progress import watcher
from atdata._reading.columns import sorting
from atdata._samples.file_tracker import Undecoded
from atdata._shards.forward_reader import ForwardReader
from atdata._shards.paging import IN_MEMORY as OFFSETS_IN_MEMORY
from atdata._shards.part import asked_gap
from atdata._shards.scan import Scan

__all__ = [
    "OFFSETS_IN_MEMORY", "ForwardReader", "Scan", "Undecoded", "asked_gap", "sorting", "watcher",
]  # fmt: skip
