"""Writing a Ray dataset: tasks stage shards under names of their own, and the driver publishes them."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from msgspec.structs import replace
from ray.data.datasource import Datasink
from ray.exceptions import RayError

from atdata.errors import SchemaError
from atdata.kit import Destination
from atdata.kit.files import some
from atdata.kit.hooks import warn
from atdata.kit.samples import KEY, Kind, Mismatch, SampleLayout
from atdata.kit.shards import ShardEntry, Split
from atdata.kit.writing import Payload, SplitEncoder
from atdata_ray._blocks import rows_of, sample_of
from atdata_ray._runner import Shipped, explained, retried


@dataclass
class _Staged:
    task: int
    entries: list[ShardEntry] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)


def stage(blocks: Any, destination: Destination, split: str, sample_type: type, codec: str) -> Split:
    """Write one split's shards, and return them in the dataset's order. Nothing is published."""
    where = f"Writing '{split}' to {destination}"
    # It writes nothing, and refuses a wrong type or codec before any task starts.
    encoder = SplitEncoder(destination.writer(split), codec, where, partial(destination.fit, split))
    kind = encoder.declare(sample_type)
    sink = AtdataDatasink(Shipped((destination, split, sample_type, codec)), destination.form.max_size)
    options = blocks.context.execution_options
    before, options.preserve_order = options.preserve_order, True
    try:
        blocks.write_datasink(sink)
    except RayError as error:
        raise explained(error) from None
    finally:
        options.preserve_order = before
    if isinstance(kind, SampleLayout):
        taken = {name for f in kind.fields for name in (f.name, f.attribute, *f.members)} | {KEY}
        if others := sorted(set().union(*(staged.columns for staged in sink.staged)) - taken):
            warn(f"{where}: left out the columns {some(others, 20)}, which {kind.name} has no fields for.")
    schema = encoder.close().schema
    entries = [entry for staged in sink.staged for entry in staged.entries]
    return Split([replace(entry, keyed=True) for entry in entries], codec, schema)


class AtdataDatasink(Datasink[_Staged]):
    def __init__(self, job: Shipped, max_shard_size: int) -> None:
        self._job, self._max_shard_size = job, max_shard_size
        self.staged: list[_Staged] = []

    @property
    def min_bytes_per_write(self) -> int:
        """Ray cuts small data into many blocks, and each task ends a shard."""
        return max(self._max_shard_size // 2, 1)

    def write(self, blocks: Iterable[Any], ctx: Any) -> _Staged:
        staged = _Staged(ctx.task_idx)
        with self._job.opened() as (destination, split, sample_type, codec):
            where = f"Writing '{split}' to {destination}, task {staged.task:,}"

            def new_encoder() -> SplitEncoder:
                # An attempt that Ray gave up on may still be writing, so no two share a file.
                shards = destination.writer(split, f"{staged.task:06d}-{secrets.token_hex(8)}-")
                return SplitEncoder(shards, codec, where)

            encoder, shards = new_encoder(), _Shards(new_encoder, staged.entries)
            kind = encoder.declare(sample_type)
            try:
                for row in chain.from_iterable(map(rows_of, blocks)):
                    staged.columns.update(row)
                    key, payload = encoder.encode(_sample(kind, row, where, encoder.count), row.get(KEY))
                    shards.add((key or b"%06d-%06d" % (staged.task, encoder.count), payload))
                    encoder.count += 1
                shards.add(None)
            except BaseException:
                shards.abort()
                raise
        return staged

    def on_write_complete(self, write_result: Any) -> None:
        self.staged = sorted(write_result.write_returns, key=lambda staged: staged.task)


class _Shards:
    """Writes a shard again after a passing error. Ray gives each row once, so it holds the open shard's."""

    def __init__(self, new_encoder: Callable[[], SplitEncoder], entries: list[ShardEntry]) -> None:
        self._new_encoder, self._entries = new_encoder, entries
        self._encoder: SplitEncoder | None = None
        self._held: list[tuple[bytes, Payload] | None] = []

    def add(self, sample: tuple[bytes, Payload] | None) -> None:
        """None ends the last shard."""
        self._held.append(sample)
        retried(self._attempt)

    def _attempt(self) -> None:
        due = self._held[-1:] if self._encoder else self._held
        encoder = self._encoder = self._encoder or self._new_encoder()
        before = len(encoder.shards.entries)
        try:
            for sample in due:
                if sample is None:
                    encoder.shards.end_shard()
                else:
                    encoder.add(*sample)
        except BaseException:
            self.abort()
            raise
        if finished := encoder.shards.entries[before:]:
            self._entries += finished
            del self._held[:-1]

    def abort(self) -> None:
        if self._encoder:
            encoder, self._encoder = self._encoder, None
            encoder.shards.abort()


def _sample(kind: Kind, row: dict[str, Any], where: str, number: int) -> Any:
    try:
        return sample_of(kind, row) if isinstance(kind, SampleLayout) else row
    except Mismatch as mismatch:
        raise SchemaError(f"{where}, sample number {number:,}: {mismatch.explain(kind.name)}") from None
