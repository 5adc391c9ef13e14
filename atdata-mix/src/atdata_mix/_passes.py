"""Walking through the sources of a mixture again and again, each time in a new order.

Saved views and checkpoints rely on these exact numbers: nothing here may ever change.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from atdata.errors import FormatError
from atdata.kit.orders import permute_each, scramble, side_of
from atdata.kit.shards import Ints

_LARGEST_BLOCK, _FEWEST_BLOCKS = 128 << 10, 256


def block_of(count: int, sample_size: int) -> int:
    """Return how many neighbours a pass takes together, so that they are worth a request."""
    return max(min(_LARGEST_BLOCK // sample_size, count // _FEWEST_BLOCKS), 1)


class Passes:
    """Each pass shuffles a source's blocks. With blocks of one, that is an exact shuffle."""

    def __init__(self, counts: Sequence[int], blocks: Sequence[int], keys: Sequence[int]) -> None:
        sides = [side_of(count // block) for count, block in zip(counts, blocks, strict=True)]
        self.firsts = np.cumsum(counts) - counts
        self._facts, self._keys = np.array([self.firsts, counts, blocks, sides]), np.array(keys, np.uint64)

    def places(self, sources: Ints, draws: Ints) -> Ints:
        """Return where each draw lies, among the rows of all sources in a row."""
        first, count, block, side = self._facts.take(sources, axis=1)
        if not count.all():
            raise FormatError(
                "A saved mixture takes rows from an empty part. Restore the index, or save it again."
            )
        passes, turn = np.divmod(draws, count)
        key = scramble(scramble(passes, 0) ^ self._keys[sources], 0)
        (number, inside), blocks = np.divmod(turn, block), count // block
        whole = number < blocks  # A short last block stays.
        some = slice(None) if whole.all() else np.flatnonzero(whole)
        number[some] = permute_each(number[some], blocks[some], side[some], key[some])
        # Turning the whole moves the blocks' borders from pass to pass.
        return first + (number * block + inside + (key % count.astype(np.uint64)).astype(np.int64)) % count
