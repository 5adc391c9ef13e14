"""NumPy's arrays, in memory and in `.npy` and `.npz` files. Each is a column, along its first axis."""

from __future__ import annotations

import io
import math
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from atdata import Dataset
from atdata.errors import ArgumentError, AtdataError, FormatError
from atdata.kit import scan
from atdata.kit.files import WORDS, by_words, some, urls, words_of
from atdata.kit.samples import fields_of
from atdata.kit.writing import Advance
from atdata_arrays.api import from_arrays
from atdata_convert._folder import Folder
from atdata_convert._inputs import Input
from atdata_convert._parts import Rows, row_numbers
from atdata_convert._sink import Place, Row


def is_array_file(path: str) -> bool:
    return path.lower().endswith((".npy", ".npz"))


def is_arrays(source: Any) -> bool:
    """Whether it is a mapping of columns, and not one of splits."""
    arrays = source.values() if isinstance(source, Mapping) else ()
    return any(hasattr(array, "shape") and hasattr(array, "dtype") for array in arrays)


@dataclass(frozen=True, eq=False)
class ArraysInMemory(Rows):
    arrays: Mapping[Any, Any]
    portable = False

    def __str__(self) -> str:
        return "The arrays"

    @property
    def size(self) -> int:
        return len(_as_dataset(self.arrays))

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        for rows, start in _batches(self.arrays):
            yield rows, row_numbers(self, start)
            advance(len(rows))


def _as_dataset(arrays: Mapping[Any, Any]) -> Dataset[Any]:
    return from_arrays(**{str(name): array for name, array in arrays.items()})


def _batches(arrays: Mapping[Any, Any]) -> Iterator[tuple[list[Row], int]]:
    for block in scan(_as_dataset(arrays)):
        yield [dict(fields_of(sample)) for sample in block.samples()], block.step.start


@dataclass(frozen=True)
class _Place:
    input: Input
    member: str | None

    def __str__(self) -> str:
        return f"{self.member!r} in {self.input}" if self.member else str(self.input)

    @contextmanager
    def opened(self) -> Iterator[_Stored]:
        with ExitStack() as stack:
            with _judging(self):
                file = stack.enter_context(self.input.seeking())
                if self.member:
                    archive = stack.enter_context(zipfile.ZipFile(file))
                    size = archive.getinfo(self.member).file_size
                    file = stack.enter_context(archive.open(self.member))
                else:
                    size = file.seek(0, io.SEEK_END)
                    file.seek(0)
                stored = _Stored(self, file, size)
            yield stored


@contextmanager
def _judging(what: object) -> Iterator[None]:
    try:
        yield
    except AtdataError:
        raise
    except Exception as error:  # NumPy's parser of headers raises many kinds.
        raise FormatError(f"{what} is no sound array ({error}). Copy or save it again.") from error


class _Stored:
    """An array in a stream, of which `from_arrays` reads slices."""

    chunks = None

    def __init__(self, place: _Place, file: IO[bytes], size: int) -> None:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self._place, self._file, (self.shape, by_columns, self.dtype) = place, file, header(file)
        if self.dtype.hasobject:
            raise FormatError(
                f"{place} holds pickled objects, and loading those could run any code. Save numbers or "
                "text, as with array.astype(str)."
            )
        self._start, self._whole = file.tell(), None
        if (needed := self._start + math.prod(self.shape) * self.dtype.itemsize) > size:
            raise ValueError(f"it is cut short: it has {size:,} bytes, and its shape needs {needed:,}")
        if by_columns:  # Its rows are scattered over the file.
            self._whole = self._read(0, int(np.prod(self.shape))).reshape(self.shape, order="F")

    def _read(self, start: int, count: int) -> Any:
        with _judging(self._place):
            self._file.seek(self._start + start * self.dtype.itemsize)
            found = np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)
            if (
                found.dtype.kind == "U"
                and found.view(f"{found.dtype.byteorder}u4").max(initial=0) > sys.maxunicode
            ):
                raise ValueError("its text has characters that Unicode lacks")
            return found

    def __getitem__(self, rows: slice) -> Any:
        if self._whole is not None:
            return self._whole[rows]
        count, width = int(rows.stop - rows.start), int(np.prod(self.shape[1:]))
        return self._read(int(rows.start) * width, count * width).reshape(count, *self.shape[1:])


