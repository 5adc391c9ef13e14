"""Tar headers, one at a time: ustar, pax and GNU. This is the reference; `walk` is its fast twin."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

BLOCK = 512
END = bytes(2 * BLOCK)
MAX_SAMPLE = 2_000_000_000
"""Bytes in one sample, headers included. One read of a file returns just under 2 GiB."""
MAX_DATA = MAX_SAMPLE - (1 << 16)
"""Bytes of data in a sample that we write. The rest is for its headers."""

Bytes = bytes | memoryview
Read = Callable[[int, int], Bytes]
"""Takes a start and a length, and returns fewer bytes where the data ends."""

FILE, FOLDER = ord("0"), ord("5")
_LONGEST_EXTENSION = 1 << 20
_ZERO = bytes(BLOCK)
_PAX_RECORD = re.compile(rb"([0-9]{1,8}) ([^=\n]+)=")


class Entry(NamedTuple):
    name: bytes
    kind: int
    """The header's type flag."""
    data: int
    size: int


class BadHeader(Exception):
    def __init__(self, at: int, problem: str) -> None:
        super().__init__(problem)
        self.at, self.problem = at, problem


def padded(size: int) -> int:
    return size + -size % BLOCK


def read_entry(read: Read, at: int) -> Entry | None:
    """Read the headers at `at`, up to a member's data. Return None at a zero block.

    Raises `EOFError` if the data ends first, and `BadHeader`.
    """
    name: bytes | None = None
    size: int | None = None
    for count in range(16):
        header = _exactly(read, at, BLOCK)
        if header == _ZERO:
            if count:
                raise BadHeader(at, "is all zeros")
            return None
        if not is_header(header):
            raise BadHeader(at, "fails its checksum")
        kind, stated = header[156], _number(header[124:136], at)
        if kind not in b"xXgLK":
            return _entry(header, at, name, stated if size is None else size)
        if stated > _LONGEST_EXTENSION:
            raise BadHeader(at, f"claims an extended header of {stated:,} bytes")
        text = _exactly(read, at + BLOCK, stated)
        if kind in b"L":
            name = text.partition(b"\0")[0]
        elif kind not in b"K":
            records = _pax_records(text, at)
            if kind in b"g" and records.keys() & {b"path", b"size"}:
                raise BadHeader(at, "sets one name or size for all members")
            name = records.get(b"path") or name
            size = int(records[b"size"]) if b"size" in records else size
            if kind in b"g" and not count and _exactly(read, at + BLOCK + padded(stated), BLOCK) == _ZERO:
                return Entry(b"", FOLDER, at + BLOCK, stated)
        at += BLOCK + padded(stated)
    raise BadHeader(at, "follows too many extended headers")


def is_header(header: bytes) -> bool:
    try:
        stated = _number(header[148:156], 0)
    except BadHeader:
        return False
    # The low half of Adler-32 is one more than the sum of the bytes, and exact for up to 256 of them.
    halves = (zlib.adler32(header[:256]) & 0xFFFF) + (zlib.adler32(header[256:]) & 0xFFFF)
    total = halves - 2 - sum(header[148:156]) + 8 * ord(" ")
    return total == stated or total - 256 * sum(byte > 127 for byte in header) == stated  # Old tars sign it.


def _entry(header: bytes, at: int, name: bytes | None, size: int) -> Entry:
    if name is None:
        name = header[:100].partition(b"\0")[0]
        if header[345] and header[257:263] == b"ustar\0":
            name = header[345:500].partition(b"\0")[0] + b"/" + name
    kind = header[156]
    if kind in b"\x007":
        kind = FILE
    if kind in b"123456":
        size = 0
    elif (kind == FILE and name.endswith(b"/")) or kind in b"DV":  # An old folder; GNU's listing or label.
        kind = FOLDER
    if size > MAX_SAMPLE:
        raise BadHeader(at, f"claims {size:,} bytes, and the limit for a sample is {MAX_SAMPLE:,}")
    return Entry(name, kind, at + BLOCK, size)


def _exactly(read: Read, at: int, length: int) -> bytes:
    data = bytes(read(at, length))
    if len(data) < length:
        raise EOFError
    return data


def _number(field: bytes, at: int) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    digits = field.partition(b"\0")[0].strip(b" ")
    if digits.strip(b"01234567"):
        raise BadHeader(at, "holds a malformed number")
    return int(digits or b"0", 8)


def _pax_records(text: bytes, at: int) -> dict[bytes, bytes]:
    records, position = {}, 0
    while position < len(text):
        match = _PAX_RECORD.match(text, position)
        end = position + int(match[1]) if match else 0
        if not match or end <= match.end() or text[end - 1 : end] != b"\n":
            raise BadHeader(at, "holds a malformed pax record")
        records[match[2]], position = text[match.end() : end - 1], end
    if not re.fullmatch(rb"[0-9]{1,20}", records.get(b"size", b"0")):
        raise BadHeader(at, "holds a malformed size")
    if any(key.startswith(b"GNU.sparse") for key in records):
        raise BadHeader(at, "is of a sparse file, which can't be read (make the tar without --sparse)")
    return records


_BEFORE_SIZE = b"0000644\0" + 2 * b"0000000\0"
_AFTER_SIZE = b"\0" + b"00000000000\0"
_AFTER_SUM = (b"\0 0" + bytes(100) + b"ustar\x0000").ljust(BLOCK - 154, b"\0")
_FIXED_SUM = sum(_BEFORE_SIZE + _AFTER_SIZE + 8 * b" " + _AFTER_SUM[2:])


def header_for(name: bytes, size: int) -> bytes:
    """Return a member's header. It holds no time or owner, so that equal samples give equal bytes."""
    if len(name) > 100:
        import tarfile

        info = tarfile.TarInfo(name.decode())
        info.size = size
        return info.tobuf(tarfile.PAX_FORMAT, "utf-8")
    digits = b"%011o" % size
    checksum = b"%06o" % (_FIXED_SUM + sum(name) + sum(digits))
    return b"".join((name.ljust(100, b"\0"), _BEFORE_SIZE, digits, _AFTER_SIZE, checksum, _AFTER_SUM))


_LOOKS = (
    (rb"version https://git-lfs", "a Git LFS pointer. Run `git lfs pull` to get the file itself"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body)",
        "an HTML page, such as a login or an error page. Download it again",
    ),
    (rb"\s*<\?xml", "an XML document, such as a server's error. Download it again"),
    (rb"\x1f\x8b", "gzip data. Name it .tar.gz"),
    (rb"\x28\xb5\x2f\xfd", "zstd data. Name it .tar.zst"),
    (rb"BZh|\xfd7zXZ|PK\x03\x04", "a zip, bzip2 or xz archive. Unpack it, and make a tar"),
    (rb"PAR1|ARROW1", "Parquet or Arrow. Turn it into shards with `atdata convert`"),
    (
        rb"[^\0]{100}[^\0]{0,400}$|[^\0]{1,100}$",
        "text. If it is JSON Lines or CSV, turn it into shards with `atdata convert`",
    ),
)


def looks_like(start: bytes) -> str | None:
    """Say what a file is, and what to do, if its first bytes show that it's no tar."""
    if not start:
        return "is empty. Copy or download it again."
    if start[257:262] != b"ustar":
        for pattern, kind in _LOOKS:
            if re.match(pattern, start[:500]):
                return f"is no tar file: it looks like {kind}."
    return None
