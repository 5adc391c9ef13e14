"""The part whose row i is row i of its child, with the values of its neighbours in some fields."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from atdata.kit import Block, Composite, Plan, read
from atdata.kit.columns import Origin, all_names, names_of
from atdata.kit.samples import Decoder
from atdata.kit.shards import Fields, Ints
from atdata_windows._block import WindowBlock
from atdata_windows._forms import Window, mask_of, row_type
from atdata_windows._runs import Centres, run_borders
from atdata_windows._scattered import Scattered
from atdata_windows._shares import Shape


class _Arguments(msgspec.Struct):
    windows: list[Window]
    within: str | None


class Windowed(Composite):
    operation = "windows"

    def __init__(self, child: Plan, windows: Sequence[Window], within: str | None) -> None:
        arguments = msgspec.json.decode(msgspec.json.encode(_Arguments(list(windows), within)))
        super().__init__([child], arguments)
        self._child, self._within, layout = child, within, child.layout
        self.row_type = row_type(child.sample_type, tuple(windows))
        whole = child.transforms or bool(layout and not layout.inert)
        self._shape = Shape(
            tuple(windows), layout.cls if layout else None, self.row_type, whole, child.streamable
        )
        self._masks = [mask_of(window.name) for window in windows]
        self._width = len({0}.union(*(window.offsets for window in windows)))

    @classmethod
    def restored(cls, children: Sequence[Plan], arguments: Mapping[str, Any]) -> Windowed:
        [child], given = children, msgspec.convert(arguments, _Arguments)
        return cls(child, given.windows, given.within)

    @cached_property
    def runs(self) -> Ints:
        """The first row of each run, and then the count. Finding them reads the column `within`."""
        return run_borders(self._child, self._within)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"runs": self.runs}  # Else each worker would read the column.

    def count(self) -> int:
        return self._child.rows.count()

    def data_size(self) -> int:
        """Neighbouring windows share their rows, so a stretch of them is no larger than the child's."""
        return self.count() * self._child.sample_size

    @property
    def _reads_late(self) -> bool:
        """Whether rows are cheap at any time. Reading them a batch at a time then bounds the memory."""
        return self._child.local and not self._child.compressed

    def longest(self) -> int:
        return 0 if self._reads_late else self._width * self._child.sample_size

    def sizes(self, rows: Ints) -> Ints:
        order, sizes = np.argsort(rows), np.full(len(rows), self._width)
        sizes[order[1:]] = np.minimum(np.diff(rows[order]), self._width)
        return sizes * self._child.sample_size

    def field_names(self) -> list[str] | None:
        return [*names_of(self._child), *self._masks]

    def all_field_names(self, decoder: Decoder) -> list[str] | None:
        return [*all_names(self._child), *self._masks]

    def origin(self, field: str) -> Origin | None:
        return None if field in self._shape.new else Origin(self._child, field)

    def read_children(self, rows: Ints, fields: Fields, strict: bool) -> Block:
        unread = read(self._child, rows[:1], (), strict)
        block = WindowBlock(self._shape, unread, Centres.of(rows, self.runs), fields)
        return block if self._reads_late or fields == frozenset() else block.fetched()

    def batches(self, plan: Plan, chunks: Any, steps: Any, read: Any) -> Iterator[Any] | None:
        if not self._reads_late or (scattered := Scattered.of(self._child, self._shape, steps)) is None:
            return None
        return scattered.batches(plan, (Centres.of(rows, self.runs) for _, rows in chunks), read)
