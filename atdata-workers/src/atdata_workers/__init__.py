"""Worker threads and processes. Users ask for them with `num_workers`."""

from atdata_workers._job import WorkerJob
from atdata_workers._pool import Pool, Settings, outcomes
from atdata_workers._shared import memory_file
from atdata_workers._threads import Threads, until_failure
from atdata_workers.pickling import portable

__all__ = ["Pool", "Settings", "Threads", "WorkerJob", "memory_file", "outcomes", "portable", "until_failure"]
