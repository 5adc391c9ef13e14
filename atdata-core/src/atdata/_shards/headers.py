"""Finding the members in megabytes of a tar at once: with the kernel, or with NumPy as its twin."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from atdata import _kernel
from atdata._ints import Ints
from atdata._shards import tar
from atdata._shards.tar import BLOCK, BadHeader, Bytes, Read

_USTAR = int.from_bytes(b"usta", "little")
_EXTENDED = np.isin(np.arange(256), list(b"xXgLK"))
_OCTAL = 8 ** np.arange(10, -1, -1)


@dataclass
class Walk:
    """Members in order, with positions counted from the start of the walk."""

    names: list[bytes] = field(default_factory=list)
    spans: Ints = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """For each: where its headers begin, where its data begins, and where that ends."""
    odd: dict[int, int] = field(default_factory=dict)
    """The type flags of those that are no regular files."""
    stop: int = 0
    """Where the next header would be. The last member's data may reach past the bytes at hand."""
    why: Literal["short", "zero", "enough"] | BadHeader = "short"
    suffix: bytes = b""
    """If each member is a sample by itself, the dot and extension that were taken off all the names."""


def walk(data: Bytes, notes: object = None) -> Walk:
    """Walk bytes that start at a header."""
    view = memoryview(data)

    def read(at: int, length: int) -> Bytes:
        return view[at : at + length]

    found = _kernel.native and _kernel.native.headers(view, notes)
    if found is None:
        return walk_on(read, _walk_at_once(view, read))
    names, suffix, table = found
    spans = np.frombuffer(table, np.int64).reshape(-1, 3)
    # No whole member follows, so this only finds out why.
    return walk_on(
        read, Walk(names, spans, stop=tar.padded(int(spans[-1, 2])) if names else 0, suffix=suffix)
    )


def walk_on(read: Read, result: Walk, most: int = -1) -> Walk:
    """Continue one header at a time, for at most `most` members."""
    spans: list[tuple[int, int, int]] = []
    try:
        while len(spans) != most and (entry := tar.read_entry(read, result.stop)):
            if entry.kind != tar.FILE:
                result.odd[len(result.names)] = entry.kind
            result.names.append(entry.name)
            spans.append((result.stop, entry.data, entry.data + entry.size))
            result.stop = entry.data + tar.padded(entry.size)
        result.why = "enough" if len(spans) == most else "zero"
    except EOFError:
        result.why = "short"
    except BadHeader as bad:
        result.why = bad
    if spans:
        result.spans = np.concatenate([result.spans, spans])
    return result


def candidates(data: Bytes) -> Ints:
    """Return the numbers of the blocks that carry a header's magic."""
    count = len(data) // BLOCK
    if not count:
        return np.empty(0, np.int64)
    return np.flatnonzero(np.ndarray(count, "<u4", data, 257, (BLOCK,)) == _USTAR)


def _walk_at_once(data: memoryview, read: Read) -> Walk:
    """Take the members from the start that are certainly sound. `walk_on` judges the rest."""
    at = candidates(data)
    if not len(at) or at[0]:
        return Walk()
    blocks = np.ndarray((len(data) // BLOCK, BLOCK), np.uint8, data)
    headers = blocks.take(at, axis=0)
    sizes, sound = _check(headers)
    after = at + 1 + (sizes + BLOCK - 1) // BLOCK
    chain = _chain(at, after, sound)
    flags = headers[chain, 156]
    last = np.flatnonzero(~_EXTENDED[flags])  # Each member's last header, as a place in the chain.
    if not len(last):
        return Walk()
    own = chain[last]
    begins = np.concatenate([[0], after[own[:-1]]])
    spans = np.stack([begins, at[own] + 1, at[own] + 1], axis=1) * BLOCK
    spans[:, 2] += sizes[own]
    names = np.ndarray(len(at), "S100", headers, 0, (BLOCK,))[own].tolist()

    usual = (flags[last] == tar.FILE) & (headers[own, 345] == 0) & (sizes[own] <= tar.MAX_SAMPLE)
    extended = begins != at[own]
    if extended.any():
        before = chain[last[extended] - 1]
        one_block = (at[before] == begins[extended]) & (after[before] - at[before] == 2)
        only_times = _only_times(blocks, at[before] + 1, sizes[before])
        usual[extended] &= one_block & (headers[before, 156] == ord("x")) & only_times
    joined = b"\n".join(names) + b"\n"
    if b"\0" in joined or b"/\n" in joined:
        usual &= [b"\0" not in name and not name.endswith(b"/") for name in names]
    return _settle(Walk(names, spans, stop=int(after[own[-1]]) * BLOCK), np.flatnonzero(~usual), read)


def _check(headers: NDArray[np.uint8]) -> tuple[Ints, NDArray[np.bool_]]:
    """Return each header's size, and whether its numbers are spelled as usual and its checksum holds."""
    # One row a byte of the header: NumPy is quick along long rows, and slow along short ones.
    text = np.ascontiguousarray(headers[:, 124:156].T)
    size, checksum = text[:11] - np.uint8(48), text[24:30] - np.uint8(48)
    spelled = (size.max(axis=0) < 8) & (checksum.max(axis=0) < 8) & ((text[11] | text[30]) & 0xDF == 0)
    # Sums of 16 bits are several times quicker, and any one changed byte still shows.
    total = headers.sum(axis=1, dtype=np.uint16) - text[24:].sum(axis=0, dtype=np.uint16) + np.uint16(256)
    return np.einsum("i,ij", _OCTAL, size), spelled & (total == np.einsum("i,ij", _OCTAL[5:], checksum))


def _chain(at: Ints, after: Ints, sound: NDArray[np.bool_]) -> Ints:
    """Follow the sizes from the first candidate. Data can look like a header, as when it is a tar."""
    if sound.all() and (after[:-1] == at[1:]).all():
        return np.arange(len(at))
    following = dict(zip(at[sound].tolist(), np.flatnonzero(sound).tolist(), strict=True))
    ends, chain, block = after.tolist(), [], 0
    while block in following:
        chain.append(following[block])
        block = ends[chain[-1]]
    return np.array(chain, np.int64)


def _only_times(blocks: NDArray[np.uint8], at: Ints, sizes: Ints) -> bool:
    """Whether these pax blocks hold nothing but times, as those of `webdataset` and GNU tar do."""
    text = blocks[at, : min(int(sizes.max()), BLOCK)].tobytes()
    return text.count(b"time=") == text.count(b"=") == text.count(b"\n") >= len(at)


def _settle(result: Walk, unusual: Ints, read: Read) -> Walk:
    """Read the unusual members the slow way, and cut the walk short where that disagrees."""
    for number, (begin, data, end) in zip(unusual.tolist(), result.spans[unusual].tolist(), strict=True):
        try:
            entry = tar.read_entry(read, begin)
        except (EOFError, BadHeader):
            entry = None
        if entry is None or (entry.data, entry.size) != (data, end - data):
            return Walk(result.names[:number], result.spans[:number], result.odd, begin)
        result.names[number] = entry.name
        if entry.kind != tar.FILE:
            result.odd[number] = entry.kind
    return result
