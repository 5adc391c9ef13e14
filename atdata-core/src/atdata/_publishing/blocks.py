"""Many numbered samples as consecutive tar records, with their headers made all at once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from atdata._ints import Ints
from atdata._shards import tar

_SIZE, _SUM = slice(124, 135), slice(148, 154)
_PADDING = [bytes(length) for length in range(tar.BLOCK)]


def numbered_block(first: int, extension: bytes, payloads: Sequence[bytes]) -> tuple[tar.Bytes, Ints]:
    """Return the padded records for the keys from `first`, and their lengths without the padding."""
    sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
    room = tar.padded(int(sizes.max()))
    alike = room == tar.padded(int(sizes.min())) > 0
    records = np.empty((len(payloads), tar.BLOCK + room * alike), np.uint8)
    _fill_headers(records[:, : tar.BLOCK], first, extension, sizes)
    if alike:
        records[:, tar.BLOCK :].view(f"S{room}")[:, 0] = payloads
        return records.reshape(-1).data, sizes + tar.BLOCK
    pieces = [b""] * (3 * len(payloads))
    pieces[0::3] = records.view(f"V{tar.BLOCK}").ravel().tolist()
    pieces[1::3] = payloads
    pieces[2::3] = map(_PADDING.__getitem__, (-sizes % tar.BLOCK).tolist())
    return b"".join(pieces), sizes + tar.BLOCK


def _fill_headers(headers: NDArray[np.uint8], first: int, extension: bytes, sizes: Ints) -> None:
    done = 0
    while done < len(sizes):
        width = max(len(str(first + done)), 6)
        stop = min(10**width - first, len(sizes))
        blank, part = tar.header_for(b"0" * width + extension, 0), headers[done:stop]
        part[:] = np.frombuffer(blank, np.uint8)
        added = _spell(part[:, :width], np.arange(first + done, first + stop), 10)
        added += _spell(part[:, _SIZE], sizes[done:stop], 8)
        _spell(part[:, _SUM], int(blank[_SUM], 8) + added, 8)
        done = stop


def _spell(out: NDArray[np.uint8], numbers: Ints, base: int) -> Ints:
    """Write numbers over a field of digits, three at a time, and return the sum of each one's digits."""
    (texts, sums), total = _triples(base), np.zeros_like(numbers)
    for stop in range(out.shape[1], 0, -3):
        rest, width = numbers // base**3, min(stop, 3)
        last, numbers = numbers - rest * base**3, rest
        out[:, stop - width : stop] = texts.take(last, 0)[:, -width:]
        total += sums.take(last)
        if not numbers.any():
            break
    return total


@cache
def _triples(base: int) -> tuple[NDArray[np.uint8], Ints]:
    digits = np.indices((base,) * 3).reshape(3, -1).T
    return np.ascontiguousarray(digits + ord("0"), np.uint8), digits.sum(1)
