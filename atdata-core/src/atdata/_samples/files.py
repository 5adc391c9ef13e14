"""Telling pictures, sound and video by their first bytes."""

from __future__ import annotations

import re
from typing import Any, NamedTuple
from urllib.parse import unquote


class Format(NamedTuple):
    kind: str
    """One of: picture, sound, video."""
    extensions: tuple[str, ...]
    """The usual one first."""
    mime: str


_FORMATS = {
    rb"\xff\xd8\xff": Format("picture", ("jpg", "jpeg"), "image/jpeg"),
    rb"\x89PNG\r\n": Format("picture", ("png",), "image/png"),
    rb"RIFF....WEBP": Format("picture", ("webp",), "image/webp"),
    rb"GIF8[79]a": Format("picture", ("gif",), "image/gif"),
    rb"II[*+]\0|MM\0[*+]": Format("picture", ("tif", "tiff"), "image/tiff"),
    rb"BM....\0\0\0\0": Format("picture", ("bmp",), "image/bmp"),
    rb"P[1-6]\s+[\d#]": Format("picture", ("ppm", "pgm", "pbm"), "image/x-portable-anymap"),
    rb"....ftypavi[fs]": Format("picture", ("avif",), "image/avif"),
    rb"....ftyp(?:hei[cx]|mif1)": Format("picture", ("heic",), "image/heic"),
    rb"\0\0\0\x0cjP  ": Format("picture", ("jp2",), "image/jp2"),
    rb"(?:RIFF|RF64)....WAVE": Format("sound", ("wav",), "audio/wav"),
    rb"fLaC": Format("sound", ("flac",), "audio/flac"),
    rb"OggS\0": Format("sound", ("ogg", "opus", "oga"), "audio/ogg"),
    rb"FORM....AIF[FC]": Format("sound", ("aiff", "aif"), "audio/aiff"),
    rb"ID3[\2-\4]\0|\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xeb]": Format("sound", ("mp3",), "audio/mpeg"),
    rb"\xff[\xf1\xf9][\x40-\x73][\0\x40\x80\xc0]": Format("sound", ("aac",), "audio/aac"),
    rb"....ftypM4[AB]": Format("sound", ("m4a",), "audio/mp4"),
    rb"....ftyp": Format("video", ("mp4", "mov", "m4v", "m4a"), "video/mp4"),
    rb"\x1a\x45\xdf\xa3": Format("video", ("webm", "mkv"), "video/webm"),
    rb"RIFF....AVI ": Format("video", ("avi",), "video/x-msvideo"),
    rb"\0\0\x01\xba[\x21\x44]": Format("video", ("mpg", "mpeg"), "video/mpeg"),
}
_ANY = re.compile(b"|".join(b"(%b)" % start for start in _FORMATS), re.DOTALL)
_IN_ORDER = list(_FORMATS.values())
EXTENSIONS = frozenset(extension for known in _IN_ORDER for extension in known.extensions)


PICTURES = ("jpg", "jpeg", "png", "webp", "bmp", "gif", "tif", "tiff", "ppm", "pgm", "pbm")
"""The members that are decoded to pixels without a marker."""


def format_of(value: Any) -> Format | None:
    """Return the format of a value that is the bytes of a media file."""
    found = _ANY.match(bytes(value[:16])) if isinstance(value, bytes | memoryview) else None
    return _IN_ORDER[found.lastindex - 1] if found and found.lastindex else None


def marker_for(value: Any) -> str | None:
    """Return, as a user would write it, the marker that decodes a file."""
    known = format_of(value)
    return known and {"sound": "Sound()", "video": "Frames(8)"}.get(known.kind)


def member_for(name: str, extension: str) -> str:
    """Return the member in which a sample without a class keeps the file of its field `name`."""
    if name.rpartition(".")[2] in PICTURES and re.fullmatch(r"[a-z0-9_.-]+", name):
        return name
    # Members are read in lower case, and may not hold every character.
    escaped = re.sub(rb"[^a-z0-9_-]", lambda byte: b"%%%02x" % byte[0][0], name.encode()).decode()
    return f"{escaped}.field.{extension}"


def field_in(member: str) -> str | None:
    """The inverse of `member_for`, for a member that is not simply named as its field."""
    found = ".field." in member and re.fullmatch(r"([^.]+)\.field\.\w+", member)
    return unquote(found[1]) if found else None
