"""Going on inside a job, since a file that can't be cut may make many shards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from atdata._importing.sink import Place, Row, Sink
from atdata._publishing.destination import Destination
from atdata._shards.manifest import ShardEntry
from atdata._shards.writer import ShardsWriter


@dataclass
class Begun:
    """The shards that a job has finished, in this run or a stopped one."""

    destination: Destination
    split: str
    task: str
    entries: list[ShardEntry]

    @staticmethod
    def of(destination: Destination, split: str, count: int) -> list[Begun]:
        """Return one for each job of a split."""
        notes, found = destination.notes(split), []
        for task in (f"begun-{number}" for number in range(count)):
            entries, first = notes.get(task, ([], None))
            usable = first == destination.first(split)  # Else another append has taken its keys' numbers.
            found.append(Begun(destination, split, task, entries if usable else []))
        return found

    def restore(self, shards: ShardsWriter) -> int:
        """Put them before what `shards` will write, and return the number of their samples."""
        shards.entries += self.entries
        return sum(entry.samples or 0 for entry in self.entries)

    def note(self, shards: ShardsWriter) -> None:
        if len(shards.entries) > len(self.entries):
            self.entries = list(shards.entries)
            self.destination.note(self.split, self.task, self.entries, self.destination.first(self.split))


@dataclass
class Skipping:
    """Hands rows on to a sink, after the first `skip`."""

    sink: Sink
    skip: int
    after_each: Callable[[], None]

    def reader_of(self, name: str) -> Callable[[Sequence[str]], list[Any]]:
        return self.sink.reader_of(name)

    def add(self, rows: Sequence[Row], place: Place) -> None:
        skipped = min(self.skip, len(rows))
        self.skip -= skipped
        self.sink.add(rows[skipped:], lambda number: place(number + skipped))
        self.after_each()
