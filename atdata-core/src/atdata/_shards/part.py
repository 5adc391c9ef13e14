"""`Part`: anything that holds rows. A tar shard, a Parquet file, a join and a pack are all parts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from atdata._ints import Ints
from atdata._shards.block import Block, Fields
from atdata._shards.records import Records
from atdata._storage.readahead import ReadAhead
from atdata.errors import PluginError

if TYPE_CHECKING:
    from atdata._reading.plan import Plan
    from atdata._samples.cells import Cells
    from atdata._samples.decoder import Decoder
    from atdata._samples.layout import Field
    from atdata._samples.schema import Schema
    from atdata._samples.stored_schema import StoredSchema
    from atdata._shards.field_cells import Ask
    from atdata._shards.forward import ForwardReaders
    from atdata._shards.gather import DiskRows
    from atdata._shards.manifest import ShardEntry
    from atdata._storage.file import File

Access = Literal["row", "block", "forward"]
CLASHING = "clashing"
"""The `numbering` of a part in which two rows may have one number."""


@dataclass(frozen=True)
class Asking:
    """How a reader asks one of its parts for rows."""

    number: int
    """The part's, among those of the reader."""
    fields: Fields
    strict: bool
    gap: int
    """Unwanted bytes that may be read to save a request."""
    forward: ForwardReaders


@dataclass(frozen=True)
class Origin:
    """A part's field is the field `name` of a `child`, except at the rows that `own` has values for."""

    child: Plan | None
    name: str = ""
    own: Callable[[Ints], tuple[Ints, Any]] | None = None
    """Takes rows. Returns the places among them that have a value of the part's, and those, as stored."""


@dataclass
class Request:
    """Ranges of a file, and the way from their bytes to the rows' records."""

    records: Callable[[Iterator[bytes]], Records]
    """Takes all pieces, in order."""
    file: File | None = None
    starts: Sequence[int] = ()
    lengths: Sequence[int] = ()
    own: int = 0
    """Bytes that `records` reads by itself."""
    one_by_one: bool = False
    """Whether to read each piece only when it is taken, since most of its bytes may be unwanted."""

    @property
    def far(self) -> bool:
        return self.file is not None and not self.file.on_disk

    def read(self) -> Iterator[bytes]:
        if (file := self.file) is None or not self.starts:
            return iter(())
        if self.one_by_one:
            return (file.read(at, at + n) for at, n in zip(self.starts, self.lengths, strict=True))
        return iter(file.read_many(self.starts, self.lengths))


asked_gap: ContextVar[int | None] = ContextVar("asked_gap", default=None)
"""While a remote part reads its children: the gap that it was asked to keep to."""


def _with_gap(gap: int, read: Callable[[], Block]) -> Block:
    token = asked_gap.set(gap)
    try:
        return read()
    finally:
        asked_gap.reset(token)


