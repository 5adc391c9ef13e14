"""What `Dataset.pack`, a `Budget` and `group_by` forward to."""

from atdata_batching._pack import pack, pieces_of
from atdata_batching._planner import planner_for

__all__ = ["pack", "pieces_of", "planner_for"]
