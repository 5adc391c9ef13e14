"""The records of one rank's order, in chunks of a size that is good to read at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from atdata import _kernel
from atdata._orders.order import MOST_AT_ONCE, Order
from atdata._orders.rows import Rows
from atdata._reading import lookahead
from atdata._reading.groups import by_groups
from atdata._reading.mixtures import Mixture
from atdata._reading.options import AUTO_WINDOW
from atdata._reading.plan import Plan
from atdata._shards.ranges import GAP
from atdata._shards.reader import Chunk, Read, WholeSteps
from atdata._shards.records import Records
from atdata._storage.readahead import RANGE

_FIRST_CHUNK = 8
_BEFORE_READING_AHEAD = 3
"""Chunks of scattered remote rows before reading ahead begins. Each row may cost its shard's offsets."""
_CACHED_CHUNK = 1 << 20
"""Bytes that stay in the processor's cache until they are decoded."""
_SHARED_CHUNK = 4 << 20
"""Bytes that are worth starting a thread for."""
_FUSED_CHUNK = 8 << 20
"""Bytes that go straight into batches."""
_SCATTERED_CHUNK = 32 << 20
_ONE_PASS = 256 << 20
_MOST_PASSES = 16


def unread(plan: Plan, rows: Rows, order: Order) -> Iterator[Records]:
    """Name the rows of an order without windows, for another process to read."""
    return (Records.at(*rows.resolve(some), []) for some in order.positions(rows.count()))


def records(plan: Plan, rows: Rows, order: Order, strict: bool, steps: WholeSteps | None) -> Iterator[Read]:
    """`rows` are the plan's, or the view that has them in a `routed` order."""
    if order.window is not None and not order.routed:
        yield from map(Records.merged, _in_windows(plan, order, strict))
        return
    chunks = map(rows.resolve, order.positions(rows.count()))
    if order.window is not None and not plan.forward_only:
        yield from _in_routed_windows(plan, chunks, order, strict)
        return
    # Between the rows of a step that are this rank's lie those of the others.
    gap = 0 if order.by_steps and order.schedule and order.schedule.ranks > 1 and not plan.local else GAP
    read = partial(_read, strict, order.method == "exact" or not rows.ascending, gap)
    quick = steps and len(plan.shards) == 1 and plan.shards[0].batches(plan, chunks, steps, read)
    yield from quick or read(plan, chunks, steps)


