"""The sound of a file, of which any stretch can be read. What libsndfile lacks is left to `_packets.py`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from atdata.errors import require
from atdata_media import _containers
from atdata_media._lengths import check_whole, container_of, wave_chunk, with_data_length
from atdata_media._mp3 import with_true_length
from atdata_media._packets import PacketTrack

Samples = NDArray[np.float32]
"""A row for each moment, and a column for each channel."""

_MPEG_IN_WAV = (b"\x50\0", b"\x55\0")
_RUN_UP = {"MPEG_LAYER_I": 1 << 12, "MPEG_LAYER_II": 1 << 12, "MPEG_LAYER_III": 1 << 15, "OPUS": 1 << 15}
"""Samples that are decoded before a stretch and thrown away, since these codecs build on earlier frames."""


@cache
def library(name: str) -> Any:
    return require(name, extra="audio", purpose="Sound")


class Track(Protocol):
    rate: int
    channels: int
    floats: bool
    """Whether it is stored as floats, which may lie above full scale."""

    @property
    def length(self) -> int:
        """The number of samples that `whole` gives."""

    def whole(self) -> Samples: ...

    def read(self, start: int, stop: int) -> Samples:
        """Return `whole()[start:stop]`."""


@contextmanager
def opened(file: memoryview, in_part: bool, check: Callable[[int, int, int], None]) -> Iterator[Track]:
    """`check` gets the samples, channels and rate of whatever is about to be decoded."""
    check_whole(file := with_data_length(file))
    if (name := _for_ffmpeg(file)) is None:
        soundfile, true = library("soundfile"), with_true_length(file)
        try:
            with soundfile.SoundFile(_containers.as_file(true, in_part)) as sound:
                # libsndfile can't read a FLAC that was written to a pipe.
                if sound.format != "FLAC" or sound.frames < 1 << 62:
                    yield _FileTrack(sound, true is not file, check)
                    return
        except soundfile.LibsndfileError as error:
            raise ValueError(error.error_string or "it is damaged or cut short") from None
    with _containers.opened(file, name or "flac", in_part) as container:
        yield PacketTrack(container, check)


def header(file: memoryview) -> dict[str, Any] | None:
    if name := _for_ffmpeg(file):
        return _containers.header(file, name) if container_of(file) is None else None
    try:
        about = library("soundfile").info(_containers.as_file(with_true_length(with_data_length(file)), True))
    except library("soundfile").LibsndfileError:
        return None
    return {"rate": about.samplerate, "seconds": about.duration, "channels": about.channels}


def _for_ffmpeg(file: memoryview) -> str | None:
    """Return FFmpeg's name for a format that libsndfile doesn't read, or not to its end."""
    if (at := wave_chunk(file, b"fmt ")) is not None:
        return "wav" if bytes(file[at + 8 : at + 10]) in _MPEG_IN_WAV else None
    name, codec = container_of(file), bytes(file[28:36])
    return None if name == "ogg" and codec.startswith((b"\1vorbis", b"OpusHead")) else name


class _FileTrack:
    def __init__(self, sound: Any, guessed: bool, check: Callable[[int, int, int], None]) -> None:
        """With `guessed`, the length that libsndfile has been told is only an upper bound."""
        self._sound, self._guessed, self._check = sound, guessed, check
        self.rate, self.channels = sound.samplerate, sound.channels
        self.floats = sound.subtype in ("FLOAT", "DOUBLE")

    @cached_property
    def length(self) -> int:
        if not self._guessed:
            return int(self._sound.frames)
        start = max(self._sound.frames - (1 << 13), 0)
        last = self.read(start, self._sound.frames)
        return start + len(last) if len(last) else len(self.whole())

    def whole(self) -> Samples:
        return self.read(0, self._sound.frames)

    def read(self, start: int, stop: int) -> Samples:
        sound = self._sound
        first = max(start - _RUN_UP.get(sound.subtype, 0), 0) if sound.seekable() else 0
        self._check(stop - first, self.channels, self.rate)
        if sound.seekable() and first != sound.tell():
            sound.seek(first)
        samples: Samples = sound.read(stop - first, dtype="float32", always_2d=True)
        # An mp3's length may be a little too high.
        if first + len(samples) < stop and sound.format != "MP3":
            raise ValueError(f"it is cut short: it has {first + len(samples):,} of {sound.frames:,} samples")
        return samples[start - first :]
