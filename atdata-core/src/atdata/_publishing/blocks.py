"""Many numbered samples as consecutive tar records, with their headers made all at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from atdata._ints import Ints
from atdata._shards import tar

_SIZE, _SUM = slice(124, 135), slice(148, 154)
_PADDING = [bytes(length) for length in range(tar.BLOCK)]


def numbered_block(first: int, extension: bytes, payloads: Sequence[bytes]) -> tuple[bytes, Ints]:
    """Return the padded records for the keys from `first`, and their lengths without the padding."""
    sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
    headers = np.empty((len(payloads), tar.BLOCK), np.uint8)
    done = 0
    while done < len(payloads):
        width = max(len(str(first + done)), 6)
        stop = min(10**width - first, len(payloads))
        blank = tar.header_for(b"0" * width + extension, 0)
        keys, digits = (
            _digits(np.arange(first + done, first + stop), 10, width),
            _digits(sizes[done:stop], 8, 11),
        )
        part = headers[done:stop]
        part[:] = np.frombuffer(blank, np.uint8)
        part[:, :width], part[:, _SIZE] = keys + 48, digits + 48
        part[:, _SUM] = _digits(int(blank[_SUM], 8) + keys.sum(1) + digits.sum(1), 8, 6) + 48
        done = stop
    pieces = [b""] * (3 * len(payloads))
    pieces[0::3] = headers.view(f"V{tar.BLOCK}").ravel().tolist()
    pieces[1::3] = payloads
    pieces[2::3] = map(_PADDING.__getitem__, (-sizes % tar.BLOCK).tolist())
    return b"".join(pieces), sizes + tar.BLOCK


def _digits(numbers: Ints, base: int, width: int) -> Ints:
    if base == 8:
        return numbers[:, None] >> np.arange(3 * width - 3, -1, -3) & 7
    return numbers[:, None] // base ** np.arange(width - 1, -1, -1) % base
