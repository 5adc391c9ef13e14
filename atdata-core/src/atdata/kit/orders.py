"""For plugins that choose and order rows: views of rows, and the permutations that they are made of."""

from atdata._nesting import nesting, walk
from atdata._orders import checkpoint
from atdata._orders.batches import Batches
from atdata._orders.checkpoint import Checkpoint, Drawn, Method
from atdata._orders.permutation import key_of, permute, permute_each, scramble, side_of
from atdata._orders.program import Program
from atdata._orders.rows import ALL, Chain, Pick, Recipe, Rows, Whole, from_recipe
from atdata._orders.windows import Windows
from atdata._reading.mixtures import Mixture
from atdata._reading.routes import Route, shards_of, windows_of_source
from atdata._reading.weights import check_changes, has_changes

__all__ = [
    "ALL", "Batches", "Chain", "Checkpoint", "Drawn", "Method", "Mixture", "Pick", "Program", "Recipe",
    "Route", "Rows", "Whole", "Windows", "check_changes", "checkpoint", "from_recipe", "has_changes",
    "key_of", "nesting", "permute", "permute_each", "scramble", "shards_of", "side_of", "walk",
    "windows_of_source",
]  # fmt: skip
