"""For plugins that show samples: reading just those rows, files left undecoded, and passes that can stop."""

from atdata._progress import watcher
from atdata._samples.file_tracker import Undecoded
from atdata._shards.forward_reader import ForwardReader
from atdata._shards.part import asked_gap
from atdata._shards.scan import Scan

__all__ = ["ForwardReader", "Scan", "Undecoded", "asked_gap", "watcher"]
