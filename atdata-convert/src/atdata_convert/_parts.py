"""Parts of the input. Each can be surveyed and then written by itself, in any process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from atdata import Importer
from atdata.errors import AtdataError, FormatError, UnsupportedError
from atdata.kit.samples import describe
from atdata.kit.writing import Advance, unwatched
from atdata_convert._inputs import Input
from atdata_convert._sink import Place, Receiver, Row
from atdata_convert._survey import Survey

BATCH = 4 << 20
"""Bytes of input to hold as Python objects at once."""
_HEAD = 100


class Part(ABC):
    """Consecutive samples of one split."""

    portable = True
    """Whether it is small to pickle."""

    @property
    @abstractmethod
    def size(self) -> int:
        """Roughly its bytes. Each pass advances by this much."""

    def identity(self) -> Any:
        """Return JSON that changes when its content does, or None if only reading it would tell."""
        return None


class Rows(Part):
    """A part that has columns, as all but shards have."""

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        raise NotImplementedError

    def head(self) -> list[Row]:
        """Return some of its first rows."""
        return next((rows[:_HEAD] for rows, _ in self.batches(unwatched) if rows), [])

    def survey(self, advance: Advance) -> tuple[Rows, Survey]:
        """Return the part to write, which may know more about itself by now, and what it holds."""
        survey = Survey()
        for rows, _ in self.batches(advance):
            survey.add(rows, self)
        return self, survey

    def write(self, sink: Receiver, advance: Advance) -> None:
        for rows, place in self.batches(advance):
            sink.add(rows, place)


@dataclass(frozen=True)
class FileRows(Rows):
    """The rows of one file, or some of them."""

    input: Input

    def __str__(self) -> str:
        return str(self.input)

    @property
    def size(self) -> int:
        return self.input.size

    def identity(self) -> Any:
        return self.input.identity


class PartedImporter(Importer):
    """An importer that makes its own parts: to cut a file, or to look at several at once."""

    @abstractmethod
    def parts(self, inputs: Sequence[Input], size: int | None) -> Iterable[tuple[Input, Part]]:
        """Yield each part with its first file, in order. `size` is the one to aim for, if any."""

    def rows(self, file: BinaryIO) -> Iterable[Mapping[str, Any]]:
        raise UnsupportedError(f"The importer '{self.name}' works only through convert.")


def parts_of(importer: Importer, inputs: Sequence[Input], size: int | None) -> Iterable[tuple[Input, Part]]:
    if isinstance(importer, PartedImporter):
        return importer.parts(inputs, size)
    return [(given, _Imported(given, importer)) for given in inputs]


def row_numbers(where: object, before: int) -> Place:
    return lambda number: f"{where}, row {before + number + 1:,}"


@dataclass(frozen=True)
class _Imported(FileRows):
    importer: Importer

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        # How large rows are is unknown, so few are held.
        batch: list[Row] = []
        done = 0
        for row in self._rows():
            batch.append(row)
            if len(batch) == 32:
                yield batch, row_numbers(self, done)
                batch, done = [], done + len(batch)
        yield batch, row_numbers(self, done)
        advance(self.size)

    def _rows(self) -> Iterator[Row]:
        number = 1
        try:
            with self.input.open() as file:
                for row in self.importer.rows(file):
                    if not isinstance(row, Mapping):
                        raise TypeError(f"it gave {describe(row)}, where a dict is needed")
                    yield dict(row)
                    number += 1
        except AtdataError:
            raise
        except Exception as error:
            raise FormatError(
                f"{self}, row {number:,}: the importer '{self.importer.name}' can't read it "
                f"({type(error).__name__}: {error}). Check the file."
            ) from error
