"""The windowed shuffle of counted shards: blocks are shuffled, then the samples within each window.

The blocks are dealt to the ranks before they are cut into windows, so no two ranks fetch the same one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from atdata._ints import Ints
from atdata._orders.permutation import key_of, permute
from atdata._orders.schedule import Span, share_start

_BLOCKS_IN_A_WINDOW = 64
_LARGEST_BLOCK = 4 << 20


@dataclass(frozen=True)
class Windows:
    count: int
    sample_size: int
    window: int
    ranks: int
    """Of the epoch's start. They shape the order, which a later change of ranks keeps."""
    key: int
    shuffle_blocks: bool
    given_block: int | None = field(default=None, kw_only=True)

    @property
    def block(self) -> int:
        """Samples in a block."""
        size = min(self.window, self.count * self.sample_size // self.ranks) // _BLOCKS_IN_A_WINDOW
        return self.given_block or max(min(size, _LARGEST_BLOCK) // self.sample_size, 1)

    def positions(self, spans: Iterable[Span]) -> Iterator[Ints]:
        """Yield the positions in the dataset of these spans of the order, a window at a time."""
        for start, stop in spans:
            while start < stop:
                first, last = self._window_at(start)
                end = min(stop, last)
                yield self._in_window(np.arange(start, end), first, last)
                start = end

    def at(self, turns: Ints) -> Ints:
        """Return the positions in the dataset, if the ranks take one sample each in turn."""
        steps, ranks = np.divmod(turns, self.ranks)
        places = ranks * (self.count // self.ranks) + np.minimum(ranks, self.count % self.ranks) + steps
        order = np.argsort(places, kind="stable")
        places, found, done = places[order], np.empty_like(turns), 0
        while done < len(places):
            first, last = self._window_at(int(places[done]))
            end = int(places.searchsorted(last))
            found[order[done:end]] = self._in_window(places[done:end], first, last)
            done = end
        return found

    def _in_window(self, places: Ints, first: int, last: int) -> Ints:
        inside = first + permute(places - first, last - first, key_of(self.key, first))
        return self._unblock(inside) if self.shuffle_blocks else inside

    def _window_at(self, position: int) -> Span:
        size, longer = divmod(self.count, self.ranks)
        in_longer = position < longer * (size + 1)
        rank = position // (size + 1) if in_longer else (position - longer) // size
        begin, end = (share_start(self.count, self.ranks, r) for r in (rank, rank + 1))
        windows = -(-(end - begin) // max(self.window // self.sample_size, 1))
        length = -(-(end - begin) // windows)
        first = position - (position - begin) % length
        return first, min(first + length, end)

    def _unblock(self, places: Ints) -> Ints:
        size = self.block
        blocks, numbers = self.count // size, places // size
        low = int(numbers.min())
        table = np.arange(low, int(numbers.max()) + 1)
        table[table < blocks] = permute(table[table < blocks], blocks, self.key)  # A short last one stays.
        # Turning the whole moves the blocks' borders from epoch to epoch.
        return (places + (table[numbers - low] - numbers) * size + self.key % self.count) % self.count
