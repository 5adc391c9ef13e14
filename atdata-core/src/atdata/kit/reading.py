"""For plugins that run a training loop of their own: epochs, steps, and workers."""

from atdata._orders import checkpoint
from atdata._orders.permutation import key_of, scramble
from atdata._orders.rows import Pick, Whole
from atdata._reading import steering, views
from atdata._reading.branch import Branch
from atdata._reading.decoding import place
from atdata._reading.epoch import Epoch
from atdata._reading.iterator import Delivery, Loop, Skipped, deliver
from atdata._reading.options import Dealing, OnError, Options, Shuffle, seed_of, whole_number
from atdata._reading.run_step import Outcome, run_step
from atdata._reading.scan import ViewBlock
from atdata._reading.seeding import drawn_seed, plan_seed, seed_globals, seeded
from atdata._reading.steps import Step
from atdata._workers import pickling
from atdata._workers.buffers import SMALLEST, memory_file
from atdata._workers.engines import cluster_for
from atdata._workers.job import StepJob
from atdata._workers.outcomes import Pool, Settings, rank_key
from atdata._workers.processes import runner_for
from atdata._workers.runner import Inline, Threads, free_cores, until_failure

__all__ = [
    "SMALLEST", "Branch", "Dealing", "Delivery", "Epoch", "Inline", "Loop", "OnError", "Options", "Outcome",
    "Pick", "Pool", "Settings", "Shuffle", "Skipped", "Step", "StepJob", "Threads", "ViewBlock", "Whole",
    "checkpoint", "cluster_for", "deliver", "drawn_seed", "free_cores", "key_of", "memory_file", "pickling",
    "place", "plan_seed", "rank_key", "run_step", "runner_for", "scramble", "seed_globals", "seed_of",
    "seeded", "steering", "until_failure", "views", "whole_number",
]  # fmt: skip
