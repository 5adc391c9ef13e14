"""`deduplicate`: finding groups of near copies, with their signatures on disk.

A signature is cut into bands. Rows that agree in a whole band are candidates, and their signatures then tell
whether they are alike. Only a number and a flag for each row stay in memory.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
from numpy.typing import NDArray

from atdata import Dataset
from atdata.errors import ArgumentError, AtdataError, StorageError
from atdata.kit.columns import late_bar
from atdata.kit.orders import scramble
from atdata.kit.reading import OnError
from atdata.kit.shards import Ints
from atdata_text._reading import Pass
from atdata_text._runs import HASHES, signatures
from atdata_text._words import Hashes, Words

T = TypeVar("T")
_ENTRY = np.dtype([("band", np.uint64), ("row", np.int64)])
_ENTRIES, _MOST_FILES = 1 << 18, 1 << 10
"""How many entries are held before they are written, and are sorted at once."""
_PAIRS = 1 << 13
_STORED = 2 * HASHES
_WEIGHTS = scramble(np.arange(HASHES), 0x62616E64) | np.uint64(1)


def deduplicate(
    dataset: Dataset[T],
    field: str = "text",
    threshold: float = 0.8,
    num_workers: int | None = None,
    engine: str = "local",
    *,
    on_error: OnError = "raise",
) -> Dataset[T]:
    """Return a view of `dataset` that has the first row of each group of near copies.

    Two rows are near copies if the likeness of their `field` is at least `threshold`. Likeness is the share
    of their runs of five words that both have, whatever the letter case, spacing and punctuation.

    `num_workers` processes do the work, or with None all cores, or with `engine="ray"` a cluster. The result
    is always the same. `on_error="warn"` leaves out a row that is damaged or has no text.
    """
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 < float(threshold) <= 1:
        raise ArgumentError(f"threshold must be above 0 and at most 1, not {threshold!r}.")
    reading, width = (
        Pass("deduplicate", dataset, field, num_workers, engine, on_error),
        _band_width(threshold),
    )
    groups = _Groups(reading.count)
    with _scratch() as folder, open(folder / "signatures", "w+b", buffering=0) as stored:
        bands = _Bands(folder, reading.count * (HASHES // width))
        for positions, (short, hashes) in reading.results(partial(_sketch, width)):
            _store(stored, positions, short)
            bands.add(positions, hashes)
        for later, earlier in bands.candidates():
            apart = groups.firsts(later) != groups.firsts(earlier)
            later, earlier = later[apart], earlier[apart]
            ours, theirs = _load(stored, np.stack([later, earlier]))
            alike = np.count_nonzero(ours == theirs, axis=1) >= threshold * HASHES
            groups.join(later[alike], earlier[alike])
    reading.kept &= groups.leading()
    return reading.view(f"{field!r}, threshold={float(threshold)}")


def _band_width(threshold: float) -> int:
    """Return the widest band with which nine in ten of the pairs right at the threshold become candidates."""
    return max((n for n in range(1, HASHES + 1) if (1 - threshold**n) ** (HASHES // n) <= 0.1), default=1)


def _sketch(width: int, words: Words) -> tuple[NDArray[np.uint16], Hashes]:
    """Return 16 bits of each hash, which are enough to compare by, and a hash of each band."""
    full, used = signatures(words), HASHES // width * width
    terms = (full[:, :used] + np.uint64(1)) * _WEIGHTS[:used]
    return (full ^ full >> 16).astype(np.uint16), terms.reshape(len(full), -1, width).sum(2)


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="atdata-near-copies-") as folder:
        try:
            yield Path(folder)
        except OSError as error:
            if isinstance(error, AtdataError) or error.errno is None:
                raise
            raise StorageError(
                f"deduplicate could not keep its signatures in {folder}: {error.strerror}. It needs about "
                "512 bytes a row. Set TMPDIR to a folder that has room."
            ) from error


def _store(file: BinaryIO, positions: Ints, short: NDArray[np.uint16]) -> None:
    rows = np.zeros((positions[-1] + 1 - positions[0], HASHES), np.uint16)
    rows[positions - positions[0]] = short
    file.seek(int(positions[0]) * _STORED)
    rows.tofile(file)


def _load(file: BinaryIO, positions: Ints) -> NDArray[np.uint16]:
    """The file is read and not mapped, since mapped pages would count as memory."""
    rows, again = np.unique(positions, return_inverse=True)
    starts, pieces = np.flatnonzero(np.diff(rows, prepend=-2) > 1), []
    for first, count in zip(rows[starts].tolist(), np.diff(starts, append=len(rows)).tolist(), strict=True):
        file.seek(first * _STORED)
        pieces.append(file.read(count * _STORED))
    return np.frombuffer(b"".join(pieces), np.uint16).reshape(-1, HASHES)[again.reshape(positions.shape)]


class _Bands:
    """The bands of all rows, dealt by their hash to files that each fit in memory."""

    def __init__(self, folder: Path, entries: int) -> None:
        self._files = [folder / f"bands-{n}" for n in range(min(entries // _ENTRIES + 1, _MOST_FILES))]
        self._held: list[NDArray[Any]] = []
        self._count = 0

    def add(self, positions: Ints, hashes: Hashes) -> None:
        entries = np.empty(hashes.shape, _ENTRY)
        entries["band"], entries["row"] = hashes, positions[:, None]
        self._held.append(entries.reshape(-1))
        self._count += entries.size
        if self._count >= _ENTRIES:
            self._flush()

    def _flush(self) -> None:
        entries = np.concatenate([np.empty(0, _ENTRY), *self._held])
        self._held, self._count = [], 0
        numbers = ((entries["band"] >> np.uint64(32)) % np.uint64(len(self._files))).astype(np.uint16)
        cuts = np.cumsum(np.bincount(numbers, minlength=len(self._files)))[:-1]
        for path, own in zip(
            self._files, np.split(entries[np.argsort(numbers, kind="stable")], cuts), strict=True
        ):
            with open(path, "ab") as file:
                file.write(own.data)

    def candidates(self) -> Iterator[tuple[Ints, Ints]]:
        """Pair each row with the first and the one before it of those that share a band.

        All pairs would be too many where a page has a million copies.
        """
        self._flush()
        with late_bar("Comparing", len(self._files)) as advance:
            for path in self._files:
                entries = np.fromfile(path, _ENTRY)
                entries = entries[np.argsort(entries["band"], kind="stable")]
                rows, new = entries["row"], np.append(True, entries["band"][1:] != entries["band"][:-1])
                starts, others = np.flatnonzero(new), np.flatnonzero(~new)
                for some in (others[at : at + _PAIRS] for at in range(0, len(others), _PAIRS)):
                    yield rows[some], rows[starts[np.searchsorted(starts, some) - 1]]
                    yield rows[some], rows[some - 1]
                advance(1)


class _Groups:
    """Each row points to an earlier one of its group, or to itself."""

    def __init__(self, count: int) -> None:
        self._earlier = np.arange(count, dtype=np.min_scalar_type(count))

    def firsts(self, rows: Ints) -> NDArray[Any]:
        found = self._earlier[rows]
        while not np.array_equal(further := self._earlier[found], found):
            self._earlier[found] = found = self._earlier[further]
        self._earlier[rows] = found
        return found

    def join(self, ours: Ints, theirs: Ints) -> None:
        while len(ours):
            a, b = self.firsts(ours), self.firsts(theirs)
            ours, theirs = np.maximum(a, b)[a != b], np.minimum(a, b)[a != b]
            np.minimum.at(self._earlier, ours, theirs)

    def leading(self) -> NDArray[np.bool_]:
        return self._earlier == np.arange(len(self._earlier), dtype=self._earlier.dtype)
