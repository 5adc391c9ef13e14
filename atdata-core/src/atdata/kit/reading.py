"""For plugins that run a training loop of their own: epochs, steps, and workers."""

from atdata._dataset.combine import combined, listed
from atdata._dataset.splits import choose
from atdata._kernel import free_cores
from atdata._reading import steering, views
from atdata._reading.branch import Branch, Convert, Map, Renumber, Retype
from atdata._reading.combining import unified
from atdata._reading.decoding import place
from atdata._reading.epoch import Epoch
from atdata._reading.iterator import Delivery, Loop, Skipped, deliver
from atdata._reading.options import (
    AUTO_WINDOW,
    Dealing,
    OnError,
    Options,
    Shuffle,
    Sizing,
    seed_of,
    whole_number,
)
from atdata._reading.plan import identity_of
from atdata._reading.run_step import Outcome, run_step
from atdata._reading.scan import ViewBlock
from atdata._reading.scan import read as read_rows
from atdata._reading.seeding import drawn_seed, plan_seed, seed_globals, seeded
from atdata._reading.steps import Step
from atdata._workers.buffers import SMALLEST, Buffers, Memory, address_of, watched
from atdata._workers.engines import cluster_for, runner_for
from atdata._workers.job import StepJob, rank_key
from atdata._workers.runner import Inline

__all__ = [
    "AUTO_WINDOW", "SMALLEST", "Branch", "Buffers", "Convert", "Dealing", "Delivery", "Epoch", "Inline",
    "Loop", "Map", "Memory", "OnError", "Options", "Outcome", "Renumber", "Retype", "Shuffle", "Sizing",
    "Skipped", "Step", "StepJob", "ViewBlock", "address_of", "choose", "cluster_for", "combined", "deliver",
    "drawn_seed", "free_cores", "identity_of", "listed", "place", "plan_seed", "rank_key", "read_rows",
    "run_step", "runner_for", "seed_globals", "seed_of", "seeded", "steering", "unified",
    "views", "watched", "whole_number",
]  # fmt: skip
