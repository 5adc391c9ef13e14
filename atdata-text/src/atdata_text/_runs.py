"""What is computed from the runs of words in a text: its signature, and whether it has a wanted one."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from atdata.kit.orders import scramble
from atdata.kit.shards import kernel
from atdata_text._words import Hashes, Words, words_of

HASHES, RUN, LONGEST_RUN = 128, 5, 256
FACTORS = (scramble(np.arange(HASHES), 0x74657874) >> np.uint64(32)).astype(np.uint32) | np.uint32(1)
_AT_ONCE = 1 << 12


def signatures(words: Words) -> NDArray[np.uint32]:
    """Return for each text the least value that each of 128 hash functions has over its runs (MinHash).

    Two texts agree in one of them as often as the Jaccard index of their runs says.
    """
    found = np.full((len(words), HASHES), 2**32 - 1, np.uint32)
    tables = words.sums[:, None], words.ends[:, None], FACTORS.view(np.uint64)[None], found.view(np.uint64)
    if kernel.native and kernel.native.min_hashes(*tables):
        return found
    texts, ends = words.runs(widths := np.minimum(words.counts, RUN))
    values = (words.hashes(ends, widths[texts]) >> np.uint64(32)).astype(np.uint32)
    for start in range(0, len(values), _AT_ONCE):
        own, firsts = np.unique(texts[start : start + _AT_ONCE], return_index=True)
        hashes = (values[start : start + _AT_ONCE, None] ^ FACTORS) * FACTORS
        found[own] = np.minimum(found[own], np.minimum.reduceat(hashes, firsts))
    return found


class WantedRuns:
    """The runs of `width` words in some texts. A shorter text is one run.

    A text of under five words says too little to be looked for inside others, so only its equal has it.
    """

    def __init__(self, texts: Iterable[str], width: int) -> None:
        shortest, rest, self.count = min(width, RUN), iter(texts), 0
        wanted, lasts, widths = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)], {shortest}
        while some := list(islice(rest, _AT_ONCE)):
            self.count, words = self.count + len(some), words_of(some)
            owners, ends = words.runs(own := np.minimum(words.counts, width))
            sizes = own[owners]
            wanted.append(words.hashes(ends, sizes)[sizes > 0])
            lasts.append(words.hashes(ends[sizes >= shortest], shortest))
            widths.update(own[own > shortest].tolist())
        self.wanted: Hashes = np.sort(np.concatenate(wanted))
        self._widths = np.array(sorted(widths), np.uint64)
        # The sieve has a bit for each wanted run, and one for its last words. Few other runs pass it.
        known = np.concatenate([self.wanted, *lasts])
        self._sieve = np.zeros(1 << min((len(known) // 4).bit_length(), 24), np.uint64)
        places = (known >> np.uint64(32)).astype(np.int64) & (len(self._sieve) - 1)
        np.bitwise_or.at(self._sieve, places, np.uint64(1) << (known >> np.uint64(26) & np.uint64(63)))

    def found_in(self, words: Words) -> NDArray[np.bool_]:
        found = np.zeros(len(words), bool)
        tables = (words.sums, words.ends, self._widths, self._sieve, self.wanted)
        if kernel.native and kernel.native.find_runs(*(table[:, None] for table in tables), found):
            return found
        for width in self._widths.tolist() if len(self.wanted) else ():
            texts, ends = words.runs(own := np.minimum(words.counts, width))
            hashes = words.hashes(ends, own[texts])
            places = np.minimum(np.searchsorted(self.wanted, hashes), len(self.wanted) - 1)
            found[texts[self.wanted[places] == hashes]] = True
        return found
