"""Shards whose rows are no tar records: a file of another format, or a view made of other datasets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from atdata._ints import Ints
from atdata._samples.batch import SampleBatch
from atdata._samples.decoder import Decoder
from atdata._samples.media import Draws
from atdata._samples.stacking import Allocate
from atdata._shards.records import Block
from atdata._shards.shard import Shard
from atdata._storage.file import File

Fields = frozenset[str] | None
"""The stored names that will be decoded, or None for all."""


class Table(Shard, ABC):
    """It reads and judges its own rows. Views, orders and checkpoints take it for any other counted shard."""

    __slots__ = ()

    by_blocks = False
    """Whether a row can only be had with many neighbours, so that a shuffle should have a window."""
    names: list[str] | None = None
    """Of its fields, if they are known without reading."""
    parts: tuple[Any, ...] = ()
    """The plans that it is made of, if any."""
    depth = 0
    """How many tables lie below it."""

    def __init__(self, file: File) -> None:
        super().__init__(file, None)

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def data_size(self) -> int:
        """Roughly the bytes of all rows. Windowed orders depend on it."""

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def read(self, rows: Ints, fields: Fields, strict: bool) -> Block:
        """Read ascending rows, which may repeat. The block holds them in that order."""

    @abstractmethod
    def samples(self, block: Any, places: Ints, decoder: Decoder, draws: Draws) -> list[Any]:
        """Return rows of a block that it read, each as a sample or as the `AtdataError` that says why not."""

    @abstractmethod
    def batch(
        self, block: Any, places: Ints, decoder: Decoder, allocate: Allocate, draws: Draws
    ) -> SampleBatch[Any] | None:
        """Return them as columns, or None to leave them to `samples`."""

    def key(self, block: Any, place: int) -> str | None:
        return None

    @property
    def leaves(self) -> tuple[Shard, ...]:
        """The shards whose files it reads."""
        return (self,)

    @property
    def ours(self) -> bool:
        return True

    @property
    def seekable(self) -> bool:
        return True

    def stored_offsets(self) -> None:
        return None

    def offsets(self) -> Any:
        raise TypeError(f"{self} is no tar, and has no offsets")