def of_pools(plan: Plan, chunks: Iterable[Chunk], order: Order, strict: bool) -> Iterator[Read]:
    """Read batches that were planned, of which a chunk has those of one pool."""
    if order.routed and order.window and not plan.forward_only:
        return _in_routed_windows(plan, chunks, order, strict)
    window = order.window or AUTO_WINDOW
    reader = plan.reader(strict=strict, budget=min(window, AUTO_WINDOW))
    if not plan.local:
        return reader.read_remote(reader.bounded(reader.opened(chunks, ahead=0), 2 * window))
    most = 2 * window if plan.compressed else min(window, RANGE)
    step = max(most // plan.sample_size, 1)
    parts = ((a[at : at + step], b[at : at + step]) for a, b in chunks for at in range(0, len(a), step))
    return reader.read_from_disk(reader.bounded(parts, 2 * window), None)


def _in_routed_windows(plan: Plan, chunks: Iterable[Chunk], order: Order, strict: bool) -> Iterator[Records]:
    assert order.window is not None
    ranks = order.schedule.ranks if order.schedule else 1
    sources = len(plan.rows.chain.parts) if isinstance(plan.rows, Mixture) else 1
    # A resumed window has holes. Reading across them is quicker, unless they are other ranks' rows.
    gap = 4 * GAP if order.start and order.virtual_ranks % ranks == 0 else 0
    side_by_side = sources * -(-order.virtual_ranks // ranks)
    return lookahead.records(plan, chunks, order.window, side_by_side, strict, gap)


def _read(
    strict: bool, scattered: bool, gap: int, plan: Plan, chunks: Iterable[Chunk], steps: WholeSteps | None
) -> Iterator[Read]:
    reader, scattered = plan.reader(strict=strict, gap=gap), scattered or not plan.rows.ascending
    if scattered and (plan.compressed or not plan.local) and plan.forward_only:
        yield from map(reader.read, _passes(plan, chunks))
        return
    near = plan.on_disk()
    size = _size_on_disk(steps) if near else RANGE
    if scattered and (plan.compressed or not near):
        size = _SCATTERED_CHUNK  # The more rows at once, the more of them share a request or a segment.
    # Rows that go straight into batches cost so little that opening their shards would count.
    at_least = (128 if steps and near and _kernel.native else 32) * len(plan.shards) * scattered
    if near:
        chunks = _sized(plan, chunks if plan.local else reader.opened(chunks, ahead=0), size, at_least)
        chunks = _aligned(chunks, steps.size) if steps else chunks
        most = 2 * (_SCATTERED_CHUNK if scattered or steps else size)
        yield from reader.read_from_disk(reader.bounded(chunks, most), steps)
    else:
        chunks = _sized(plan, chunks, size, at_least)
        for first in islice(chunks, _BEFORE_READING_AHEAD * scattered):
            yield from reader.read_remote(reader.bounded(reader.opened([first]), _SCATTERED_CHUNK))
        yield from reader.read_remote(reader.bounded(reader.opened(chunks), _SCATTERED_CHUNK))


def _size_on_disk(steps: WholeSteps | None) -> int:
    if steps:
        return _FUSED_CHUNK
    return _SHARED_CHUNK if _kernel.has_spare_core() else _CACHED_CHUNK


def _sized(plan: Plan, chunks: Iterable[Chunk], size: int, at_least: int) -> Iterator[Chunk]:
    """Cut to about `size` bytes, but to `at_least` rows if those fit, since each shard costs a call."""
    most = MOST_AT_ONCE if plan.local and not plan.compressed else _FIRST_CHUNK
    for numbers, rows in chunks:
        at = 0
        while at < len(rows):
            shard = plan.shards[numbers[at]]
            mean = max(shard.data_size() // shard.count(), 1)
            count = min(most, max(size // mean, min(at_least, _SCATTERED_CHUNK // mean), 1))
            yield numbers[at : at + count], rows[at : at + count]
            at, most = at + count, min(4 * most, MOST_AT_ONCE)


def _aligned(chunks: Iterable[Chunk], step: int) -> Iterator[Chunk]:
    """Move the cuts between chunks to multiples of `step` rows."""
    held: list[Chunk] = []
    count = 0
    for chunk in chunks:
        held.append(chunk)
        count += len(chunk[1])
        if count >= step:
            (numbers, rows), cut = _joined(held), count - count % step
            count -= cut
            held = [(numbers[cut:], rows[cut:])] if count else []
            yield numbers[:cut], rows[:cut]
    yield from held


def _passes(plan: Plan, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Gather rows, since each chunk takes a pass over the shards that can't seek."""
    count = max(_ONE_PASS // plan.sample_size, 1)
    _limit_passes(plan, plan.rows.count() // count)
    held: list[Chunk] = []
    for chunk in _sized(plan, chunks, _ONE_PASS // 8, 0):
        held.append(chunk)
        if sum(len(rows) for _, rows in held) >= count:
            yield _joined(held)
            held = []
    if held:
        yield _joined(held)


def _limit_passes(plan: Plan, passes: int) -> None:
    if passes >= _MOST_PASSES:
        need = f"Reordering this much data would take over {_MOST_PASSES} passes, and needs ranged reads"
        raise plan.not_seekable(need, "use shuffled() in place of the reordering view")


def _in_windows(plan: Plan, order: Order, strict: bool) -> Iterator[Records]:
    count, size = plan.rows.count(), plan.sample_size
    windows = by_groups(plan.shards, plan.rows, order.windows(count, size))
    if order.method == "windows" and not plan.rows.ascending:
        _limit_passes(plan, count * size // windows.window)
    chunks: Iterable[Chunk] = map(plan.rows.resolve, windows.positions(order.spans(count)))
    # A resumed window has holes. Reading across those within a block is quicker than going around.
    gap = windows.block * size // 2 if plan.whole else 0
    reader = plan.reader(strict=strict, gap=gap, budget=min(windows.window, AUTO_WINDOW))
    # The order goes by the mean size, so a window of larger samples is read in parts. Where shards can't
    # seek, each part takes a pass over them.
    most = max(windows.window * 5 // 4 + RANGE, _ONE_PASS * (order.method == "windows"))
    if plan.local:
        return map(reader.read, reader.bounded(chunks, most))
    return reader.read_remote(reader.bounded(reader.opened(chunks, ahead=0), most))


def _joined(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    return np.concatenate([numbers for numbers, _ in chunks]), np.concatenate([rows for _, rows in chunks])
