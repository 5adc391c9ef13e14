"""Which documents make each packed row. Saved views and checkpoints rely on this: it may never change."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from atdata.kit.shards import Ints, ranges

_ROWS_IN_A_WINDOW = 256
"""Only a window's last row stays far from full, so this bounds what windows cost in padding."""
_FEWEST, _MOST = 1 << 10, 1 << 14
_RUN = 1 << 20


@dataclass(frozen=True)
class Pieces:
    """Parts of documents, row after row."""

    counts: Ints
    """How many each row has."""
    documents: Ints
    starts: Ints
    lengths: Ints


def _runs(sizes: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """With billions of documents, there is no room for temporary arrays of them all."""
    return ((start, sizes[start : start + _RUN]) for start in range(0, len(sizes), _RUN))


def _not_empty(sizes: NDArray[Any]) -> NDArray[Any]:
    found, done = np.empty(np.count_nonzero(sizes), np.uint32 if len(sizes) <= 1 << 32 else np.int64), 0
    for start, some in _runs(sizes):
        own = np.flatnonzero(some)
        found[done : (done := done + len(own))] = own + start
    return found


class WholeDocuments:
    """First fit, longest first, within windows of neighbours. What is longer than a row is cut to fit."""

    def __init__(self, sizes: NDArray[Any], length: int, kernel: Any) -> None:
        """`kernel` is the compiled module, or None for its twin."""
        self._sizes, self._length = sizes, length
        used = _not_empty(sizes)
        self.tokens = sum(int(np.minimum(some, length).sum(dtype=np.int64)) for _, some in _runs(sizes))
        mean = self.tokens // max(len(used), 1)
        window = min(max(_ROWS_IN_A_WINDOW * length // max(mean, 1), _FEWEST), _MOST)
        counts = [np.zeros(1, np.int64)]
        for start in range(0, len(used), window):
            some = used[start : start + window]
            rows = _first_fit(np.minimum(sizes[some], length).astype(np.int64), length, kernel)
            some[:] = some[np.argsort(rows, kind="stable")]
            counts.append(np.bincount(rows))
        self._documents, self._bounds = used, np.cumsum(np.concatenate(counts))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def pieces(self, rows: Ints) -> Pieces:
        counts = self._bounds[rows + 1] - self._bounds[rows]
        documents = self._documents[ranges(self._bounds[rows], counts)].astype(np.int64)
        lengths = np.minimum(self._sizes[documents], self._length).astype(np.int64)
        return Pieces(counts, documents, np.zeros_like(lengths), lengths)


class ChunkedDocuments:
    """Each document is cut into chunks of a row's length and a rest, and those are packed whole."""

    def __init__(self, sizes: NDArray[Any], length: int, kernel: Any) -> None:
        self._length, self._bounds = (
            length,
            np.concatenate([[0], np.cumsum(-(-sizes // length), dtype=np.int64)]),
        )
        chunks, used = np.full(self._bounds[-1], length, np.int32), sizes > 0
        chunks[self._bounds[1:][used] - 1] = (sizes[used] - 1) % length + 1
        self._whole = WholeDocuments(chunks, length, kernel)
        self.tokens = self._whole.tokens

    def __len__(self) -> int:
        return len(self._whole)

    def pieces(self, rows: Ints) -> Pieces:
        found = self._whole.pieces(rows)
        documents = np.searchsorted(self._bounds, found.documents, "right") - 1
        starts = (found.documents - self._bounds[documents]) * self._length
        return Pieces(found.counts, documents, starts, found.lengths)


def _first_fit(sizes: Ints, length: int, kernel: Any) -> NDArray[np.uint16]:
    """Return each document's row. Rows are numbered by their first documents."""
    # Filling one row at a time with the longest that fits gives what first fit gives. A key is a size, and
    # below that what makes the earlier of two equals come first.
    taken, ends = _fill_rows(np.sort(sizes * _MOST + (_MOST - 1 - np.arange(len(sizes)))), length, kernel)
    documents, starts = _MOST - 1 - taken % _MOST, np.concatenate([[0], ends])
    numbers = np.argsort(np.argsort(np.minimum.reduceat(documents, starts[:-1])))
    rows = np.empty(len(sizes), np.uint16)
    rows[documents] = np.repeat(numbers, np.diff(starts))
    return rows


def _fill_rows(ascending: Ints, length: int, kernel: Any) -> tuple[Ints, Ints]:
    """Return the keys in the order in which rows take them, and where each row ends."""
    whole, size_bits = (length + 1) * _MOST, -_MOST
    if kernel:
        found = kernel.fill_rows(ascending[:, None], whole, size_bits)
        return np.frombuffer(found[0], np.int64), np.frombuffer(found[1], np.int64)
    keys, taken, ends = ascending.tolist(), [], []
    while keys:
        room, place = whole, len(keys)
        while place:
            taken.append(key := keys.pop(place - 1))
            room -= key & size_bits
            place = bisect_left(keys, room)
        ends.append(len(taken))
    return np.array(taken), np.array(ends)


class SplitDocuments:
    """All documents in order, cut into rows."""

    def __init__(self, sizes: NDArray[Any], length: int) -> None:
        self._length, self._documents = length, _not_empty(sizes)
        self._bounds = bounds = np.zeros(len(self._documents) + 1, np.int64)
        for start, some in _runs(self._documents):
            bounds[start + 1 : start + 1 + len(some)] = bounds[start] + np.cumsum(sizes[some], dtype=np.int64)
        self.tokens = int(bounds[-1])

    def __len__(self) -> int:
        return -(-int(self._bounds[-1]) // self._length)

    def pieces(self, rows: Ints) -> Pieces:
        bounds, begins = self._bounds, rows * self._length
        ends = np.minimum(begins + self._length, bounds[-1])
        firsts = np.searchsorted(bounds, begins, "right") - 1
        counts = np.searchsorted(bounds, ends) - firsts
        used = ranges(firsts, counts)
        starts = np.maximum(bounds[used], np.repeat(begins, counts))
        stops = np.minimum(bounds[used + 1], np.repeat(ends, counts))
        return Pieces(counts, self._documents[used].astype(np.int64), starts - bounds[used], stops - starts)
