"""Parquet and Arrow files, and the Arrow batches of Hugging Face's datasets."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import IO, Any

from atdata import Schema
from atdata.errors import AtdataError, FormatError, require
from atdata.kit.files import urls
from atdata.kit.samples import Mismatch
from atdata.kit.writing import Advance
from atdata_arrow.tables import classes_of, features_of, is_list, plain_values, restored, stated_schema
from atdata_convert._inputs import Input
from atdata_convert._parts import BATCH, FileRows, Part, PartedImporter, Rows, row_numbers
from atdata_convert._picture import picture_of
from atdata_convert._sink import Place, Receiver, Row
from atdata_convert._survey import Survey


def _library(name: str = "pyarrow") -> Any:
    return require(name, extra="convert", purpose="Converting Parquet and Arrow")


class ArrowRows(Rows):
    """A part that comes as Arrow record batches or tables."""

    @abstractmethod
    def tables(self, advance: Advance) -> Iterator[tuple[Any, int]]:
        """Yield each with the number of rows before it."""

    def file_at(self, path: str | None, where: str) -> bytes:
        raise FormatError(
            f"{where} has only the path of its file, {path and urls.redact(path)!r}. Convert the "
            "datasets.Dataset in Python, or save it with save_to_disk, which takes the files along."
        )

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        return ((self._rows(table, place), place) for table, place in self._slices(advance))

    def write(self, sink: Receiver, advance: Advance) -> None:
        cast = None
        for table, place in self._slices(advance):
            if cast is None:
                own = {
                    n: names
                    for n, f in features_of(table.schema).items()
                    if n in table.schema.names and (names := classes_of(f))
                }
                whole = Schema.of_labels({name: sink.classes_of(name) for name in own})
                cast = Schema.unify(whole, Schema.of_labels(own))[1][1]
            rows = self._rows(table, place)
            sink.add(list(map(dict, map(cast, rows))) if cast.numbers else rows, place)

    def _rows(self, table: Any, place: Place) -> list[Row]:
        columns = self._columns(table, place, alike=False)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def survey(self, advance: Advance) -> tuple[Rows, Survey]:
        survey = Survey()
        for table, place in self._slices(advance):
            survey.count += len(table) if table.num_columns else 0
            for name, values in self._columns(table, place, alike=True).items():
                column = survey.column(name, self)
                column.count += len(table)
                column.shape.add(values)
            if not survey.stated:
                survey.stated = [stated_schema(table.schema)]
                for name, feature in features_of(table.schema).items():
                    if name in survey.columns:
                        survey.columns[name].classes = classes_of(feature)
        return self, survey

    def _slices(self, advance: Advance) -> Iterator[tuple[Any, Place]]:
        for table, before in self.tables(advance):
            # A value takes much more room as a Python object.
            step = min(max(len(table) * BATCH // (4 * table.nbytes + 1), 1), 4096)
            for start in range(0, len(table), step):
                yield table.slice(start, step), row_numbers(self, before + start)

    def _columns(self, table: Any, place: Place, alike: bool) -> dict[str, list[Any]]:
        """Return each column's values or, if `alike`, a few that have the same shape."""
        for name, count in Counter(table.schema.names).items():
            if count > 1:
                raise FormatError(f"{self} names the column {name!r} twice. Give each its own name.")
        features, columns = features_of(table.schema), {}
        for name, array in zip(table.schema.names, table.columns, strict=True):
            array = array.combine_chunks() if hasattr(array, "chunks") else array
            try:
                noted = self._restored(array, features.get(name), place)
                columns[name] = noted or (_alike if alike else plain_values)(array)
            except AtdataError:
                raise
            except (
                ValueError,
                KeyError,
                TypeError,
                Mismatch,
                RecursionError,
                OverflowError,
                NotImplementedError,
            ) as error:
                raise FormatError(
                    f"{place(0)} or after: column {name!r}, of {array.type}, can't be read ({error}). "
                    "Cast it to another type."
                ) from error
        return columns

    def _restored(self, array: Any, feature: Any, place: Place) -> list[Any] | None:
        try:
            return restored(array, feature, partial(self._file, place(0)))
        except AtdataError:
            for row in range(len(array)):  # Only an error needs its own row's number.
                restored(array.slice(row, 1), feature, partial(self._file, place(row)))
            raise

    def _file(self, where: str, data: bytes | None, path: str | None, kind: str) -> Any:
        data = self.file_at(path, where) if data is None or (path and not data) else data
        return picture_of(data, where) if kind == "Image" else {"bytes": data, "path": path}


