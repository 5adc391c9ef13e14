"""Checking all of a shard in one pass. A reader checks only the parts that it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import xxhash

from atdata.errors import AtdataError, NotInstalledError
from atdata.kit.files import BUDGET, File
from atdata.kit.looking import ForwardReader, Scan
from atdata.kit.shards import BLOCK, Found, Offsets, Records, Shard

_MOST_PROBLEMS = 5
_RESTORE = "Restore the shard, or write the dataset again."

Decode = Callable[[Records], Iterable[str]]
"""Returns what is wrong with some sound records, as samples."""


@dataclass
class Report:
    samples: int = 0
    checksums: bool = False
    """Whether each sample had a checksum to be compared with."""
    problems: list[str] = field(default_factory=list)
    more: int = 0
    """Problems beyond those listed."""

    def note(self, problems: Iterable[str]) -> None:
        for problem in problems:
            if problem in self.problems:
                continue
            if len(self.problems) < _MOST_PROBLEMS:
                self.problems.append(problem)
            else:
                self.more += 1


def verify(shard: Shard, decode: Decode | None = None) -> Report:
    """Check a shard's structure, compression and checksums, and compare it with its offsets and manifest."""
    report = Report()
    try:
        _check(shard, _stored_offsets(shard, report), decode, report)
    except NotInstalledError:
        raise
    except AtdataError as error:
        report.note([str(error)])
    return report


def _stored_offsets(shard: Shard, report: Report) -> Offsets | None:
    """Without the manifest's entry, since a mismatch with it would hide what the offsets say."""
    _ = shard.file.info
    try:
        return Shard(shard.file, shard.compression).stored_offsets()
    except AtdataError as error:
        report.note([str(error)])
        return None


def _check(shard: Shard, stored: Offsets | None, decode: Decode | None, report: Report) -> None:
    file = _Watched(shard.file, stored)
    digest, broken, data_size = xxhash.xxh3_128(), False, 0
    report.checksums = stored is not None or shard.entry is not None
    for found in Scan(ForwardReader(file, shard.compression)):
        records = found.records(0, report.samples)
        sums = records.checksums()
        digest.update(sums.astype("<u8").tobytes())
        report.samples += len(records)
        data_size += int((found.stops + -found.stops % BLOCK - found.starts).sum())
        wrong = dict(found.lost)
        if stored is not None:
            wrong = _unlike(shard, stored, found, sums) | wrong
        broken |= bool(wrong)
        report.note(wrong[place] for place in sorted(wrong))
        if report.checksums and not wrong:
            report.note(_in_padding(shard, found))
        if decode is not None and len(wrong) < len(records):
            report.note(decode(records.take(np.setdiff1d(np.arange(len(records)), list(wrong)))))
    if not broken:  # Otherwise these would only say the same again.
        report.note(_against_offsets(shard, stored, file, report.samples))
        report.note(_against_manifest(shard, report.samples, data_size, digest.hexdigest()))


def _unlike(shard: Shard, stored: Offsets, found: Found, sums: np.ndarray) -> dict[int, str]:
    """Samples are matched by position, so that one that was lost doesn't put the rest out of step."""
    same = np.zeros(len(sums), bool)
    if len(stored) and stored.checksums is not None:
        first, last = stored.row_at(int(found.starts[0])), stored.row_at(int(found.starts[-1]))
        rows = first + np.searchsorted(stored.starts[first:last], found.starts)
        starts, lengths, checksums = stored.take(np.minimum(rows, len(stored) - 1))
        same = (starts == found.starts) & (lengths == found.stops - found.starts) & (checksums == sums)
    return {
        place: f"{shard}: sample {found.keys[place].decode(errors='replace')!r}, at byte "
        f"{found.starts[place]:,}, fails its checksum. {_RESTORE}"
        for place in np.flatnonzero(~same).tolist()
    }


def _in_padding(shard: Shard, found: Found) -> Iterator[str]:
    data = memoryview(found.data)
    paddings = [data[stop : stop + -stop % BLOCK] for stop in (found.stops - found.at).tolist()]
    if np.frombuffer(b"".join(paddings), np.uint8).any():
        at = next(stop for stop, padding in zip(found.stops, paddings, strict=True) if any(padding))
        yield f"{shard}: the padding at byte {at:,} was changed. {_RESTORE}"


def _against_offsets(shard: Shard, stored: Offsets | None, file: _Watched, samples: int) -> Iterator[str]:
    if stored is not None and stored.problem:
        yield stored.problem
    elif stored is not None and len(stored) != samples:
        yield f"{shard} holds {samples:,} samples, but its offsets say {len(stored):,}. {_RESTORE}"
    elif file.bad_segment is not None:
        yield (
            f"{shard}: the segment at byte {file.bad_segment:,} doesn't match its offsets. Restore the shard "
            f"or, if it was compressed anew, delete {shard.offsets_name}."
        )


def _against_manifest(shard: Shard, samples: int, data_size: int, digest: str) -> Iterator[str]:
    entry, size = shard.entry, shard.file.info.size
    if entry is None:
        return
    if (samples, digest) != (entry.samples, entry.digest):
        differ = ", which differ from those listed" if samples == entry.samples else ""
        yield f"{shard} holds {samples:,} samples{differ}; the manifest says {entry.samples:,}. {_RESTORE}"
    elif data_size != entry.data_size:
        yield f"{shard} has {data_size:,} bytes of tar; the manifest says {entry.data_size:,}. {_RESTORE}"
    elif size not in (None, entry.size):
        yield f"{shard} has {size:,} bytes, but the manifest says {entry.size:,}. {_RESTORE}"


class _Watched(File):
    """Checks a compressed shard's segments while its bytes go by, which saves a second download."""

    __slots__ = ("_segments", "bad_segment")

    def __init__(self, file: File, stored: Offsets | None) -> None:
        super().__init__(file.source, file.url)
        self._info, self._segments = file.info, None if stored is None else stored.segments
        self.bad_segment: int | None = None

    def stream(self, start: int = 0, budget: int = BUDGET) -> Iterator[bytes]:
        pieces = super().stream(start, budget)
        return pieces if self._segments is None or start else self._checked(pieces, self._segments.tolist())

    def _checked(self, pieces: Iterator[bytes], segments: list[list[int]]) -> Iterator[bytes]:
        at, number, hasher = 0, 0, xxhash.xxh3_64()
        for piece in pieces:
            while number + 1 < len(segments):
                (start, _, checksum), (stop, _, _) = segments[number : number + 2]
                hasher.update(memoryview(piece)[max(start - at, 0) : stop - at])
                if stop > at + len(piece):
                    break
                if hasher.intdigest() >> 1 != checksum and self.bad_segment is None:
                    self.bad_segment = start
                number, hasher = number + 1, xxhash.xxh3_64()
            at += len(piece)
            yield piece
