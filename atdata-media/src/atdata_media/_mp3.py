"""An mp3's length. libsndfile takes it from the first frame, and reads no further than that says."""

from __future__ import annotations

_KILOBITS = (
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
)
_SHORTEST_FRAME = 24


def with_true_length(file: memoryview) -> memoryview:
    """Return any file as it is, but for an mp3 whose first frame would mislead. Refuse one that is cut."""
    start = after_tags(file, 0)
    if not _frame_length(file, start):
        return file
    stated = _stated_bytes(file, start)
    end = after_tags(file, start + stated)
    if stated > len(file):  # Some encoders count the tags too.
        raise ValueError(f"it is cut short: it has {len(file):,} bytes, and needs at least {stated:,}")
    if stated and end <= len(file) and not _frame_length(file, end):
        return file
    start = at = start + (_frame_length(file, start) if stated else 0)
    count = 0
    while length := _frame_length(file, at):
        at, count = after_tags(file, at + length), count + 1
    if at > len(file) or (0 < len(file) - at < 4 and file[at] == 0xFF):
        raise ValueError(f"it is cut short: it ends inside a frame, after {len(file):,} bytes")
    if stated and end > len(file):
        return file
    # More frames may follow what is not one, and too high a count does no harm.
    return memoryview(
        _first_frame(file, start, count + 1 + (len(file) - at) // _SHORTEST_FRAME) + file[start:]
    )


def after_tags(file: memoryview, at: int) -> int:
    while True:
        if bytes(file[at : at + 3]) == b"ID3":
            at += 10 + sum((byte & 0x7F) << 7 * (3 - n) for n, byte in enumerate(file[at + 6 : at + 10]))
        elif bytes(file[at : at + 3]) == b"TAG" and at + 128 <= len(file):
            at += 128
        else:
            return at


def _stated_bytes(file: memoryview, start: int) -> int:
    first = bytes(file[start : start + 64])
    tag = max(first.find(b"Xing", 13, 42), first.find(b"Info", 13, 42))
    if tag < 0 or int.from_bytes(first[tag + 4 : tag + 8]) & 3 != 3:
        return 0
    return int.from_bytes(first[tag + 12 : tag + 16])


def _first_frame(file: memoryview, start: int, count: int) -> bytes:
    """Return a silent frame like the one at `start`, which states the number of those that follow."""
    header = bytes([0xFF, file[start + 1] | 1, 0xE0 | file[start + 2] & 0x0C, file[start + 3]])
    notes = ((17, 9), (32, 17))[header[1] >> 3 & 3 == 3][header[3] >> 6 == 3]
    frame = header + bytes(notes) + b"Xing" + (1).to_bytes(4) + count.to_bytes(4)
    return frame.ljust(_frame_length(memoryview(header), 0), b"\0")


def _frame_length(file: memoryview, at: int) -> int:
    header = int.from_bytes(file[at : at + 4])
    version, rate = header >> 19 & 3, header >> 10 & 3
    if header >> 21 != 0x7FF or header >> 17 & 3 != 1 or version == 1 or rate == 3:
        return 0
    hertz = (44100, 48000, 32000)[rate] >> (2, 0, 1, 0)[version]
    kilobits = _KILOBITS[version == 3][header >> 12 & 15]
    return kilobits and (144_000 if version == 3 else 72_000) * kilobits // hertz + (header >> 9 & 1)