def _alike(array: Any) -> list[Any]:
    pa, kind = _library(), array.type
    gaps = [None] if array.null_count else []
    if array.null_count == len(array):
        return gaps
    if pa.types.is_integer(kind):
        return [*gaps, *_library("pyarrow.compute").min_max(array).as_py().values()]
    if pa.types.is_floating(kind) or pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return [*gaps, 0.0 if pa.types.is_floating(kind) else ""]
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return [*gaps, b""]
    return [*gaps, _alike(array.flatten())] if is_list(kind) else plain_values(array)


class Parquet(PartedImporter):
    name = "parquet"
    suffixes = (".parquet", ".parq", ".pq")

    def parts(self, inputs: Sequence[Input], size: int | None) -> Iterator[tuple[Input, Part]]:
        for given in inputs:
            if not (size and given.seekable and given.size > size):
                yield given, _RowGroups(given)
                continue
            with _parquet(given) as file:
                groups = file.num_row_groups
            step = max(groups * size // given.size, 1)
            for first in range(0, groups, step):
                numbers = range(first, min(first + step, groups))
                yield given, _RowGroups(given, numbers, len(numbers) / groups)


class Arrow(PartedImporter):
    name = "arrow"
    suffixes = (".arrow", ".arrows", ".feather", ".ipc")

    def parts(self, inputs: Sequence[Input], size: int | None) -> Iterator[tuple[Input, Part]]:
        return ((given, _RecordBatches(given)) for given in inputs)


@dataclass(frozen=True)
class _RowGroups(ArrowRows, FileRows):
    numbers: range | None = None
    share: float = 1.0

    @property
    def size(self) -> int:
        return int(self.input.size * self.share)

    def tables(self, advance: Advance) -> Iterator[tuple[Any, int]]:
        with _parquet(self.input) as file:
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            numbers = self.numbers or range(len(groups))
            ends = [0, *accumulate(group.num_rows for group in groups)]
            if ends != sorted(ends) or ends[-1] != file.metadata.num_rows:
                raise OSError("its footer disagrees with itself about the number of rows")
            before, total = ends[numbers.start], max(ends[numbers.stop] - ends[numbers.start], 1)
            for number in numbers:
                # A dictionary makes rows look smaller than they are, so never many at once.
                rows = groups[number].num_rows * BATCH // max(groups[number].total_byte_size, 1)
                for batch in file.iter_batches(min(max(rows, 1), 1024), [number], use_threads=False):
                    yield batch, before
                    before += len(batch)
                    advance(self.size * len(batch) // total)
                if before != ends[number + 1]:
                    raise OSError(f"row group {number:,} has other rows than its footer says")


@dataclass(frozen=True)
class _RecordBatches(ArrowRows, FileRows):
    def tables(self, advance: Advance) -> Iterator[tuple[Any, int]]:
        ipc, before, done = _library("pyarrow.ipc"), 0, 0
        with _opened(self.input, "Arrow") as file:
            framed = file.read(6) == b"ARROW1"
            file.seek(0)
            reader = ipc.open_file(file) if framed else ipc.open_stream(file)
            for batch in map(reader.get_batch, range(reader.num_record_batches)) if framed else reader:
                batch.validate(full=True)  # A damaged offset would otherwise be followed.
                yield batch, before
                at = min(file.tell(), self.size)
                advance(at - done)
                before, done = before + len(batch), at


@contextmanager
def _parquet(given: Input) -> Iterator[Any]:
    parquet = _library("pyarrow.parquet")
    with _opened(given, "Parquet") as file:
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        # In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
        yield parquet.ParquetFile(file, coerce_int96_timestamp_unit="us", **options)


@contextmanager
def _opened(given: Input, kind: str) -> Iterator[IO[bytes]]:
    pa = _library()
    try:
        with given.seeking() as file:
            yield file
    except AtdataError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise FormatError(
            f"{given} can't be read as {kind}: {str(error).strip().rstrip('.')}. Copy or download it again."
        ) from error
