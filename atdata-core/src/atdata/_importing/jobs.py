"""The work of a conversion, as functions that pickle, and the ways to run them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, cast

from atdata._importing import ray_engine
from atdata._importing.formats.shards import Copy, copy
from atdata._importing.inputs import Advance, unwatched
from atdata._importing.parts import Part, Rows
from atdata._importing.sink import Sink, Target
from atdata._importing.survey import Survey
from atdata._publishing.destination import Destination
from atdata._shards.manifest import ShardEntry
from atdata.errors import FormatError

T = TypeVar("T")
ENGINES = ("local", "ray")


@dataclass(frozen=True)
class Bundle:
    """Consecutive parts of a split, which one job takes. Shards fill up across them."""

    split: str
    parts: Sequence[Part]
    counts: Sequence[int] = ()
    """Of each part's rows, once they are surveyed."""

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


def bundles_of(split: str, parts: Sequence[Part], size: int | None) -> Iterator[Bundle]:
    held: list[Part] = []
    total = 0
    for part in parts:
        held.append(part)
        if size and (total := total + part.size) >= size:
            yield Bundle(split, held)
            held, total = [], 0
    if held:
        yield Bundle(split, held)


def survey(bundle: Bundle, advance: Advance = unwatched) -> tuple[Bundle, Survey]:
    whole, parts, counts = Survey(), [], []
    for given in cast(Sequence[Rows], bundle.parts):
        part, found = given.survey(advance)
        whole.merge(found)
        parts.append(part)
        counts.append(found.count)
    return Bundle(bundle.split, parts, counts), whole


def write(
    bundle: Bundle,
    target: Target,
    destination: Destination,
    number: int,
    first: int,
    advance: Advance = unwatched,
) -> list[ShardEntry]:
    """Stage a bundle's shards. Run again, it writes the same bytes under the same names."""
    shards = destination.writer(bundle.split, f"{number}-")
    try:
        if isinstance(bundle.parts[0], Copy):
            copy(cast(Sequence[Copy], bundle.parts), shards, target.sample_type, advance)
            return shards.close()
        sink = Sink(target, shards, first)
        for part, count in zip(cast(Sequence[Rows], bundle.parts), bundle.counts, strict=True):
            before = sink.count
            part.write(sink, advance)
            if sink.count - before != count:
                raise FormatError(
                    f"{part} had {count:,} rows, and {sink.count - before:,} when it was read again. "
                    "Convert it when nothing changes it."
                )
        return shards.close()
    except BaseException:
        shards.abort()
        raise


def run(engine: str, jobs: Sequence[partial[T]], what: str, shown: bool) -> list[T]:
    """Return the results in order. Each job's first argument is its bundle."""
    sizes = [job.args[0].size for job in jobs] if shown else [0] * len(jobs)
    with _bar(what, sum(sizes), shown) as advance:
        if engine == "local":
            return [job(advance) for job in jobs]
        results = []
        with closing(ray_engine.run(jobs)) as done:
            for result, size in zip(done, sizes, strict=True):
                results.append(result)
                advance(size)
        return results


@contextmanager
def _bar(what: str, total: int, shown: bool) -> Iterator[Advance]:
    if not shown:
        yield unwatched
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task(what, total=total or None)
        yield partial(progress.advance, task)
        progress.update(task, total=1, completed=1)
