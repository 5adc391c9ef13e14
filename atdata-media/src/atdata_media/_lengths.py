"""Whether a sound or video file is whole. The libraries decode what is left of a cut one without a word."""

from __future__ import annotations

from typing import Literal

from atdata_media._mp3 import after_tags

Container = Literal["mov", "matroska", "avi", "ogg", "gif", "mpegts", "flv", "aac", "mpeg", "mpegvideo"]

# Programs that write to a pipe can't go back to fill in a length, and leave one of these.
_UNKNOWN_FROM = 0x7FFF0000


def container_of(file: memoryview) -> Container | None:
    """Return FFmpeg's name for a file's format. Left to guess, it would follow playlists to other files."""
    head = bytes(file[:12])
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip", b"pnot"):
        return "mov"
    if head[:4] == b"RIFF":
        return "avi" if head[8:] == b"AVI " else None
    if head[:1] == b"G" and bytes(file[188:377:188]) == b"GG":
        return "mpegts"
    starts: dict[bytes, Container] = {
        b"\x1aE\xdf\xa3": "matroska",
        b"OggS": "ogg",
        b"GIF8": "gif",
        b"FLV\1": "flv",
        b"\0\0\1\xba": "mpeg",
        b"\0\0\1\xb3": "mpegvideo",
    }
    return "aac" if _is_adts(file, after_tags(file, 0)) else starts.get(head[:4])


def _is_adts(file: memoryview, at: int) -> bool:
    return _number(file, at, 2) & 0xFFF6 == 0xFFF0


def wave_chunk(file: memoryview, name: bytes) -> int | None:
    """Return where a chunk of a WAV file begins."""
    return (
        _chunk(file, name, "little") if (bytes(file[:4]), bytes(file[8:12])) == (b"RIFF", b"WAVE") else None
    )


def with_data_length(file: memoryview) -> memoryview:
    """Return any file as it is, but for a WAV whose recorder never went back to fill in its length."""
    at = wave_chunk(file, b"data")
    if at is None or _number(file, at + 4, 4) or at + 8 >= len(file):
        return file
    if _number(file, 4, 4, "little") == len(file) - 8 and bytes(file[at + 8 : at + 12]).rstrip().isalnum():
        return file  # It is empty, and other chunks follow.
    unknown = b"\xff" * 4
    return memoryview(b"".join([file[:4], unknown, file[8 : at + 4], unknown, file[at + 8 :]]))


def check_whole(file: memoryview) -> None:
    if (needed := _needed(file)) > len(file):
        raise ValueError(f"it is cut short: it has {len(file):,} bytes, and needs at least {needed:,}")


def _number(file: memoryview, at: int, length: int, order: Literal["big", "little"] = "big") -> int:
    return int.from_bytes(file[at : at + length], order)


def _needed(file: memoryview) -> int:
    head = bytes(file[:12])
    if head[:4] == b"RF64":
        return _chunks(file, b"data", "little", _number(file, 28, 8, "little"))
    if head[8:] == b"WAVE":
        return _chunks(file, b"data", "big" if head[:4] == b"RIFX" else "little")
    if head[:4] == b"FORM":
        return _chunks(file, b"SSND", "big")
    if head[:4] == b".snd":
        return _number(file, 4, 4) + _known(_number(file, 8, 4))
    match container_of(file):
        case "mov":
            return _boxes(file)
        case "matroska":
            return _elements(file)
        case "avi":
            return 8 + _known(_number(file, 4, 4, "little"))
        case "ogg":
            return _pages(file)
        case "gif":
            return len(file) + (bytes(file[-64:]).rstrip(b"\0\r\n")[-1:] != b";")
        case "flv":
            at = _number(file, 5, 4) + 4
            while at < len(file):
                at += 15 + _number(file, at + 1, 3)
            return at
        case "mpegts":
            return len(file) + -len(file) % 188
        case "mpeg":
            return _packs(file)
    return 0


def _known(length: int) -> int:
    return length if length < _UNKNOWN_FROM else 0


def _chunk(file: memoryview, wanted: bytes, order: Literal["big", "little"]) -> int | None:
    at = 12
    while at + 8 <= len(file) and file[at : at + 4] != wanted:
        length = _number(file, at + 4, 4, order)
        at += 8 + length + length % 2
    return at if at + 8 <= len(file) else None


def _chunks(file: memoryview, wanted: bytes, order: Literal["big", "little"], stated: int = 0) -> int:
    at = _chunk(file, wanted, order)
    return 0 if at is None else at + 8 + (stated or _known(_number(file, at + 4, 4, order)))


def _packs(file: memoryview) -> int:
    """Step over an MPEG program stream: the headers of its packs, and the packets between those."""
    at = 0
    while _number(file, at, 3) == 1 and (code := _number(file, at + 3, 1)) >= 0xBA:
        if code > 0xBA:
            at += 6 + _number(file, at + 4, 2)
        else:
            at += 14 + _number(file, at + 13, 1) % 8 if _number(file, at + 4, 1) >> 6 == 1 else 12
    return at


def _boxes(file: memoryview) -> int:
    at = 0
    while at + 8 <= len(file) and bytes(file[at + 4 : at + 8]).isalpha():
        length = _number(file, at, 4)
        length = _number(file, at + 8, 8) if length == 1 else length
        if length < 8:
            break
        at += length
    return at


def _elements(file: memoryview) -> int:
    """Step over Matroska's elements, and into those that were written before their length was known."""
    at = 0
    while at < len(file) and file[at] >= 0x10:
        name, at = bytes(file[at : at + 4]), at + 9 - file[at].bit_length()
        if at >= len(file):
            return at + 1
        width = 9 - file[at].bit_length()
        unknown = (1 << 7 * width) - 1
        length = _number(file, at, width) & unknown
        at += width + (0 if length == unknown else length)
        if name == b"\x18\x53\x80\x67" and length != unknown:  # The segment, which holds all.
            break
    return at


def _pages(file: memoryview) -> int:
    at, ended = 0, False
    while bytes(file[at : at + 4]) == b"OggS":
        if at + 27 > len(file):
            return at + 27
        if ended and file[at + 5] & 2:
            raise TypeError("it is several Ogg files in a chain, of which only the first would be read")
        ended, count = bool(file[at + 5] & 4), file[at + 26]
        at += 27 + count + sum(file[at + 27 : at + 27 + count])
    return at if ended else at + 27
