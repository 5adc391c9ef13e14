"""Reading an order whose windows open and close at different times, as those of sources and virtual ranks do.

When a row is due, the rows near it that this rank will soon need are fetched with it, and held until then.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from atdata._ints import Ints, grouped
from atdata._reading.options import AUTO_WINDOW
from atdata._reading.plan import Plan
from atdata._shards.part import Part
from atdata._shards.reader import Chunk, without_gaps
from atdata._shards.records import Records

_NEAR_ROWS, _NEAR_BYTES, _FAR_BYTES = 32, 128 << 10, 2 << 20
"""So many neighbours count as one place, or as many as have the least or the most bytes."""
_MOST_ROWS, _MOST_WINDOWS = 1 << 22, 16
_NUMBER, _SHARD, _ROW, _PLACE, _SIZE = range(5)


def records(
    plan: Plan, chunks: Iterable[Chunk], window: int, open_groups: int, strict: bool, first_gap: int
) -> Iterator[Records]:
    """`open_groups` is how many groups of rows are read side by side. Only the first fetch may have gaps."""
    wide = min(window * 5 // 2 + 4 * open_groups * _group_size(plan.leaves), _MOST_WINDOWS * window)
    due: deque[tuple[Ints, int]] = deque()

    def fetches() -> Iterator[Chunk]:
        for count, (table, ready) in enumerate(_fetches(plan, iter(chunks), window // 4, wide)):
            due.append((table[_NUMBER], ready))
            yield without_gaps((table[_SHARD], table[_ROW])) if count else (table[_SHARD], table[_ROW])

    reader = plan.reader(strict=strict, gap=first_gap, budget=min(window, AUTO_WINDOW))
    read = (
        map(reader.read, fetches()) if plan.local else reader.read_remote(reader.opened(fetches(), ahead=0))
    )
    held: list[tuple[Ints, Records]] = []
    for found in read:
        numbers, ready = due.popleft()
        held.append((numbers, found))
        del found
        yield _taken(held, ready)


def _taken(held: list[tuple[Ints, Records]], ready: int) -> Records:
    """Remove the rows whose numbers are below `ready`, and return them in order."""
    cuts = [(numbers, own, int(numbers.searchsorted(ready))) for numbers, own in held]
    held[:] = [(numbers[cut:], _rest(own, cut)) for numbers, own, cut in cuts if cut < len(own)]
    order = np.argsort(np.concatenate([numbers[:cut] for numbers, _, cut in cuts]), kind="stable")
    return Records.join([own[:cut].trimmed() for _, own, cut in cuts if cut]).take(order).merged()


def _rest(records: Records, cut: int) -> Records:
    return records[cut:].trimmed() if cut else records


def _fetches(plan: Plan, chunks: Iterator[Chunk], most: int, wide: int) -> Iterator[tuple[Ints, int]]:
    """Yield a table of the rows to fetch, and how many of the order's first rows have been fetched then."""
    sizes = np.array([max(shard.data_size() // max(shard.count(), 1), 1) for shard in plan.shards])
    waiting, seen = np.empty((5, 0), np.int64), 0
    while True:
        parts, size, count = [waiting], int(waiting[_SIZE].sum()), waiting.shape[1]
        while size <= wide and count < _MOST_ROWS and (chunk := next(chunks, None)):
            numbers = np.arange(seen, seen := seen + len(chunk[0]))
            parts.append(np.stack([numbers, *chunk, _places(plan.shards, sizes, chunk), sizes[chunk[0]]]))
            size, count = size + int(parts[-1][_SIZE].sum()), count + len(numbers)
        if not count:
            return
        waiting = np.concatenate(parts, axis=1)
        first, within = np.cumsum(waiting[_SIZE]).searchsorted([most, wide]) + 1
        wanted = np.zeros(count, bool)
        wanted[:within] = np.isin(waiting[_PLACE, :within], waiting[_PLACE, :first])
        table, waiting = waiting[:, wanted], waiting[:, ~wanted]
        yield table, int(waiting[_NUMBER, 0]) if waiting.shape[1] else seen


def _places(shards: Sequence[Part], sizes: Ints, chunk: Chunk) -> Ints:
    numbers, rows = chunk
    places = rows // np.maximum(np.clip(_NEAR_ROWS, _NEAR_BYTES // sizes, _FAR_BYTES // sizes), 1)[numbers]
    for number, here in grouped(numbers).items():
        if (borders := shards[number].borders) is not None:
            places[here] = borders.searchsorted(rows[here], "right")
    return places * len(shards) + numbers


def _group_size(leaves: Sequence[Part]) -> int:
    """Return the mean bytes of a group of rows, which is fetched whole."""
    tables = [(leaf.data_size(), len(leaf.borders) - 1) for leaf in leaves if leaf.borders is not None]
    return sum(size for size, _ in tables) // max(sum(groups for _, groups in tables), 1)
