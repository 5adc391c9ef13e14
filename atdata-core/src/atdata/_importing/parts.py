"""Parts of the input. Each can be surveyed and then written by itself, in any process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from atdata._importing.importer import Importer
from atdata._importing.inputs import Advance, Input
from atdata._importing.sink import Place, Row, Sink
from atdata._importing.survey import Survey
from atdata._samples.kinds import describe
from atdata.errors import AtdataError, FormatError, UnsupportedError

BATCH = 4 << 20
"""Bytes of input to hold as Python objects at once."""


class Part(ABC):
    """Consecutive samples of one split."""

    @property
    @abstractmethod
    def size(self) -> int:
        """Roughly its bytes. Each pass advances by this much."""


class Rows(Part):
    """A part that has columns, as all but shards have."""

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        raise NotImplementedError

    def survey(self, advance: Advance) -> tuple[Rows, Survey]:
        """Return the part to write, which may know more about itself by now, and what it holds."""
        survey = Survey()
        for rows, _ in self.batches(advance):
            survey.add(rows, self)
        return self, survey

    def write(self, sink: Sink, advance: Advance) -> None:
        for rows, place in self.batches(advance):
            sink.add(rows, place)


class Cutter(Importer):
    """An importer that makes its own parts: to cut a file, or to look at several at once."""

    @abstractmethod
    def parts(self, inputs: Sequence[Input], size: int | None) -> Iterable[tuple[Input, Part]]:
        """Yield each part with its first file, in order. `size` is the one to aim for, if any."""

    def rows(self, file: BinaryIO) -> Iterable[Mapping[str, Any]]:
        raise UnsupportedError(f"The importer '{self.name}' works only through convert.")


def parts_of(importer: Importer, inputs: Sequence[Input], size: int | None) -> Iterable[tuple[Input, Part]]:
    if isinstance(importer, Cutter):
        return importer.parts(inputs, size)
    return [(given, _Imported(importer, given)) for given in inputs]


def row_numbers(where: object, before: int) -> Place:
    return lambda number: f"{where}, row {before + number + 1:,}"


@dataclass(frozen=True)
class _Imported(Rows):
    importer: Importer
    input: Input

    def __str__(self) -> str:
        return str(self.input)

    @property
    def size(self) -> int:
        return self.input.size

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