@dataclass(frozen=True)
class _ArraysInFiles(Rows):
    places: tuple[tuple[str, _Place], ...]

    def __str__(self) -> str:
        return some(list(dict.fromkeys(str(place.input) for _, place in self.places)))

    @property
    def size(self) -> int:
        return sum(given.size for given in {place.input for _, place in self.places})

    def identity(self) -> Any:
        return [(name, place.member, place.input.identity) for name, place in self.places]

    def batches(self, advance: Advance) -> Iterator[tuple[list[Row], Place]]:
        with ExitStack() as stack:
            arrays = {name: stack.enter_context(place.opened()) for name, place in self.places}
            if len(lengths := {array.shape[:1] for array in arrays.values()}) > 1 or () in lengths:
                shapes = ", ".join(f"{name!r} is {array.shape}" for name, array in arrays.items())
                raise FormatError(
                    f"{self}: the arrays have no first axis of one length ({shapes}), so they make no rows. "
                    "Pass those that do, as in convert({'x': np.load(...), 'y': np.load(...)}, ...)."
                )
            [(count,)], done = lengths, 0
            for rows, start in _batches(arrays):
                yield rows, row_numbers(self, start)
                advance((now := self.size * (start + len(rows)) // count) - done)
                done = now


def arrays_in(folder: Folder, paths: list[str], split: str | None) -> list[tuple[str, Rows]]:
    """Return the rows of each split. An array's name gives its field, and may have a split's word."""
    # The arrays of an .npz belong together. Those of .npy files do if they lie in one folder.
    groups: dict[tuple[str, str], dict[str, _Place]] = {}
    for path in paths:
        given = Input(folder.file(path), path, "")
        for member in _members(given) if path.lower().endswith(".npz") else [None]:
            stem = (member or urls.name(path))[:-4]
            said = (member and by_words(stem)) or by_words(path) or by_words(f"{folder.name}/")
            columns = groups.setdefault(
                (said[0] if said else "train", path if member else path.rpartition("/")[0]), {}
            )
            name = _field_name(stem, numbered=bool(member))
            if name in columns:
                raise _unsettled(folder, [columns[name].input.path, path])
            columns[name] = _Place(given, member)
    folders = [(own, place) for own, place in groups if not place.lower().endswith(".npz")]
    if len({own for own, _ in folders}) < len(folders):
        raise _unsettled(folder, paths)
    return [(split or own, _ArraysInFiles(tuple(columns.items()))) for (own, _), columns in groups.items()]


def _members(given: Input) -> list[str]:
    with _judging(given), given.seeking() as file, zipfile.ZipFile(file) as archive:
        if not (names := [name for name in archive.namelist() if name.endswith(".npy")]):
            raise ValueError("it holds none")
        return names


def _field_name(stem: str, numbered: bool) -> str:
    """`x_train` and `train-x` are `x`. Unless `numbered`, `part-007` is `part`."""
    for word in (word for word in words_of(stem) if word in WORDS):
        stem = re.sub(rf"(?i)^{word}[-_. ]?|[-_. ]?{word}", "", stem, count=1)
    return (stem if numbered else re.sub(r"[-_. ]*[0-9]+$", "", stem)) or "array"


def _unsettled(folder: Folder, paths: list[str]) -> ArgumentError:
    return ArgumentError(
        f"{folder}: each of {some(paths)} may be one sample, or may hold many. For many, pass a list of the "
        "files. For one each, use write_dataset({'x': np.load(path)} for path in paths)."
    )
