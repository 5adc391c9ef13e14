"""The records of one rank's order, in chunks of a size that is good to read at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from atdata._dataset.nearby import read_nearby
from atdata._dataset.overlapped import read_overlapped
from atdata._dataset.places import PART
from atdata._ints import Ints
from atdata._orders.checkpoint import Method, malformed
from atdata._orders.permutation import key_of, permute
from atdata._orders.schedule import Schedule, Span, Stage, spans, within
from atdata._orders.windows import Windows
from atdata._reading import streams
from atdata._reading.options import AUTO_WINDOW, Shuffle
from atdata._reading.plan import Plan
from atdata._shards.reader import Chunk, Fetcher, keep_freed_memory
from atdata._shards.records import Records
from atdata._storage.readahead import RANGE

Mark = tuple[int, list[streams.Cursor]]

_FIRST_CHUNK = 16
_RESOLVED_AT_ONCE = 1 << 15
_SCATTERED_CHUNK = 32 << 20
_ONE_PASS = 256 << 20
_MOST_PASSES = 16


@dataclass(frozen=True)
class Feed:
    plan: Plan
    method: Method
    shuffle: Shuffle | None
    stages: list[Stage]
    schedule: Schedule | None
    """None for a single rank, which needs no count."""
    mark: Mark | None
    strict: bool

    @property
    def _start(self) -> int:
        return sum(taken for _, taken in self.stages)

    @property
    def _key(self) -> int:
        return key_of("shuffle", self.shuffle.seed, self.shuffle.epoch) if self.shuffle else 0

    @property
    def _streams(self) -> bool:
        """Whether to read the shards as they come. Counting first would read foreign ones twice."""
        if self.method != "ordered":
            return self.method == "lanes"
        alone = all(ranks == 1 for ranks, _ in self.stages)
        return (
            alone and self.plan.whole and not self.plan.listed and (self.mark is not None or not self._start)
        )

    def check(self) -> None:
        """Refuse a checkpoint whose numbers can't be of this dataset."""
        if not self._streams:
            if self._start > self.plan.rows.count():
                raise malformed("it has read more samples than there are")
        elif not self.plan.whole:
            raise malformed("its order doesn't suit the dataset")
        elif self.mark:
            count = 1 if self.method == "ordered" else streams.count_for(len(self.plan.shards))
            if len(self.mark[1]) != count:
                raise malformed("its mark doesn't suit the dataset")

    def rows(self) -> Iterator[Records]:
        for numbers, rows in map(self.plan.rows.resolve, self._positions()):
            yield Records([None] * len(rows), numbers, rows, None)

    def records(self, note: Callable[[Mark], None]) -> Iterator[Records]:
        keep_freed_memory()
        if self._streams:
            return self._streamed(note)
        return self._in_windows() if self.method in ("blocks", "windows") else self._in_chunks()

    def _streamed(self, note: Callable[[Mark], None]) -> Iterator[Records]:
        position, cursors = self.mark or (0, None)
        if self.shuffle and self.shuffle.window:
            source = streams.in_windows(
                self.plan.shards, cursors, self.strict, self.shuffle.window, self._key
            )
        else:
            source = streams.in_order(self.plan.shards, cursors, self.strict)
        start, given = self._start, 0
        for before, records in source:
            note((position, before))
            first, position = position, position + len(records)
            if (
                self.schedule is not None
            ):  # One rank began this epoch; now each reads it all, and keeps its part.
                own = self.schedule.positions(given, given + len(records)) + start
                records, given = (
                    records.take(own[own < position] - first),
                    given + int((own < position).sum()),
                )
            elif first < start:
                records = records[start - first :]
            if len(records):
                yield records
            del records

    def _spans(self) -> list[Span]:
        left = spans(self.plan.rows.count(), self.stages, self.schedule.rank if self.schedule else 0)
        return list(within(left, [(0, self.schedule.mine)])) if self.schedule else left

    def _positions(self) -> Iterator[Ints]:
        if self.method == "ordered":
            return (np.arange(*span) for span in _growing(self._spans()))
        count, start = self.plan.rows.count(), self._start
        schedule = self.schedule or Schedule(count - start, 1, 0, 1, False, True)
        runs = _growing([(0, schedule.mine)])
        return (permute(schedule.positions(*run) + start, count, self._key) for run in runs)

    def _in_chunks(self) -> Iterator[Records]:
        plan = self.plan
        fetcher = Fetcher(plan.shards, strict=self.strict)
        scattered = self.method == "exact" or not plan.rows.ascending
        chunks: Iterable[Chunk] = map(plan.rows.resolve, self._positions())
        if scattered and (plan.compressed or not plan.local) and plan.forward_only:
            yield from map(fetcher.one, self._passes(chunks))
            return
        near = plan.on_disk()
        size = PART if near else RANGE
        if scattered and (plan.compressed or not near):
            size = _SCATTERED_CHUNK  # The more rows at once, the more of them share a request or a segment.
        sized = partial(self._sized, size=size, at_least=32 * len(plan.shards) * scattered)

        def from_disk(some: Iterable[Chunk]) -> Iterator[Records]:
            return map(fetcher.one, fetcher.bounded(sized(some), 2 * _SCATTERED_CHUNK))

        if not near:
            yield from fetcher.many(fetcher.bounded(fetcher.opened(sized(chunks)), _SCATTERED_CHUNK))
            return
        chunks = chunks if plan.local else fetcher.opened(chunks, ahead=0)
        if plan.compressed:
            yield from from_disk(chunks)
        else:
            nearby = partial(read_nearby, plan.shards, lambda rest: from_disk([rest]))
            yield from read_overlapped(plan.shards, nearby, chunks)

    def _sized(self, chunks: Iterable[Chunk], size: int, at_least: int) -> Iterator[Chunk]:
        """Cut to about `size` bytes, but to `at_least` rows if those fit, since each shard costs a call."""
        most = _RESOLVED_AT_ONCE if self.plan.local and not self.plan.compressed else _FIRST_CHUNK
        for numbers, rows in chunks:
            at = 0
            while at < len(rows):
                shard = self.plan.shards[numbers[at]]
                mean = max(shard.data_size() // shard.count(), 1)
                count = min(most, max(size // mean, min(at_least, _SCATTERED_CHUNK // mean), 1))
                yield numbers[at : at + count], rows[at : at + count]
                at, most = at + count, min(4 * most, _RESOLVED_AT_ONCE)

    def _passes(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Gather rows, since each chunk takes a pass over the shards that can't seek."""
        count = max(_ONE_PASS // self.plan.sample_size, 1)
        self._limit_passes(self.plan.rows.count() // count)
        held: list[Chunk] = []
        for chunk in self._sized(chunks, _ONE_PASS // 8, 0):
            held.append(chunk)
            if sum(len(rows) for _, rows in held) >= count:
                yield _joined(held)
                held = []
        if held:
            yield _joined(held)

    def _limit_passes(self, passes: int) -> None:
        if passes >= _MOST_PASSES:
            need = f"Reordering this much data would take over {_MOST_PASSES} passes, and needs ranged reads"
            raise self.plan.not_seekable(need, "use shuffled() in place of the reordering view")

    def _in_windows(self) -> Iterator[Records]:
        plan, window = self.plan, (self.shuffle and self.shuffle.window) or AUTO_WINDOW
        count, size = plan.rows.count(), plan.sample_size
        if self.method == "windows" and not plan.rows.ascending:
            self._limit_passes(count * size // window)
        windows = Windows(count, size, window, self.stages[0][0], self._key, self.method == "blocks")
        chunks = map(plan.rows.resolve, windows.positions(self._spans()))
        # A resumed window has holes. Reading across those within a block is quicker than going around.
        gap = windows.block * size // 2 if plan.whole else 0
        fetcher = Fetcher(plan.shards, strict=self.strict, gap=gap, budget=min(window, AUTO_WINDOW))
        return map(fetcher.one, chunks) if plan.local else fetcher.many(fetcher.opened(chunks, ahead=0))


def _growing(wanted: Iterable[Span]) -> Iterator[Span]:
    size = 256
    for start, stop in wanted:
        while start < stop:
            yield start, min(start + size, stop)
            start, size = start + size, min(4 * size, _RESOLVED_AT_ONCE)


def _joined(chunks: list[Chunk]) -> Chunk:
    return np.concatenate([numbers for numbers, _ in chunks]), np.concatenate([rows for _, rows in chunks])