class Part(ABC):
    """Rows that can be read by number. Views, orders, checkpoints, workers and writers take any part alike.

    A subclass supplies `count`, `fingerprint` and `read`, and declares whatever else holds of it. It is
    called from several threads, and is pickled into workers.
    """

    __slots__ = ()

    schema: Schema | None = None
    """Of its rows, if that is known without reading them."""
    stated: StoredSchema | None = None
    """The schema that its file says it was written with."""
    children: Sequence[Plan] = ()
    """The plans whose rows it is made of. `plan_of` gives a dataset's."""
    file: File | None = None
    """The file that holds its rows, if one does."""
    entry: ShardEntry | None = None
    """What a manifest or an index says about it."""
    operation: ClassVar[str | None] = None
    """Its name in an index. The hook `atdata_operations` returns the classes that have one."""
    arguments: Mapping[str, Any] = {}
    """JSON from which, with its children, `restored` makes it again."""
    streamable: ClassVar[bool] = False
    """Whether `ShardStream` can read it in order without counting it first."""

    @abstractmethod
    def count(self) -> int:
        """Return the number of rows."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return what tells its rows from others, and stays the same when files are copied."""

    @abstractmethod
    def read(self, rows: Ints, fields: Fields) -> Block:
        """Read ascending `rows`, which may repeat. Fields outside `fields` may be left out."""

    @property
    def access(self) -> Access:
        """Whether a "row" is cheap alone, only with a "block" of its neighbours, or only going "forward"."""
        return "block" if any(child.compressed for child in self.children) else "row"

    def data_size(self) -> int:
        """Return roughly the bytes of all rows. Windowed orders depend on it, so never change its formula."""
        return 1024 * self.count()

    @classmethod
    def restored(cls, children: Sequence[Plan], arguments: Mapping[str, Any]) -> Part:
        """Make a part again from saved `children` and `arguments`. Raise `ValueError` if they are damaged."""
        raise PluginError(f"{cls.__name__} names an operation, but doesn't define `restored`.")

    def __str__(self) -> str:
        return str(self.file or self.operation or type(self).__name__)

    # What follows has defaults that suit any part. A part overrides what it can do better.

    def salvage(self, rows: Ints, fields: Fields) -> Block:
        """Like `read` of `rows` and `fields`, but damage counts only for the rows that it touches."""
        return self.read(rows, fields)

    def request(self, rows: Ints, asking: Asking) -> Request:
        """Plan the reading of ascending `rows`, in the way that `asking` says."""
        read: Callable[[], Block] = partial(self.read if asking.strict else self.salvage, rows, asking.fields)
        if not self.local:  # It makes its own requests, which start now.
            read = partial(_with_gap, asking.gap, read)
            depth = max((child.depth for child in self.children), default=-1) + 1
            read = ReadAhead([(1, read)], purpose=f"table-{depth}").__next__
        size = min(self.data_size() // self.count(), 1 << 31)

        def records(_: object) -> Records:
            if len(block := read()) != len(rows):
                raise PluginError(f"{self} was asked for {len(rows):,} rows, and read {len(block):,}.")
            return Records.of_block(asking.number, rows, block, size)

        return Request(records, own=size * len(rows))

    def on_this_disk(self) -> DiskRows | None:
        """Return where its rows lie as plain tar records on this disk, for the kernel to read them."""
        return None

    def batches(self, plan: Plan, chunks: Any, steps: Any, read: Any) -> Iterator[Any] | None:
        """As the only part of `plan`: return whole batches by a quicker way, or None.

        `chunks` are the rows to give, `steps` cuts them into batches, and `read` is the usual way.
        """
        return None

    def field_names(self) -> list[str] | None:
        """Return the names of its first row's fields, if they are known without reading it."""
        return None if self.schema is None else list(self.schema)

    def cells(self, decoder: Decoder, field: Field | None, ask: Ask, build: bool) -> Cells | None:
        """Return a `field` of all rows as `decoder` reads it, or with None their keys, without decoding.

        `ask` says what is wanted of it. `build` says that it is worth reading the part through once.
        """
        return None

    def all_field_names(self, decoder: Decoder) -> list[str] | None:
        """Return the names of the fields that `decoder` finds in any row, if known without decoding."""
        return self.field_names()

    def origin(self, field: str) -> Origin | None:
        """Return where a `field` comes from, if row i has it from row i of a child."""
        return None

    def open(self) -> None:
        """Fetch what must be known before any row is read."""
        self.count()

    def sizes(self, rows: Ints) -> Ints:
        """Return roughly the bytes of each of these `rows`."""
        return np.full(len(rows), self.data_size() // self.count())

    def longest(self) -> int:
        """Return the bytes of the largest row, or 0 if `sizes` are only guesses."""
        return 0

    def why_forward(self) -> tuple[str, str]:
        """Return why its access is "forward", and the remedy."""
        return "allows no random access", "Write it once with `write_dataset`"

    @property
    def borders(self) -> Ints | None:
        """If its rows are stored in groups that are read whole: the first row of each, and then the count."""
        return None

    @property
    def local(self) -> bool:
        """Whether all its files are on this machine."""
        return self.file.local if self.file else all(child.local for child in self.children)

    @property
    def in_blocks(self) -> bool:
        """Whether a row can only be had with many neighbours. Telling takes no request."""
        return self.access != "row"

    @property
    def worker_reads(self) -> bool:
        """Whether a worker can read a few rows as cheaply as a reader that goes through all."""
        return bool(self.children) or self.access == "row"

    @property
    def seekable(self) -> bool:
        """Whether its rows can be read in any order."""
        return self.access != "forward"

    @property
    def measurable(self) -> bool:
        """Whether it can be counted without reading it through."""
        return True

    @property
    def opened(self) -> bool:
        """Whether `count` would answer at once."""
        return True

    @property
    def ours(self) -> bool:
        """Whether each sample has a checksum, so that the fingerprint covers every byte."""
        return False

    @property
    def damage(self) -> str | None:
        """What counting it showed to be wrong."""
        return None

    @property
    def guess(self) -> tuple[int, str] | None:
        """Once it is counted: the first row that stands for an unknown number of samples, and why."""
        return None

    @property
    def keys_on_demand(self) -> bool:
        """Whether the keys of rows that were read are better found again later than copied now."""
        return True

    @property
    def numbering(self) -> Hashable | None:
        """Stands for the parts whose rows were numbered along with its own. None if its keys were given."""
        return str(self) if self.file else id(self)
